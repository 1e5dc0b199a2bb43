"""A comparison on the user's own training loop."""

import math
import platform
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pickle import PicklingError
from typing import Any

from downslope.comparison.contenders import Contender
from downslope.comparison.report.source import source_of
from downslope.comparison.results import values_of
from downslope.comparison.running import Venue, run_comparison
from downslope.comparison.tournament import RunAll, Tournament
from downslope.comparison.workers.packing import packed
from downslope.comparison.workers.pools import in_processes, one_by_one
from downslope.comparison.workload import Effort, Job, scheduled_rule
from downslope.rules.rule import has_evaluation_weights
from downslope.workloads.experiment.isolation import devices, environments
from downslope.workloads.experiment.report import unrepeatable
from downslope.workloads.experiment.results import ExperimentResults, Record
from downslope.workloads.experiment.torch_class import TorchClass
from downslope.workloads.experiment.workload import Experiment, ExperimentWorkload

_EFFORT = Effort(tuning=5, repeats=5, least_repeats=3, most_repeats=12, checks_repeatability=True)
_ROUNDING = 1e-6


def compare_on_experiment(
    experiment: Experiment,
    contenders: Mapping[str, Contender],
    steps: int,
    tuning: float | None,
    repeats: int | None,
    maximize: bool,
    seed: int,
    venue: Venue,
) -> tuple[ExperimentResults, Tournament]:
    """Rank the contenders. See `compare` for the arguments."""
    workload = ExperimentWorkload(experiment, contenders, steps, seed, maximize, "score" if maximize else "loss")
    effort = _EFFORT.unless_given(tuning, repeats)
    if venue.n_jobs == -1:
        venue = venue._replace(n_jobs=len(devices()) or min(venue.cores, effort.repeats * len(contenders)))
    results, tournament = run_comparison(workload, effort, venue, partial(_workers, workload, venue.n_jobs))

    reruns = tournament.reruns(results.decided.choice)
    details = next(outcome.details for outcome in tournament.outcomes.values() if not outcome.diverged)
    record = Record(
        name=getattr(experiment, "__name__", type(experiment).__name__),
        code=_code(workload, reruns[0], details),
        device=details["device"],
        versions={"python": platform.python_version(), "downslope": results.downslope, **details["versions"]},
        seeds=[workload.named_seed(job.seed)["seed"] for job in max(map(tournament.reruns, contenders), key=len)],
        overruled=details["overruled"],
        own_decay=details["own_decay"],
        unrepeated=_unrepeated(tournament),
    )
    if record.unrepeated:
        warnings.warn(unrepeatable(record.unrepeated), stacklevel=3)
    return ExperimentResults(**values_of(results), experiment=record), tournament


def _workers(workload: ExperimentWorkload, count: int) -> AbstractContextManager[RunAll]:
    if count > 1:
        try:
            return in_processes(packed(workload), environments(count))
        except PicklingError as error:
            warnings.warn(f"The runs take turns, since the experiment cannot be pickled: {error}.", stacklevel=1)
    return nullcontext(one_by_one(workload))


def _unrepeated(tournament: Tournament) -> list[float | None] | None:
    for job in tournament.jobs:
        if job.again:
            first, second = (tournament.outcomes[job._replace(again=again)].loss for again in (False, True))
            if first is None or second is None or not math.isclose(first, second, rel_tol=_ROUNDING):
                return [first, second]
    return None


def _code(workload: ExperimentWorkload, job: Job, details: Mapping[str, Any]) -> str:
    rule, given = scheduled_rule(workload, job), details["given"]
    if isinstance(rule, TorchClass):
        return rule.source("model.parameters()" if given == "model" else given)
    is_torch = details["library"] == "torch"
    arguments = ", ".join(filter(None, [given, "rule", details["options"]]))
    lines = ["import downslope as ds", *["import downslope.torch"] * is_torch, "", f"rule = {source_of(rule)}"]
    lines.append(f"optimizer = {'downslope.torch' if is_torch else 'ds'}.Optimizer({arguments})")
    if has_evaluation_weights(rule):
        lines.append("# After the last step, call optimizer.eval() for the averaged weights.")
    return "\n".join(lines)
