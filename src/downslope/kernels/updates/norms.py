"""The norm of an update's gradients, which clips them and shows whether they are finite."""

import math

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, address, call, floats_at
from downslope.kernels.runtime.threads import portion
from downslope.kernels.updates.job import GRADIENT, Entry, Update, enter, piece, share_out
from downslope.kernels.updates.stages import (
    FIRST_SCALE,
    FRAME,
    SCRATCH,
)

NORM_BLOCK = 4096  # norms are taken over fixed blocks, so that they do not depend on the number of threads


@compiled
def measure(job: Update) -> None:
    """Find the norm of the gradients, and the scale that clips it."""
    share_out(job, job.measure_share, job)
    job.norm = _norm(job.norms, job.blocks)
    if job.clip_norm:
        job.scale = job.clip_norm / job.norm if job.norm > job.clip_norm else 1.0


def measure_share(job: Update, share: int, shares: int) -> None:
    low, high = portion(job.size, share, shares)
    for index in range(job.count):
        entry = job.entries[index]
        first, end = piece(entry.size, low - entry.size_before, high - entry.size_before, NORM_BLOCK)
        if first == end:
            continue
        bases = enter(job, entry, share)
        for start in range(first, end, NORM_BLOCK):
            norm = job.norms + (entry.first_block + start // NORM_BLOCK)
            bases[SCRATCH], norm[0] = address(norm), 0.0
            if entry.arrays[GRADIENT]:
                _measure_block(entry, bases, start, 1.0, norm)
            if norm[0] == math.inf:
                _measure_block(entry, bases, start, entry.shrink, norm)


@compiled
def _measure_block(entry: Entry, bases: Pointer[int], start: int, scale: float, norm: Pointer[float]) -> None:
    floats_at(bases[FRAME])[FIRST_SCALE] = scale
    call(entry.measure, entry.measure_words, bases, 0, start, min(start + NORM_BLOCK, entry.size))
    norm[0] = math.sqrt(norm[0]) / scale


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
