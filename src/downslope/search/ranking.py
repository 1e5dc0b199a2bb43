"""From a tournament's outcomes to its ranking, as plain values."""

from typing import Any

import numpy as np
from scipy.stats import gmean

from downslope.search.bench import Trial
from downslope.search.statistics import over_repeats, paired_ratio
from downslope.search.tournament import Tournament
from downslope.search.tuning import Point, at_edge

# A search lands near the best setting, not on it, and reruns repeat its luck: a smaller gap says nothing of the rule.
MARGIN = 0.01
_GOAL_SLACK = 1.02


def rank(tournament: Tournament) -> dict[str, Any]:
    """Return the contenders best first, with the best label, those tied with it, and the loss they raced to."""
    bench, outcomes, overlap = tournament.bench, tournament.outcomes, tournament.overlap
    reruns = {label: [outcomes[trial] for trial in tournament.reruns(label)] for label in bench.contenders}
    curves = {label: np.array([run.curve for run in runs]) for label, runs in reruns.items()}
    losses = {label: over_repeats(np.log(curves[label][:, -1]), overlap).exp() for label in curves}
    order = sorted(losses, key=lambda label: losses[label].value)
    lowest = np.min([curve[:, -1] for curve in curves.values()], axis=0)
    goal = _GOAL_SLACK * losses[order[len(order) // 2]].value

    ranking = []
    for label in order:
        finals, leaders = curves[label][:, -1], curves[order[0]][:, -1]
        ratio = paired_ratio(finals, leaders, overlap, len(order))
        seconds = float(np.median([run.seconds for run in reruns[label]]))
        reached = np.flatnonzero(gmean(curves[label]) <= goal)
        search = tournament.searches[label]
        ranking.append(
            {
                "label": label,
                **dict(zip(("loss", "low", "high"), losses[label], strict=True)),
                **_setting(tournament, label, tournament.chosen[label]),
                "seconds": seconds,
                "seconds_to_goal": seconds * (int(reached[0]) + 1) / bench.plan.epochs if reached.size else None,
                "untuned": _untuned(tournament, label, lowest),
                **dict(zip(("ratio", "ratio_low", "ratio_high"), ratio, strict=True)),
                "tied": ratio.low <= 1 or ratio.value < 1 + MARGIN,
                "diverged": sum(run.diverged for run in reruns[label]),
                "at_edge": at_edge(tournament.chosen[label], search),
                "ratios": (finals / leaders).tolist(),
                "curve": np.quantile(curves[label], [0.1, 0.5, 0.9], axis=0).tolist(),
                "search": [_searched(tournament, label, point) for point in search],
            }
        )
    tied = [row["label"] for row in ranking if row["tied"]]
    return {"best": order[0], "tied": tied, "goal": goal, "ranking": ranking}


def trial_records(tournament: Tournament) -> list[dict[str, Any]]:
    """Return one record for each run."""
    return [
        {
            "label": trial.label,
            "stage": _stage(tournament, trial),
            "split": trial.split,
            **_setting(tournament, trial.label, trial.point),
            "loss": None if outcome.diverged else outcome.loss,
            "diverged": outcome.diverged,
            "seconds": outcome.seconds,
        }
        for trial, outcome in tournament.outcomes.items()
    ]


def _stage(tournament: Tournament, trial: Trial) -> str:
    if trial.point is None:
        return "untuned"
    if trial.split in tournament.rerun_splits:
        return "rerun"
    return "search" if trial.split < tournament.bench.plan.search_splits else "playoff"


def _setting(tournament: Tournament, label: str, point: Point | None) -> dict[str, float]:
    setting = tournament.bench.setting(label, point)
    return {"lr": setting.lr, "weight_decay": setting.weight_decay}


def _searched(tournament: Tournament, label: str, point: Point) -> dict[str, float | None]:
    loss = tournament.searches[label][point]
    return {**_setting(tournament, label, point), "decay_level": point.decay, "loss": loss if loss < np.inf else None}


def _untuned(tournament: Tournament, label: str, lowest: np.ndarray) -> float | None:
    """Return the untuned loss. It had fewer splits, so it is scaled by how hard they were: the `lowest` on each."""
    runs = [tournament.outcomes[trial] for trial in tournament.untuned(label)]
    if any(run.diverged for run in runs):
        return None
    losses = np.array([run.loss for run in runs])
    return float(gmean(losses / lowest[: len(runs)]) * gmean(lowest))
