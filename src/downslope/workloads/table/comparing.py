"""A comparison on a table: the runs, then the final model."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from downslope.comparison.contenders import Contender
from downslope.comparison.results import values_of
from downslope.comparison.running import Venue, run_comparison
from downslope.comparison.tournament import RunAll, Tournament
from downslope.comparison.workers.pools import on_threads
from downslope.tables import warn
from downslope.workloads.table.arguments import Posed
from downslope.workloads.table.dataset import Dataset
from downslope.workloads.table.final import Finisher, Model
from downslope.workloads.table.plan import default_budget, plan_for
from downslope.workloads.table.results import Description, TableMethod, TableResults
from downslope.workloads.table.workload import TableWorkload


class TableOutcome(NamedTuple):
    """All that a study of a table is made of. `test_rows` are positions in the user's table."""

    results: TableResults
    tournament: Tournament
    model: Model
    test_rows: np.ndarray


def compare_on_table(
    posed: Posed,
    contenders: Mapping[str, Contender],
    budget: float | None,
    tuning: float | None,
    repeats: int | None,
    seed: int,
    venue: Venue,
) -> TableOutcome:
    """Rank the contenders within a budget in seconds, and fit and test a model."""
    problem = posed.problem
    data = Dataset.of(*posed, seed)
    problem = replace(problem, notes=[*problem.notes, *data.notes])
    warn(problem.notes, stacklevel=3)
    budget = float(budget or default_budget(len(data.y), len(contenders)))
    workload = TableWorkload(data, contenders, plan_for(budget, data.size(), contenders.values()))
    plan = workload.plan
    effort = plan.effort.unless_given(tuning, repeats)

    def here() -> AbstractContextManager[RunAll]:
        workload.load_kernels()
        return on_threads(workload.run, venue.cores)

    model_seconds = 0.1 * len(data.test.train) ** 0.5  # a rough fit to the model's and the baselines' time
    try:
        results, tournament = run_comparison(workload, effort, venue, here, ("Fitting the model", model_seconds))
    finally:
        workload.stop.set()
    finished = Finisher(problem, workload, venue.n_jobs).finish(tournament.reruns(results.decided.choice)[0])

    described = problem.to_dict()
    described["name"] = described["name"] or "your table"
    classes = None if data.classes is None else [str(label) for label in data.classes]
    method = TableMethod(
        **values_of(results.method),
        budget=budget,
        split="time" if posed.times is not None else "group" if posed.groups is not None else "stratified",
        development_rows=len(data.test.train),
        test_rows=len(data.test.held),
        search_rows=plan.rows,
        hidden=list(plan.hidden),
        epochs=plan.epochs,
        batch_size=plan.batch_size,
    )
    whole = TableResults(
        **values_of(results, method=method),
        table=Description(**described, classes=classes),
        model=finished.model,
        test=finished.test,
        errors=finished.errors,
    )
    return TableOutcome(whole, tournament, finished.estimator, problem.rows[data.test.held])
