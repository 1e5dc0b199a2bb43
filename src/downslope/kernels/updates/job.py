"""One update of many arrays as compiled code sees it, and how threads share it.

Elementwise arrays are laid end to end, and each thread takes a stretch of that line. Any other array goes whole to one
thread, or else all take it together, stage by stage.
"""

import ctypes
from typing import Any

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, address, call, floats_at, struct, words_at
from downslope.kernels.runtime.threads import Team, flush_subnormals, portion, set_mode, together
from downslope.kernels.updates.stages import (
    ARRAYS,
    CONSTANTS,
    FIRST_SCALE,
    FRAME,
    FRAME_NUMBERS,
    LR,
    SCRATCH,
    SECOND_SCALE,
    Round,
    Stage,
    T,
)

# The columns of `Entry.arrays`. The slots follow, in the formula's order.
WEIGHTS, GRADIENT, SLOTS = range(3)

TOGETHER = -1

COST_PER_THREAD = 12_000  # less work than this does not repay waking a thread
_GRAIN = 32  # threads part on a cache line


@struct
class Entry(ctypes.Structure):
    rounds: Pointer[Round]
    early_rounds: int  # all but the last, which alone writes to the weights and the state
    totals: int
    advance: Stage
    measure: int
    measure_words: int
    clock: Pointer[float]
    arrays: Pointer[int]  # its other bases come just before these
    size: int
    size_before: int
    group: int
    whole: int  # whether its elements depend on each other
    share: int  # if so, the thread that takes it, or TOGETHER
    line_start: int  # if not
    first_block: int
    shrink: float  # scales a gradient so that its squares cannot overflow


@struct
class Update(ctypes.Structure):
    team: Team
    parallel_for: int  # if not 0, another library's threads do the team's shares: see `Updater.borrow_threads`
    borrowed_shares: int
    borrowed_function: int  # what they are running
    borrowed_context: int
    measure_share: int
    own_share: int
    stage_share: int
    entries: Pointer[Entry]
    count: int
    size: int
    cost: int
    cuts: Pointer[int]  # of the line, between the shares of the team
    bases: int  # how many a frame has
    frames: int  # each thread's memory, `frame_size` apart: its frame, its spare room, and its scratch
    frame_size: int
    spare_offset: int
    scratch_offset: int
    common_scratch: int  # for the entries that threads take together
    early_rounds: int  # of the entry that has most
    round: int
    stages: Pointer[Stage]  # the first is the one that threads are sharing
    sums: Pointer[float]  # of the total in hand, for each group
    norms: Pointer[float]
    blocks: int
    rates: Pointer[float]  # a row for each update from `rates_from`, `rates_stride` apart; a column for each group
    rates_from: int
    rates_stride: int
    clip_norm: float  # 0 for no clipping
    scale: float  # multiplies every gradient
    norm: float  # of the last gradients, if they were checked or clipped
    steps: int


@compiled
def share_out(job: Update, function: int, context: Any) -> None:
    """Run `function(context, share, shares)` for every share, on the job's threads."""
    if job.parallel_for and job.team.shares > 1:
        job.borrowed_function, job.borrowed_context = function, address(context)
        call(job.parallel_for, 0, job.team.shares, 1, job.borrowed_shares, job)
    else:
        together(job.team, function, context)


def borrowed_shares(begin: int, end: int, job: Update) -> None:
    mode = flush_subnormals()
    for share in range(begin, end):
        call(job.borrowed_function, job.borrowed_context, share, job.team.shares)
    set_mode(mode)


@compiled
def enter(job: Update, entry: Entry, share: int) -> Pointer[int]:
    """Fill in a thread's frame for an entry, and return its bases."""
    frame = job.frames + share * job.frame_size
    numbers = floats_at(frame)
    bases = words_at(address(numbers + FRAME_NUMBERS))
    numbers[LR], numbers[T] = _rate(job, entry), entry.clock[0] + 1
    # Clipping a huge gradient can take a scale too small for float32, so it is applied as two factors.
    if job.scale < 2.0**-64:
        numbers[FIRST_SCALE], numbers[SECOND_SCALE] = 2.0**-64, job.scale * 2.0**64
    else:
        numbers[FIRST_SCALE], numbers[SECOND_SCALE] = 1.0, job.scale
    bases[FRAME] = frame
    bases[SCRATCH] = job.common_scratch if entry.share == TOGETHER else frame + job.scratch_offset
    for base in range(CONSTANTS, job.bases):
        bases[base] = entry.arrays[base - ARRAYS]
    return bases


@compiled
def _rate(job: Update, entry: Entry) -> float:
    return job.rates[(job.steps - job.rates_from) * job.rates_stride + entry.group]


@compiled
def elements_for(job: Update, entry: Entry, share: int, shares: int) -> tuple[int, int]:
    """The range of an entry's weights that a thread updates."""
    if entry.share == TOGETHER:
        return portion(entry.size, share, shares)
    first, end = portion(job.team.shares, share, shares)  # all of them, if the team was busy
    if entry.whole:
        return 0, entry.size if first <= entry.share < end else 0
    return piece(entry.size, job.cuts[first] - entry.line_start, job.cuts[end] - entry.line_start, _GRAIN)


@compiled
def piece(size: int, low: int, high: int, grain: int) -> tuple[int, int]:
    """The elements of an array that lie nearest to a range, which may reach beyond it."""
    return _cut(size, low, grain), _cut(size, high, grain)


@compiled
def _cut(size: int, into: int, grain: int) -> int:
    return size if into >= size else min((max(into, 0) + grain // 2) // grain * grain, size)
