"""One update of many arrays, in compiled code: measure the gradients, clip them, step, and count."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from downslope.formula.tracing import Formula
from downslope.kernels.runtime.compiling import compiled, entry_point, machine_code
from downslope.kernels.runtime.pointers import Pointer, address, address_of, aligned_zeros, call, struct
from downslope.kernels.runtime.threads import Team, flush_subnormals, portion, set_mode, team_for, together
from downslope.kernels.updates.rule_code import RuleCode, rule_code

# The columns of `Updater.arrays`. The slots follow, in the formula's order.
WEIGHTS, GRADIENT, SLOTS = range(3)

_BLOCK = 4096  # norms are taken over fixed blocks, so that they do not depend on the number of threads
_GRAIN = 32  # threads part on a cache line
_COST_PER_THREAD = 12_000  # less work than this does not repay waking a thread


class Part(NamedTuple):
    """An array to update."""

    formula: Formula
    constants: tuple[float, ...]
    storage: str  # the dtype of its weights and gradient
    size: int
    group: int  # which rate it takes


@struct
class _Entry(ctypes.Structure):
    apply: int
    advance: int
    measure: int
    constants: Pointer[float]
    clock: Pointer[float]
    arrays: Pointer[int]
    size: int
    group: int
    whole: int  # whether it must be updated in one piece
    cost: int
    cost_before: int
    first_block: int
    shrink: float  # scales a gradient so that its squares cannot overflow


@struct
class Update(ctypes.Structure):
    team: Team
    parallel_for: int  # if not 0, another library's threads do the team's shares: see `Updater.borrow_threads`
    borrowed_shares: int
    borrowed_for: int  # the function that they are running
    borrowed_context: int
    measure_share: int
    apply_share: int
    entries: Pointer[_Entry]
    count: int
    cost: int
    scratch: int
    scratch_size: int
    norms: Pointer[float]
    blocks: int
    rates: Pointer[float]  # a row for each update from `rates_from`, `rates_stride` apart; a column for each group
    rates_from: int
    rates_stride: int
    clip_norm: float  # 0 for no clipping
    scale: float  # multiplies every gradient
    norm: float  # of the last gradients, if they were checked or clipped
    steps: int


class Updater:
    """Owns an `Update` and the tables behind it.

    Attributes:
        arrays: for each part, the addresses of its contiguous weights, gradient and slots, which the caller
            fills in. A part whose gradient's address is 0 is skipped.
        clocks: for each part, the number of updates that it has had, and then its formula's scalars.
        constants: for each part, its formula's constants.
        rates: for each group, its rate.
    """

    def __init__(self, parts: Sequence[Part], threads: int | None = None) -> None:
        codes = [rule_code(part.formula, part.storage) for part in parts]
        self.arrays = np.zeros((len(parts), SLOTS + max(len(p.formula.slots) for p in parts)), np.int64)
        self.clocks = np.zeros((len(parts), 1 + max(len(p.formula.scalars) for p in parts)))
        self.constants = np.zeros((len(parts), max(len(p.constants) for p in parts)))
        self._entries = (_Entry * len(parts))()
        self.job = job = Update(count=len(parts), entries=address_of(self._entries), scale=1)
        for index, (part, code) in enumerate(zip(parts, codes, strict=True)):
            self.constants[index, : len(part.constants)] = part.constants
            self._entries[index] = self._entry(index, part, code)
            job.cost += part.size * code.cost
            job.blocks += -(-part.size // _BLOCK)
        self._norms = np.zeros(job.blocks)
        job.norms, job.scratch_size = address_of(self._norms), max(code.scratch for code in codes)
        job.measure_share, job.apply_share = machine_code(_measure_share), machine_code(_apply_share)
        self.use_rates(np.zeros(1 + max(part.group for part in parts)))
        self.useful_threads = max(1, job.cost // _COST_PER_THREAD)
        self.use_team(team_for(threads, self.useful_threads))

    def _entry(self, index: int, part: Part, code: RuleCode) -> _Entry:
        return _Entry(
            apply=code.apply,
            advance=code.advance,
            measure=code.measure,
            constants=address_of(self.constants[index]),
            clock=address_of(self.clocks[index]),
            arrays=address_of(self.arrays[index]),
            size=part.size,
            group=part.group,
            whole=part.formula.shape is not None,
            cost=code.cost,
            cost_before=self.job.cost,
            first_block=self.job.blocks,
            shrink=2.0**-600 if part.storage == "float64" else 2.0**-80,
        )

    def use_team(self, team: Team) -> None:
        self._scratch = aligned_zeros(team.shares * self.job.scratch_size, np.uint8)
        self.job.team, self.job.scratch = team, address_of(self._scratch)

    def borrow_threads(self, parallel_for: int, threads: int) -> None:
        """Run on up to this many of another library's threads, which would otherwise spin in the way of ours.

        `parallel_for` is the address of a C function `(begin, end, grain, function, context)` that covers the
        range with calls of `function(begin, end, context)`.
        """
        self.job.parallel_for, self.job.borrowed_shares = parallel_for, machine_code(_borrowed_shares)
        self.use_team(Team(shares=min(threads, self.useful_threads)))

    def use_rates(self, rates: np.ndarray) -> None:
        """Take a rate for each group, or a row of them for each of the coming updates."""
        self.rates, job = np.ascontiguousarray(rates, np.float64), self.job
        job.rates, job.rates_from = address_of(self.rates), job.steps
        job.rates_stride = rates.shape[1] if rates.ndim == 2 else 0

    def run(self) -> None:
        """Make one update."""
        entry_point(update)(address_of(self.job))


@compiled
def update(job: Update) -> int:
    if job.clip_norm:
        measure(job)
    apply(job)
    return 0


@compiled
def measure(job: Update) -> None:
    """Find the gradients' norm, and the scale that clips them."""
    share_out(job, job.measure_share, job)
    job.norm = _norm(job.norms, job.blocks)
    if job.clip_norm:
        job.scale = job.clip_norm / job.norm if job.norm > job.clip_norm else 1.0


@compiled
def apply(job: Update) -> None:
    share_out(job, job.apply_share, job)
    for index in range(job.count):
        entry = job.entries[index]
        if entry.arrays[GRADIENT]:
            call(entry.advance, entry.constants, entry.clock, _rate(job, entry))
    job.steps += 1


@compiled
def share_out(job: Update, function: int, context: Any) -> None:
    """Run `function(context, share, shares)` on the threads of an update."""
    if job.parallel_for:
        job.borrowed_for, job.borrowed_context = function, address(context)
        call(job.parallel_for, 0, job.team.shares, 1, job.borrowed_shares, job)
    else:
        together(job.team, function, context)


def _borrowed_shares(begin: int, end: int, job: Update) -> None:
    mode = flush_subnormals()
    for share in range(begin, end):
        call(job.borrowed_for, job.borrowed_context, share, job.team.shares)
    set_mode(mode)


def _apply_share(job: Update, share: int, shares: int) -> None:
    scratch = job.scratch + share * job.scratch_size
    low, high = portion(job.cost, share, shares)
    for index in range(job.count):
        entry = job.entries[index]
        start, stop = _cut(entry, low, _GRAIN), _cut(entry, high, _GRAIN)
        if start < stop and entry.arrays[GRADIENT]:
            lr = _rate(job, entry)
            call(entry.apply, entry.constants, entry.clock, lr, entry.arrays, start, stop, job.scale, scratch)


def _measure_share(job: Update, share: int, shares: int) -> None:
    low, high = portion(job.cost, share, shares)
    for index in range(job.count):
        entry = job.entries[index]
        for start in range(_cut(entry, low, _BLOCK), _cut(entry, high, _BLOCK), _BLOCK):
            norm, stop = job.norms + (entry.first_block + start // _BLOCK), min(start + _BLOCK, entry.size)
            if not entry.arrays[GRADIENT]:
                norm[0] = 0.0
                continue
            call(entry.measure, entry.arrays, start, stop, 1.0, norm)
            norm[0] = math.sqrt(norm[0])
            if norm[0] == math.inf:
                call(entry.measure, entry.arrays, start, stop, entry.shrink, norm)
                norm[0] = math.sqrt(norm[0]) / entry.shrink


@compiled
def _cut(entry: _Entry, cost: int, grain: int) -> int:
    """The element of this entry at which the cost of the update so far reaches `cost`."""
    into = cost - entry.cost_before
    if into <= 0:
        return 0
    if into >= entry.size * entry.cost:
        return entry.size
    if entry.whole:
        return entry.size if 2 * into > entry.size * entry.cost else 0
    return min((into + grain // 2) // grain * grain, entry.size)


@compiled
def _rate(job: Update, entry: _Entry) -> float:
    return job.rates[(job.steps - job.rates_from) * job.rates_stride + entry.group]


@compiled
def _norm(norms: Pointer[float], count: int) -> float:
    squares = 0.0
    for block in range(count):
        squares += norms[block] ** 2
    if squares != math.inf:
        return math.sqrt(squares)
    norm = 0.0
    for block in range(count):
        norm = math.hypot(norm, norms[block])
    return norm
