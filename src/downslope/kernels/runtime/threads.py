"""Threads that share a step without returning to Python.

A job is cut into shares. The calling thread leads: it posts a share at each helper's seat, does the first
itself, and then does any that no helper has taken. So it only ever waits for work in progress, and a helper that
is asleep, descheduled, busy for another leader or lost in a fork costs speed and nothing else.
"""

import ctypes
import functools
import os
import sys
import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.atomics import observe, pause, publish, swap
from downslope.kernels.runtime.compiling import compiled, entry_point
from downslope.kernels.runtime.host import X86
from downslope.kernels.runtime.pointers import (
    ALIGNMENT,
    Pointer,
    address,
    address_of,
    aligned_zeros,
    call,
    external,
    returning,
    struct,
)
from downslope.kernels.runtime.vector_ir import INT, INT32, Value
from downslope.settings import Count, require

MOST_THREADS = 64

# A seat is one aligned block of words. The first seat is the leader's, and says whether the team is in use.
_SEAT = ALIGNMENT // 8
_STATE, _FUNCTION, _JOB, _SHARE, _SHARES, _ASLEEP, _ALARM = range(7)
_IDLE, _POSTED, _TAKEN = range(3)

_SPINS = 200  # a few microseconds, after which a waiting thread offers its core to others
_PATIENCE = _SPINS + 500  # a few hundred microseconds, after which a helper sleeps

_seats = aligned_zeros(MOST_THREADS * _SEAT, np.int64)
_helpers: list[threading.Thread] = []
_hiring = threading.Lock()


@struct
class Team(ctypes.Structure):
    seats: Pointer[int]
    shares: int


def threads_for(threads: int | None, useful: int) -> int:
    """Return `threads`; or for None, as many as are `useful` and this process is allowed."""
    if threads is None:
        return min(useful, allowance(), MOST_THREADS) if useful > 1 else 1
    require(Count, threads=threads)
    return min(threads, MOST_THREADS)


def team_for(threads: int | None, useful: int = 1) -> Team:
    """Return a team of the size that `threads_for` gives. Its `shares` may be lowered between jobs."""
    team = Team(address_of(_seats), threads_for(threads, useful))
    _hire(team)
    return team


def allowance() -> int:
    """The cores that this process may use: its affinity, its container's quota, and what joblib asks of a worker."""
    limits = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    return max(1, min([_cores(), *(int(limit) for limit in limits if limit.isdigit())]))


@functools.cache
def _cores() -> int:
    import joblib

    return joblib.cpu_count()


def _hire(team: Team) -> None:
    """Start the helpers that a team lacks."""
    if len(_helpers) + 1 >= team.shares:
        return
    serve = entry_point(_serve)
    with _hiring:
        while len(_helpers) + 1 < team.shares:
            seat = _seats[(len(_helpers) + 1) * _SEAT :]
            seat[_ALARM] = new_lock()
            _helpers.append(threading.Thread(target=serve, args=[address_of(seat)], name="downslope", daemon=True))
            _helpers[-1].start()


def _forget_helpers() -> None:
    global _hiring
    _hiring = threading.Lock()
    _seats[:] = 0
    _helpers.clear()
    _cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


@compiled
def together(team: Team, function: int, job: Any) -> None:
    """Run `function(job, share, shares)` for every share, and return when all are done."""
    mode = flush_subnormals()
    seats, shares = team.seats, team.shares
    if shares == 1 or not swap(seats + _STATE, _IDLE, _TAKEN):
        call(function, job, 0, 1)
    else:
        for share in range(1, shares):
            _post(seats + share * _SEAT, function, address(job), share, shares)
        call(function, job, 0, shares)
        for share in range(1, shares):
            _take(seats + share * _SEAT)
        for share in range(1, shares):
            _await(seats + share * _SEAT)
        publish(seats + _STATE, _IDLE)
    set_mode(mode)


@compiled
def relay(team: Team, function: int, job: Any) -> None:
    """Run `function(job, leg, shares)` on one thread after another, and back again to this one: see `runner_of`.

    Nothing is done sooner by that, but memory that a thread has written stays in its cache.
    """
    mode = flush_subnormals()
    seats, shares = team.seats, team.shares
    if shares == 1 or not swap(seats + _STATE, _IDLE, _TAKEN):
        call(function, job, 0, 1)
    else:
        call(function, job, 0, shares)
        for leg in range(1, 2 * shares - 2):
            seat, waited = seats + runner_of(leg, shares) * _SEAT, 0
            _post(seat, function, address(job), leg, shares)
            while waited < _SPINS and observe(seat + _STATE) == _POSTED:
                waited = _wait(waited)
            _take(seat)
            _await(seat)
        call(function, job, 2 * shares - 2, shares)
        publish(seats + _STATE, _IDLE)
    set_mode(mode)


@compiled
def runner_of(leg: int, shares: int) -> int:
    """The share that runs a leg of a relay. The last has one leg, in which it turns round; the others have two."""
    return min(leg, 2 * shares - 2 - leg)


@compiled
def portion(count: int, share: int, shares: int) -> tuple[int, int]:
    """The start and end of one share of `count` items."""
    return (count * share + shares - 1) // shares, (count * (share + 1) + shares - 1) // shares


@compiled
def _post(seat: Pointer[int], function: int, job: int, share: int, shares: int) -> None:
    seat[_FUNCTION], seat[_JOB], seat[_SHARE], seat[_SHARES] = function, job, share, shares
    publish(seat + _STATE, _POSTED)
    if observe(seat + _ASLEEP) and swap(seat + _ASLEEP, 1, 0):
        release_lock(seat[_ALARM])


@compiled
def _await(seat: Pointer[int]) -> None:
    waited = 0
    while observe(seat + _STATE) != _IDLE:
        waited = _wait(waited)


@compiled
def _take(seat: Pointer[int]) -> bool:
    if observe(seat + _STATE) != _POSTED or not swap(seat + _STATE, _POSTED, _TAKEN):
        return False
    call(seat[_FUNCTION], seat[_JOB], seat[_SHARE], seat[_SHARES])
    publish(seat + _STATE, _IDLE)
    return True


def _serve(seat: Pointer[int]) -> int:
    """A helper's whole life. It sleeps on one of CPython's portable locks, which need no GIL."""
    flush_subnormals()
    acquire_lock(seat[_ALARM], 1)
    while True:
        waited = 0
        while waited < _PATIENCE:
            waited = 0 if _take(seat) else _wait(waited)
        publish(seat + _ASLEEP, 1)
        acquire_lock(seat[_ALARM], 1)
    return 0


@compiled
def _wait(waited: int) -> int:
    if waited < _SPINS:
        pause()
    else:
        _yield()
    return waited + 1


_yield = external("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.intc)
new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
acquire_lock = external("PyThread_acquire_lock", types.intc, types.int64, types.intc)
release_lock = external("PyThread_release_lock", types.void, types.int64)


def _control_register(b: ir.IRBuilder, instruction: str, value: Value) -> Value:
    with b.goto_entry_block():
        word = b.alloca(INT32)
    b.store(b.trunc(value, INT32), word)
    if X86:  # other processors handle subnormals at full speed
        vector_ir.call(b, f"llvm.x86.sse.{instruction}", ir.VoidType(), word)
    return b.zext(b.load(word), INT)


@returning(types.int64)
def flush_subnormals(b: ir.IRBuilder) -> Value:
    """Treat subnormals as zero on this thread, since decayed state would slow every step. Returns the old mode."""
    mode = _control_register(b, "stmxcsr", INT(0))
    _control_register(b, "ldmxcsr", b.or_(mode, INT(0x8040)))
    return mode


@returning(types.void)
def set_mode(b: ir.IRBuilder, mode: Value) -> None:
    _control_register(b, "ldmxcsr", mode)
