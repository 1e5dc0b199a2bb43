"""How often a comparison's verdict is wrong, and where a default comparison spends its time.

    python -m benchmarks.verdicts errors FOLDER [--seeds 20] [--journal FILE]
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


# The command, with a clock around every call from Python into a kernel.
TIMED_COMMAND = """
import json, time
from downslope.cli import main
from downslope.kernels.runtime import compiling

calls, entry_point = [], compiling.entry_point

def timed(*key):
    def call(*arguments, kernel=entry_point(*key)):
        start, processor = time.perf_counter(), time.thread_time()
        result = kernel(*arguments)
        calls.append((start, time.perf_counter(), time.thread_time() - processor))
        return result
    return call

compiling.entry_point = timed
main(standalone_mode=False)
print(json.dumps([time.process_time(), calls]))
"""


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


def timing(name, *words):
    """Run a default comparison in a fresh process. Return its seconds, and the kernels' shares of them."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-c", TIMED_COMMAND, "compare", *map(str, words), "--out", out]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        seconds = time.perf_counter() - start
        method = json.loads(Path(out, "results.json").read_text())["method"]
    processor, calls = json.loads(printed.splitlines()[-1])
    starts, stops, kernels = np.array(sorted(calls)).T
    covered = np.maximum.accumulate(stops)
    running = (covered - np.maximum(starts, np.r_[0, covered[:-1]])).sum()
    rows = method["development_rows"] + method["test_rows"]
    return name, rows, method["runs"], seconds, f"{running / seconds:.0%}", f"{kernels.sum() / processor:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["errors", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="*", default=TABLES)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--journal", help="a file that keeps finished runs, so that more seeds can be added later")
    options = parser.parse_args()
    tasks = {task["file"]: task for task in json.loads((options.folder / "tasks.json").read_text("utf-8"))}
    chosen = [(options.folder / name, tasks[name]["target"], tasks[name]["drop"]) for name in options.tables]
    if options.what == "errors":
        journal = Journal(options.journal)
        print_table(
            ["Table", "Rows", "Twins separated", "Offset twins separated", "Handicapped ranked out"],
            ((task[0].name, *errors(prepare(*task), options.seeds, journal, options.jobs)) for task in chosen),
        )
    else:
        commands = [("digits (the demo)", "digits")] + [
            (path.name, path, "--target", target, *(f"--drop={column}" for column in drop))
            for path, target, drop in chosen
        ]
        print_table(
            ["Table", "Rows", "Runs", "Seconds", "Time with a kernel running", "Processor time in kernels"],
            (timing(*command) for command in commands),
        )


if __name__ == "__main__":
    main()
