"""`compare`: from a table to a study."""

import warnings
from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import Any

import pandas as pd

from downslope.search.bench import Bench
from downslope.search.contenders import DEFAULT_SCHEDULE, BatchSize, Optimizers, field
from downslope.search.dataset import Dataset
from downslope.search.journal import Journal
from downslope.search.plan import default_budget, plan_for
from downslope.search.ranking import MARGIN, rank, trial_records
from downslope.search.tournament import Tournament
from downslope.search.tuning import FINALISTS
from downslope.search.workers import workers
from downslope.settings import Count, Positive, Whole, require
from downslope.storage import StrPath
from downslope.study.final import finish
from downslope.study.posing import posed
from downslope.study.progress import Clock, Progress
from downslope.study.study import Study

RESULTS_FORMAT = 1


def compare(
    X: Any,
    y: Any = None,
    optimizers: Optimizers | None = None,
    *,
    schedules: Iterable[str] | None = None,
    batch_sizes: Iterable[BatchSize] | None = None,
    groups: Any = None,
    time: Any = None,
    task: str | None = None,
    budget: float | None = None,
    seed: int = 0,
    n_jobs: int = -1,
    scheduler: str | None = None,
    journal: StrPath | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Study:
    """Tune each optimizer with equal effort, rank them on fresh splits, and fit and test a model.

    Args:
        X: An array, or a frame with text, dates and gaps.
        y: The target. Rows without one are set aside.
        optimizers: Names or rules, or a dict of them by label. The rate and the weight decay are searched, and
            other settings stay as given. By default: the six classic rules, AdamW, schedule-free AdamW and Muon.
        schedules: Names of schedules to compare, each with every optimizer (by default, with AdamW).
        batch_sizes: Batch sizes to compare in the same way, from 1 to "full".
        groups: A value for each row, or a column of `X`, which is then not an input. A group is never split.
        time: A date or number for each row, or a column of `X`. Held-out rows come after those trained on.
        task: "classification" or "regression", if the target would suggest the other.
        budget: About how many seconds the runs should take on two cores. By default it grows with the table, up
            to 4.5 for each contender. It is turned into work at a fixed rate, so results never depend on the clock.
        seed: Decides the result, at any number of workers.
        n_jobs: The number of cores to use here; -1 is all of them.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
        journal: A file that keeps finished runs, so that an interrupted call can be repeated without them.
        progress: Called with a `Progress` after each run.
    """
    contenders = field(optimizers, schedules, batch_sizes)
    require(Whole, seed=seed)
    require(Positive | None, budget=budget)
    if n_jobs != -1:
        require(Count, n_jobs=n_jobs)
    problem, groups, times = posed(X, y, task, groups, time)
    data = Dataset.of(problem, groups, times, int(seed))
    budget = float(budget or default_budget(len(data.y), len(contenders)))
    plan = plan_for(budget, len(data.test.train), *data.network_ends(), contenders.values())

    tournament = Tournament(Bench(data, contenders, plan), Journal(journal))
    clock = Clock(tournament, progress)
    clock.tell()
    with workers(tournament.bench, n_jobs, scheduler) as run_all:
        tournament.play(run_all, clock.tick)
    clock.tell()
    ranking = rank(tournament)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        model, outcome = finish(problem, tournament, ranking["best"], n_jobs)

    table = problem.to_dict()
    table["name"] = table["name"] or "your table"
    table["classes"] = None if data.classes is None else [str(label) for label in data.classes]
    table["notes"] = list(dict.fromkeys([*table["notes"], *(str(warning.message) for warning in caught)]))
    split = "time" if times is not None else "group" if groups is not None else "stratified"
    results = {
        "format": RESULTS_FORMAT,
        "downslope": version("downslope"),
        "loss": "rmse" if data.classes is None else "log_loss",
        **ranking,
        **outcome,
        "table": table,
        "method": {"seed": int(seed), "budget": budget, "split": split, **_method(tournament)},
    }
    return Study(results, model, pd.DataFrame(trial_records(tournament)), problem.rows[data.test.held])


def _method(tournament: Tournament) -> dict[str, Any]:
    data, plan = tournament.bench.data, tournament.bench.plan
    return {
        "development_rows": len(data.test.train),
        "test_rows": len(data.test.held),
        "search_rows": plan.rows,
        "hidden": list(plan.hidden),
        "epochs": plan.epochs,
        "batch_size": plan.batch_size,
        "schedule": DEFAULT_SCHEDULE,
        "settings": plan.settings,
        "search_splits": plan.search_splits,
        "finalists": FINALISTS,
        "playoff_splits": plan.playoff_splits,
        "repeats": plan.repeats,
        "margin": MARGIN,
        "runs": len(tournament.outcomes),
        "diverged": sum(outcome.diverged for outcome in tournament.outcomes.values()),
    }
