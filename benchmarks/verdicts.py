"""How often a comparison's verdict is wrong, and where a default comparison spends its time.

    python -m benchmarks.verdicts errors FOLDER [--seeds 20] [--journal FILE]
    python -m benchmarks.verdicts time FOLDER

FOLDER holds the tables, and a tasks.json that gives each one's file, target and columns to drop.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from downslope.rules import Momentum
from downslope.search.bench import Bench
from downslope.search.contenders import field
from downslope.search.dataset import Dataset
from downslope.search.journal import Journal
from downslope.search.plan import default_budget, plan_for
from downslope.search.ranking import rank
from downslope.search.tournament import Tournament
from downslope.search.workers import workers
from downslope.tables import pose, prepare

ROWS = 3000
TABLES = ["letterdata.csv", "housing.csv", "bank-additional.csv", "Faults.csv", "ENB2012_data.xlsx"]


class OffsetMomentum(Momentum):
    """Averaged momentum whose search starts elsewhere, so that it never tries the rates that its twin does."""

    average: bool = True
    typical_lr = 0.07


RIVALS = {"averaged": Momentum(average=True), "offset": OffsetMomentum(), "handicapped": Momentum(momentum=0.9999)}


def tied(data, optimizers, journal, n_jobs):
    """Return the labels that tie in a default comparison, which is stopped before it fits its model."""
    contenders = field(optimizers)
    budget = default_budget(len(data.y), len(contenders))
    plan = plan_for(budget, len(data.test.train), *data.network_ends(), contenders.values())
    tournament = Tournament(Bench(data, contenders, plan), journal)
    with workers(tournament.bench, n_jobs, None) as run_all:
        tournament.play(run_all, lambda: None)
    return rank(tournament)["tied"]


def errors(problem, seeds, journal, n_jobs):
    """Count, for each rival of summed momentum, the seeds on which the two were separated."""
    counts = Counter()
    for seed in range(seeds):
        rows = np.sort(np.random.default_rng(seed).permutation(len(problem.y))[:ROWS])
        data = Dataset.of(pose(problem.X.iloc[rows], problem.y.iloc[rows], problem.task), None, None, seed)
        for name, rival in RIVALS.items():
            level = tied(data, {"summed": Momentum(), name: rival}, journal, n_jobs)
            counts[name] += name not in level if name == "handicapped" else len(level) < 2
    return len(rows), *(f"{counts[name]} of {seeds}" for name in RIVALS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["errors", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--journal", help="a file that keeps finished runs, so that more seeds can be added later")
    options = parser.parse_args()
    tasks = {task["file"]: task for task in json.loads((options.folder / "tasks.json").read_text("utf-8"))}
    journal = Journal(options.journal)
    problems = (
        prepare(options.folder / name, tasks[name]["target"], tasks[name]["drop"]) for name in options.tables or TABLES
    )
    print_table(
        ["Table", "Rows", "Twins separated", "Offset twins separated", "Handicapped ranked out"],
        ((each.table.name, *errors(each, options.seeds, journal, options.jobs)) for each in problems),
    )


if __name__ == "__main__":
    main()
