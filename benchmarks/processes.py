"""Times whole processes: imports, the first step, and sharing the machine. `python -m benchmarks.processes`."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import print_table, race

TRAIN = """
import numpy as np, downslope as ds
X = np.random.default_rng(0).standard_normal(({rows}, 54), np.float32)
ds.train(ds.Network([54, 128, 128, 7]), X, X[:, :7].argmax(1), ds.Adam(), {epochs}, threads={threads})
"""
FIRST_STEP = TRAIN.format(rows=128, epochs=1, threads=None)


def python(*arguments, copies=1, **environment):
    """Return the seconds that some copies of a command take, side by side."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    command, env = [sys.executable, *arguments], os.environ | environment
    for process in [subprocess.Popen(command, env=env, stdout=quiet, stderr=quiet) for _ in range(copies)]:
        if process.wait():
            raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - start


def starting():
    commands = {
        "`import numpy`": ["-c", "import numpy"],
        "`import downslope`": ["-c", "import downslope"],
        "`downslope --help`": ["-m", "downslope", "--help"],
        "First training step": ["-c", FIRST_STEP],
    }
    seconds = race({name: lambda arguments=arguments: python(*arguments) for name, arguments in commands.items()})
    with tempfile.TemporaryDirectory() as empty:
        seconds["First training step, with nothing cached"] = python("-c", FIRST_STEP, NUMBA_CACHE_DIR=empty)
    rows = ((name, s, f"{s / seconds['`import numpy`']:.1f}×") for name, s in seconds.items())
    print_table(["From a cold process", "Seconds", "Against importing NumPy"], rows)


def sharing():
    copies, idle = 2 * os.cpu_count(), TRAIN.format(rows=12_800, epochs=1, threads=None)
    start_up = python("-c", idle, copies=copies)
    scripts = [TRAIN.format(rows=12_800, epochs=150, threads=threads) for threads in (None, 1)]
    default, single = (python("-c", script, copies=copies) - start_up for script in scripts)
    print_table(["Processes", "Default threads against `threads=1`"], [(copies, f"{default / single:.2f}× the time")])


if __name__ == "__main__":
    starting()
    sharing()
