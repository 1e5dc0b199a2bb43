"""`compare`: from a table or an experiment to a study."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, Literal

from downslope.comparison.contenders import BatchSize, Optimizers, field
from downslope.comparison.judging.ranking import run_records, tuned_rules
from downslope.comparison.progress import Listener
from downslope.comparison.report.display import displayed
from downslope.comparison.results import Results
from downslope.comparison.running import Venue
from downslope.comparison.search.axes import Search
from downslope.comparison.tournament import Tournament
from downslope.settings import Count, Flag, Positive, Whole, require
from downslope.storage import StrPath
from downslope.study.study import Study


def compare(
    X: Any,
    y: Any = None,
    optimizers: Optimizers | None = None,
    *,
    steps: int | None = None,
    search: Search | None = None,
    tuning: float | None = None,
    repeats: int | None = None,
    maximize: bool = False,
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
    progress: Listener | Literal[False] | None = None,
) -> Study:
    """Tune each optimizer with equal effort, rank them on fresh seeds, and say which to use.

    On a table it also fits and tests a model.

    Args:
        X: An experiment, which is a function that trains with a `Trial` and returns a validation loss. Or a table:
            an array, or a frame with text, dates and gaps.
        y: A table's target. Rows without one are set aside.
        optimizers: Names or rules, or a dict of them by label. An experiment also takes torch optimizer classes.
            By default: the six classic rules, AdamW, schedule-free AdamW, Muon and SOAP.
        steps: The length of an experiment's full run.
        search: The settings to tune: by default `["lr", "weight_decay"]`. A dict opens others besides those two,
            each with a range `(low, high)` or a list of choices. All other settings stay as given.
        tuning: How many full runs each contender's search may cost: for an experiment 5, unless given.
        repeats: How many fresh seeds each is then rerun on. If not given, those in doubt get more than the others.
        maximize: The experiment returns a score, and higher is better.
        schedules: Names of schedules to compare, each with every optimizer (by default, with AdamW).
        batch_sizes: A table's batch sizes to compare in the same way, from 1 to "full".
        groups: A value for each row, or a column of `X`, which is then not an input. A group is never split.
        time: A date or number for each row, or a column of `X`. Held-out rows come after those trained on.
        task: "classification" or "regression", if the target would suggest the other.
        budget: About how many seconds a table's runs should take on two cores. By default it grows with the table,
            up to 4.5 for each contender. It is turned into work at a fixed rate, so the clock decides nothing.
        seed: Decides the result, at any number of workers.
        n_jobs: How many runs to make at once here; -1 is one for each core, or for each GPU.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
        journal: A file that keeps finished runs, so that a call that stopped can be repeated without them.
        progress: Called with a `Progress` after each run. An experiment's is shown unless this is given, or False.
    """
    require(Whole, seed=seed)
    require(Positive | None, budget=budget)
    require(Count | None, steps=steps, repeats=repeats, n_jobs=None if n_jobs == -1 else n_jobs)
    require(Positive | None, tuning=tuning)
    require(Flag, maximize=maximize)
    if repeats == 1:
        raise ValueError("repeats must be at least 2: one rerun cannot tell a difference from chance.")
    if tuning is not None and tuning < 1:
        raise ValueError(f"tuning counts full runs, and must be at least 1, got {tuning}.")
    venue = Venue(n_jobs, scheduler, journal, progress or None)

    if not callable(X):
        from downslope.workloads.table.arguments import posed
        from downslope.workloads.table.comparing import compare_on_table

        _refuse("an experiment", steps=steps, maximize=maximize or None)
        contenders = field(optimizers, schedules, batch_sizes, search)
        table = posed(X, y, task, groups, time)
        return _study(*compare_on_table(table, contenders, budget, tuning, repeats, int(seed), venue))

    from downslope.workloads.experiment.comparing import compare_on_experiment
    from downslope.workloads.experiment.torch_class import rule_or_class

    _refuse("a table", y=y, batch_sizes=batch_sizes, groups=groups, time=time, task=task, budget=budget)
    if steps is None:
        raise ValueError("An experiment needs steps: the number that its optimizer takes in a full run.")
    contenders = field(optimizers, schedules, None, search, adopt=rule_or_class, has_l2=False)
    with displayed() if progress is None else nullcontext(venue.progress) as listener:
        venue = venue._replace(progress=listener)
        return _study(*compare_on_experiment(X, contenders, int(steps), tuning, repeats, maximize, int(seed), venue))


def _refuse(owner: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name} applies only to {owner}.")


def _study(results: Results, tournament: Tournament, model: Any = None, test_rows: Any = None) -> Study:
    import pandas as pd

    return Study(asdict(results), model, pd.DataFrame(run_records(tournament)), test_rows, tuned_rules(tournament))
