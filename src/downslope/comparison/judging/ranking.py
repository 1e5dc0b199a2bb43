"""From a finished tournament to its results."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from statistics import median, median_low
from typing import Any

import numpy as np

from downslope.comparison.contenders import DEFAULT_SCHEDULE
from downslope.comparison.judging.decision import decide
from downslope.comparison.judging.leeway import leeway_of
from downslope.comparison.judging.standings import MARGIN, Standings
from downslope.comparison.results import FORMAT, Method, Results, Standing
from downslope.comparison.tournament import Tournament
from downslope.comparison.workload import Outcome, scheduled_rule
from downslope.rules import Rule

_GOAL_SLACK = 0.02


def results_of(tournament: Tournament, standings: Standings) -> Results:
    """Rank the contenders, and choose one. That may take a few more runs, to see what the choice saves."""
    rows = [_standing(tournament, standings, label) for label in standings.levels]
    goal = _goal(rows)
    rows = [replace(row, seconds_to_goal=_seconds_to(goal, row)) for row in rows]
    decision = decide(tournament, standings, rows)
    method = Method(
        seed=tournament.workload.seed,
        schedule=DEFAULT_SCHEDULE,
        repeats=max(row.reruns for row in rows),
        margin=MARGIN,
        runs=len(tournament.jobs),
        diverged=sum(outcome.diverged for outcome in tournament.outcomes.values()),
        tuning=tournament.effort.tuning,
        length=tournament.workload.length,
    )
    return Results(
        format=FORMAT,
        downslope=version("downslope"),
        loss=tournament.workload.loss_name,
        unit=standings.scale.unit,
        best=standings.leader,
        tied=standings.tied,
        decision=decision,
        goal=None if goal is None else goal[0],
        ranking=rows,
        method=method,
    )


def tuned_rules(tournament: Tournament) -> dict[str, Rule]:
    """Return each contender's chosen rule, with its schedule for a full run."""
    return {label: scheduled_rule(tournament.workload, tournament.reruns(label)[0]) for label in tournament.tuners}


def run_records(tournament: Tournament) -> list[dict[str, Any]]:
    """Return one record for each run."""
    records = []
    for job in tournament.jobs:
        setting, outcome = tournament.workload.setting(job), tournament.outcomes[job]
        records.append(
            {
                "label": job.label,
                "stage": tournament.stage(job),
                **tournament.workload.named_seed(job.seed),
                "steps": tournament.workload.steps(job),
                "lr": setting.lr,
                "weight_decay": setting.weight_decay,
                **setting.others,
                "loss": None if outcome.diverged else outcome.loss,
                "diverged": outcome.diverged,
                "seconds": outcome.seconds,
            }
        )
    return records


def _standing(tournament: Tournament, standings: Standings, label: str) -> Standing:
    scale, jobs = standings.scale, tournament.reruns(label)
    reruns, setting = tournament.run(jobs), tournament.workload.setting(jobs[0])
    loss, *ends = map(scale.loss, standings.level(label))
    ratio, ratio_low, ratio_high = map(scale.ratio, standings.interval(label))
    costs, leaders = (standings.reruns[name].costs for name in (label, standings.leader))
    whole = [run for run in reruns if not run.diverged] or reruns
    timed = tournament.timed(label)
    curve_at, curve = _curve(whole)
    search, lr_low, lr_high = leeway_of(tournament, standings.scale, label)
    rates = [tried.lr for tried in search]
    return Standing(
        label=label,
        loss=loss,
        low=min(ends),
        high=max(ends),
        lr=setting.lr,
        lr_low=lr_low,
        lr_high=lr_high,
        weight_decay=setting.weight_decay,
        settings={name: repr(value) for name, value in setting.others.items()},
        seconds=median(run.seconds for run in timed),
        seconds_to_goal=None,
        step_seconds=median(run.step_seconds for run in timed),
        update_seconds=_middle([run.update_seconds for run in timed]),
        state_bytes=_middle([run.state_bytes for run in timed]),
        untuned=_untuned(tournament, standings, label),
        ratio=ratio,
        ratio_low=ratio_low,
        ratio_high=ratio_high,
        ratios=[scale.ratio(cost - leader) for cost, leader in zip(costs, leaders, strict=False)],
        tied=label in standings.tied,
        equal=standings.is_equal(label),
        diverged=sum(run.diverged for run in reruns),
        at_edge=bool(rates) and not min(rates) < setting.lr < max(rates),
        curve=curve,
        curve_at=curve_at,
        search=search,
    )


def _middle(values: Sequence[Any]) -> Any:
    known = [value for value in values if value is not None]
    return median_low(known) if known else None


def _untuned(tournament: Tournament, standings: Standings, label: str) -> float | None:
    """Return the untuned loss. It had fewer seeds, so it is measured from the tuned loss on those."""
    runs = tournament.run(tournament.untuned(label))
    if not runs or any(run.diverged for run in runs):
        return None
    tuned = standings.reruns[label].costs[: len(runs)]
    gaps = [standings.scale.cost(run.loss) for run in runs] - tuned
    return standings.scale.loss(standings.levels[label] + gaps.mean())


def _curve(runs: Sequence[Outcome]) -> tuple[list[float], list[list[float]]]:
    """Return positions, and the band of the runs' curves at them."""
    curves = [np.transpose(run.curve) for run in runs if run.curve]
    if not curves:
        return [], [[], [], []]
    positions = max(curves, key=np.size)[0]
    aligned = [np.interp(positions, *curve) for curve in curves]
    return positions.tolist(), np.quantile(aligned, [0.1, 0.5, 0.9], axis=0).tolist()


def _goal(rows: Sequence[Standing]) -> tuple[float, int] | None:
    """Return a little short of where the middle contender's curve ends, and which way the curves go to get there."""
    curves = [row.curve[1] for row in rows if row.curve[1]]
    if not curves:
        return None
    direction = 1 if curves[0][-1] > curves[0][0] else -1
    end = curves[len(curves) // 2][-1]
    return end - direction * _GOAL_SLACK * abs(end), direction


def _seconds_to(goal: tuple[float, int] | None, row: Standing) -> float | None:
    if goal is None:
        return None
    value, direction = goal
    reached = [at for at, loss in zip(row.curve_at, row.curve[1], strict=True) if direction * (loss - value) >= 0]
    return row.seconds * reached[0] / row.curve_at[-1] if reached else None
