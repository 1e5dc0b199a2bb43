"""Makes an update, round by round. Between rounds, the totals over each group are summed."""

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import address, call, floats_at, words_at
from downslope.kernels.runtime.threads import flush_subnormals, set_mode
from downslope.kernels.updates.job import (
    COST_PER_THREAD,
    GRADIENT,
    TOGETHER,
    Entry,
    Update,
    elements_for,
    enter,
    share_out,
)
from downslope.kernels.updates.norms import measure
from downslope.kernels.updates.stages import (
    FRAME_NUMBERS,
    Round,
    is_wanted,
    number_at,
    run_share,
)

_LAST = -1  # round


@compiled
def update(job: Update) -> int:
    if job.clip_norm:
        measure(job)
    prepare(job)
    commit(job)
    return 0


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
                run_share(entry.advance, enter(job, entry, 0), 0, 0, 1)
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


def own_share(job: Update, share: int, shares: int) -> None:
    for turn in range(job.count):
        entry = _entry_at(job, turn)
        if not _has_work(job, entry) or entry.share == TOGETHER:
            continue
        start, stop = elements_for(job, entry, share, shares)
        if start == stop:
            continue
        current, bases = _round_of(job, entry), enter(job, entry, share)
        if not entry.whole:
            call(current.stages[0].code, current.stages[0].arguments, bases, 0, start, stop)
            continue
        for position in range(current.count):
            if is_wanted(current.stages[position], bases):
                run_share(current.stages[position], bases, _spare(job, share), 0, 1)


@compiled
def _run_together(job: Update, entry: Entry) -> None:
    bases, current = enter(job, entry, 0), _round_of(job, entry)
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
                current, bases = entry.rounds[job.round], enter(job, entry, 0)
                if handing_out:
                    number_at(current.total, bases)[0] = job.sums[entry.group]
                else:
                    job.sums[entry.group] += number_at(current.term, bases)[0]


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
def _spare(job: Update, share: int) -> int:
    return job.frames + share * job.frame_size + job.spare_offset
