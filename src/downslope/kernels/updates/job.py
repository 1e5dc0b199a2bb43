"""One update of many arrays, in compiled code: measure the gradients, clip them, step, and count.

Elementwise arrays are laid end to end, and each thread takes a stretch of that line. Any other array goes whole to one
thread, or else all take it together, stage by stage.
"""

import ctypes
import math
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
    is_wanted,
    number_at,
    run_share,
)

# The columns of `Entry.arrays`. The slots follow, in the formula's order.
WEIGHTS, GRADIENT, SLOTS = range(3)

TOGETHER = -1
_LAST = -1  # round

NORM_BLOCK = 4096  # norms are taken over fixed blocks, so that they do not depend on the number of threads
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
def update(job: Update) -> int:
    if job.clip_norm:
        measure(job)
    prepare(job)
    commit(job)
    return 0


@compiled
def measure(job: Update) -> None:
    """Find the norm of the gradients, and the scale that clips it."""
    share_out(job, job.measure_share, job)
    job.norm = _norm(job.norms, job.blocks)
    if job.clip_norm:
        job.scale = job.clip_norm / job.norm if job.norm > job.clip_norm else 1.0


@compiled
def prepare(job: Update) -> None:
    """Run the rounds that change neither the weights nor the state."""
    for number in range(job.early_rounds):
        _run_round(job, number)
        _sum_totals(job)


@compiled
def commit(job: Update) -> None:
    """Finish the step of every entry that has a gradient, and count the update."""
    _run_round(job, _LAST)
    for index in range(job.count):
        entry = job.entries[index]
        if entry.arrays[GRADIENT]:
            if entry.advance.code:
                run_share(entry.advance, _enter(job, entry, 0), 0, 0, 1)
            entry.clock[0] += 1
    job.steps += 1


@compiled
def _run_round(job: Update, number: int) -> None:
    job.round, any_dealt = number, False
    for turn in range(job.count):
        entry = _entry_at(job, turn)
        if _has_work(job, entry):
            if entry.share == TOGETHER:
                _run_together(job, entry)
            else:
                any_dealt = True
    if any_dealt:
        share_out(job, job.own_share, job)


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
def _has_work(job: Update, entry: Entry) -> bool:
    return entry.arrays[GRADIENT] != 0 and job.round < entry.early_rounds and _round_of(job, entry).count > 0


@compiled
def _round_of(job: Update, entry: Entry) -> Round:
    return entry.rounds[entry.early_rounds if job.round == _LAST else job.round]


@compiled
def _entry_at(job: Update, turn: int) -> Entry:
    """Early rounds go backwards, so that the last starts on what they have left in the cache."""
    return job.entries[turn if job.round == _LAST else job.count - 1 - turn]


@compiled
def _enter(job: Update, entry: Entry, share: int) -> Pointer[int]:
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
def _spare(job: Update, share: int) -> int:
    return job.frames + share * job.frame_size + job.spare_offset


def own_share(job: Update, share: int, shares: int) -> None:
    for turn in range(job.count):
        entry = _entry_at(job, turn)
        if not _has_work(job, entry) or entry.share == TOGETHER:
            continue
        start, stop = elements_for(job, entry, share, shares)
        if start == stop:
            continue
        current, bases = _round_of(job, entry), _enter(job, entry, share)
        if not entry.whole:
            call(current.stages[0].code, current.stages[0].arguments, bases, 0, start, stop)
            continue
        for position in range(current.count):
            if is_wanted(current.stages[position], bases):
                run_share(current.stages[position], bases, _spare(job, share), 0, 1)


@compiled
def elements_for(job: Update, entry: Entry, share: int, shares: int) -> tuple[int, int]:
    """The range of an entry's weights that a thread updates."""
    if entry.share == TOGETHER:
        return portion(entry.size, share, shares)
    first, end = portion(job.team.shares, share, shares)  # all of them, if the team was busy
    if entry.whole:
        return 0, entry.size if first <= entry.share < end else 0
    return _piece(entry.size, job.cuts[first] - entry.line_start, job.cuts[end] - entry.line_start, _GRAIN)


@compiled
def _run_together(job: Update, entry: Entry) -> None:
    bases, current = _enter(job, entry, 0), _round_of(job, entry)
    for position in range(current.count):
        stage = current.stages[position]
        if not is_wanted(stage, bases):
            continue
        if stage.cost < 2 * COST_PER_THREAD or stage.length <= stage.grain:
            mode = flush_subnormals()  # not held for longer, since any thread that is started would inherit it
            run_share(stage, bases, _spare(job, 0), 0, 1)
            set_mode(mode)
        else:
            job.stages = current.stages + position
            share_out(job, job.stage_share, job)


def stage_share(job: Update, share: int, shares: int) -> None:
    stage, bases = job.stages[0], words_at(address(floats_at(job.frames) + FRAME_NUMBERS))
    shares = min(shares, stage.cost // COST_PER_THREAD)
    if share < shares:
        run_share(stage, bases, _spare(job, share), share, shares)


@compiled
def _sum_totals(job: Update) -> None:
    """Add up each group's terms in the order of its entries, and hand the sum to each."""
    for index in range(job.count):
        job.sums[job.entries[index].group] = 0.0
    for handing_out in (False, True):
        for index in range(job.count):
            entry = job.entries[index]
            if entry.arrays[GRADIENT] and job.round < entry.totals:
                current, bases = entry.rounds[job.round], _enter(job, entry, 0)
                if handing_out:
                    number_at(current.total, bases)[0] = job.sums[entry.group]
                else:
                    job.sums[entry.group] += number_at(current.term, bases)[0]


def measure_share(job: Update, share: int, shares: int) -> None:
    low, high = portion(job.size, share, shares)
    for index in range(job.count):
        entry = job.entries[index]
        first, end = _piece(entry.size, low - entry.size_before, high - entry.size_before, NORM_BLOCK)
        if first == end:
            continue
        bases = _enter(job, entry, share)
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
def _piece(size: int, low: int, high: int, grain: int) -> tuple[int, int]:
    """The elements of an array that lie nearest to a range, which may reach beyond it."""
    return _cut(size, low, grain), _cut(size, high, grain)


@compiled
def _cut(size: int, into: int, grain: int) -> int:
    return size if into >= size else min((max(into, 0) + grain // 2) // grain * grain, size)


@compiled
def _rate(job: Update, entry: Entry) -> float:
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
