"""How often a comparison on a table is wrong, and how sharp and how quick a default one is.

    python -m benchmarks.verdicts errors FOLDER [--seeds 10] [--journal FILE]
    python -m benchmarks.verdicts widths FOLDER [--seeds 1]
    python -m benchmarks.verdicts time FOLDER

FOLDER holds the tables, and a tasks.json that gives each one's file, target and columns to drop.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from downslope.comparison.contenders import field
from downslope.comparison.running import Venue, run_comparison
from downslope.comparison.workers.pools import on_threads
from downslope.rules import Momentum
from downslope.tables import pose, prepare
from downslope.workloads.table.dataset import Dataset
from downslope.workloads.table.plan import default_budget, plan_for
from downslope.workloads.table.workload import TableWorkload

ROWS = 3000
FIRST_SEED = 100  # the allowance for a search's luck was set on lower ones
TABLES = ["letterdata.csv", "housing.csv", "bank-additional.csv", "Faults.csv", "ENB2012_data.xlsx"]


class OffsetMomentum(Momentum):
    """Averaged momentum whose search starts elsewhere, so that it never tries the rates that its twin does."""

    average: bool = True
    typical_lr = 0.07


RIVALS = {"averaged": Momentum(average=True), "offset": OffsetMomentum(), "handicapped": Momentum(momentum=0.9999)}


def sample(problem, seed):
    rows = np.sort(np.random.default_rng(seed).permutation(len(problem.y))[:ROWS])
    return Dataset.of(pose(problem.X.iloc[rows], problem.y.iloc[rows], problem.task), None, None, seed)


def ranked(data, optimizers, venue):
    """Return the results of a default comparison, which is stopped before it fits its model."""
    contenders = field(optimizers)
    plan = plan_for(default_budget(len(data.y), len(contenders)), data.size(), contenders.values())
    workload = TableWorkload(data, contenders, plan)
    return run_comparison(workload, plan.effort, venue, partial(on_threads, workload.run, venue.cores))[0]


def errors(problem, seeds, venue):
    """Count, for each rival of summed momentum, the seeds on which the two were separated."""
    counts = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        data = sample(problem, seed)
        for name, rival in RIVALS.items():
            tied = ranked(data, {"summed": Momentum(), name: rival}, venue).tied
            counts[name] += name not in tied if name == "handicapped" else len(tied) < 2
    return len(data.y), *(f"{counts[name]} of {seeds}" for name in RIVALS)


def widths(problem, seeds, venue):
    """Return the median width of a gap's interval in the default field, and the share that are called behind."""
    rows = [row for seed in range(seeds) for row in ranked(sample(problem, seed), None, venue).ranking[1:]]
    width = np.median([np.log(row.ratio_high / row.ratio_low) for row in rows])
    return f"{width:.1%}", f"{np.mean([not row.tied for row in rows]):.0%}"


def timing(name, *words):
    """Run a default comparison in a fresh process."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-m", "downslope", "compare", *map(str, words), "--out", out]
        subprocess.run(command, capture_output=True, check=True)
        seconds = time.perf_counter() - start
        return name, json.loads(Path(out, "results.json").read_text())["method"]["runs"], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["errors", "widths", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="*", default=TABLES)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--journal", help="a file that keeps finished runs, so that more seeds can be added later")
    options = parser.parse_args()
    tasks = {task["file"]: task for task in json.loads((options.folder / "tasks.json").read_text("utf-8"))}
    chosen = [(options.folder / name, tasks[name]["target"], tasks[name]["drop"]) for name in options.tables]
    venue = Venue(options.jobs, journal=options.journal)
    if options.what == "errors":
        print_table(
            ["Table", "Rows", "Twins separated", "Offset twins separated", "Handicapped ranked out"],
            ((task[0].name, *errors(prepare(*task), options.seeds or 10, venue)) for task in chosen),
        )
    elif options.what == "widths":
        print_table(
            ["Table", "Median width of a gap's interval", "Called behind"],
            ((task[0].name, *widths(prepare(*task), options.seeds or 1, venue)) for task in chosen),
        )
    else:
        commands = [("The demo", "demo")] + [
            (path.name, path, "--target", target, *(f"--drop={column}" for column in drop))
            for path, target, drop in chosen
        ]
        print_table(["Comparison", "Runs", "Seconds"], (timing(*command) for command in commands))


if __name__ == "__main__":
    main()
