"""What to use: the winner, or the most practical of those that tie; what it saves; and what would settle the ties."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from downslope.comparison.judging.standings import MARGIN, Standings
from downslope.comparison.judging.statistics import Variance
from downslope.comparison.results import Decision, Reason, Saving, Standing, Unsettled
from downslope.comparison.tournament import Tournament
from downslope.comparison.workload import Job

_DEARER = 1.5  # timings are too noisy for a smaller factor to decide anything
_SAVING_SEEDS = 5
_PARTS = 20  # a shorter run is a whole number of these parts of a full one


def decide(tournament: Tournament, standings: Standings, rows: Sequence[Standing]) -> Decision:
    """Choose among the ranking's rows."""
    choice, reason = _choose(tournament, standings, rows)
    return Decision(
        choice=choice, reason=reason, doubt=_doubt(standings), saving=_saving(tournament, standings, choice)
    )


def _choose(tournament: Tournament, standings: Standings, rows: Sequence[Standing]) -> tuple[str, Reason]:
    tied = [row for row in rows if row.tied]
    if len(tied) == 1:
        return tied[0].label, "won" if len(rows) > 1 else "only"
    steady = [row for row in tied if row.diverged == min(row.diverged for row in tied)]
    # A tie may only mean little evidence, so convenience may cost no more than a standard error.
    gaps = {row.label: standings.gap(row.label, steady[0].label) for row in steady}
    near = [row for row in steady if gaps[row.label].value <= max(MARGIN, gaps[row.label].error)]
    workload = tournament.workload
    expenses = {row.label: workload.expense(row.label, tournament.timed(row.label)) for row in near}
    cheap = [row for row in near if expenses[row.label] <= _DEARER * min(expenses.values())]
    widest = max(cheap, key=_leeway)
    if len(cheap) > 1 and _leeway(widest) > 1:
        return widest.label, "forgiving"
    if len(cheap) < len(near):
        return widest.label, "cheapest"
    return widest.label, "lowest" if widest is tied[0] else "steadiest"


def _leeway(row: Standing) -> float:
    return row.lr_high / row.lr_low if row.lr_high and row.lr_low else 1.0


def _doubt(standings: Standings) -> Unsettled | None:
    """A tie is settled once its interval leaves out zero, or lies within the margin."""
    doubts = []
    for label in standings.tied[1:]:
        gap = standings.gaps[label]
        if standings.is_equal(label) or not gap.error:
            continue
        # More runs also bring more degrees of freedom.
        critical = standings.reach(gap._replace(seeds=Variance(gap.seeds.size, 4 * gap.seeds.freedom))) / gap.error
        allowed = (max(abs(gap.value), MARGIN - abs(gap.value)) / critical) ** 2
        if gap.rows.size < 0.9 * allowed:
            runs = (gap.seeds.size + gap.search) / (allowed - gap.rows.size)
            doubts.append(Unsettled(label=label, runs=max(2.0, runs), rows=None))
        else:
            doubts.append(Unsettled(label=label, runs=None, rows=max(2.0, gap.error**2 / allowed)))
    doubts.sort(key=lambda doubt: (doubt.rows or 0, doubt.runs or 0))
    return doubts[(len(doubts) - 1) // 2] if doubts else None


def _saving(tournament: Tournament, standings: Standings, choice: str) -> Saving | None:
    """If the choice beats the best AdamW, find by bisection how short a run of it still matches that."""
    workload = tournament.workload
    names = {label: workload.contenders[label].rule.name for label in standings.levels}
    adamw = next((label for label, name in names.items() if name in ("adamw", "torch.AdamW")), None)
    if adamw is None or not standings.is_clear(standings.gap(adamw, choice)):
        return None
    seeds = min(_SAVING_SEEDS, *(len(tournament.reruns(label)) for label in (adamw, choice)))
    theirs, ours = (tournament.reruns(label)[:seeds] for label in (adamw, choice))

    def cost(jobs: list[Job]) -> float:
        return fmean(standings.scale.cost(run.loss) for run in tournament.run(jobs))

    def seconds(label: str, skipped: int = 0) -> float:
        return median(run.seconds - skipped * run.step_seconds for run in tournament.timed(label))

    too_few, enough, shortest = 0, _PARTS, ours
    while enough - too_few > max(1, enough / 5):
        parts = round(math.sqrt(too_few * enough)) if too_few else round(enough / 2.5) or 1
        parts = min(max(parts, too_few + 1), enough - 1)
        shorter = [job._replace(length=-(-workload.length * parts // _PARTS)) for job in ours]
        if cost(shorter) <= cost(theirs):
            enough, shortest = parts, shorter
        else:
            too_few = parts
    steps, full_steps = workload.steps(shortest[0]), workload.steps(theirs[0])
    ours_seconds = seconds(choice, skipped=workload.steps(ours[0]) - steps)
    return Saving(over=adamw, steps=steps, seconds=ours_seconds, full_steps=full_steps, full_seconds=seconds(adamw))
