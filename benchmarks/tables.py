"""Reading and encoding a large table, beside pandas and scikit-learn, and how prediction scales.

Run as `python -m benchmarks.tables [--rows N]`. Each measurement has a fresh process, for its peak memory.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.timing import print_table
from downslope.tables import Schema, read_table
from downslope.tables.encoding.encoder import Encoder

DIALECTS = {"Commas": {}, "Semicolons, decimal commas": {"sep": ";", "decimal": ","}}


def write_table(path: Path, rows: int, dialect: dict) -> None:
    """Write 30 columns: 16 of decimals (4 with gaps), 8 of whole numbers and 6 of labels."""
    rng = np.random.default_rng(0)
    columns = {f"decimal{i}": (rng.normal(size=rows) * 10 ** (i % 4)).round(4) for i in range(16)}
    for i in range(4):
        columns[f"decimal{i}"][rng.random(rows) < 0.05] = np.nan
    columns |= {f"whole{i}": rng.integers(10 ** (1 + i % 4), size=rows) for i in range(8)}
    for i, levels in enumerate([2, 3, 5, 8, 12, 20]):
        columns[f"label{i}"] = pd.Categorical.from_codes(
            rng.integers(levels, size=rows), [f"level {chr(97 + level)}" for level in range(levels)]
        )
    pd.DataFrame(columns).to_csv(path, index=False, **dialect)


def peer(path: Path, dialect: dict) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.read_csv(path, **dialect)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    labels = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
    selector = make_column_selector(dtype_include="number")
    return frame, make_column_transformer((numbers, selector), remainder=labels).fit_transform(frame)


def ours(path: Path, dialect: dict) -> tuple[pd.DataFrame, np.ndarray]:
    frame = read_table(path)
    return frame, Encoder().fit_transform(Schema.learn(frame).apply(frame), workers=cpu_count())  # as `fit` does


def measure(job: Callable, path: Path, dialect: dict) -> tuple[float, float]:
    """Return the seconds, and the process's peak memory over the size of the results."""
    start = time.perf_counter()
    frame, matrix = job(path, dialect)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, peak / (frame.memory_usage(deep=True).sum() + matrix.nbytes)


def in_fresh_process(function: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def reading(folder: Path, rows: int):
    path = folder / "table.csv"
    for name, dialect in DIALECTS.items():
        in_fresh_process(write_table, path, rows, dialect)
        theirs, mine = (in_fresh_process(measure, job, path, dialect) for job in (peer, ours))
        yield name, theirs[0], mine[0], mine[0] / theirs[0], mine[1]


def command(*words: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "downslope", *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - start


def predicting(folder: Path, rows: int):
    path, model = folder / "table.csv", folder / "model.npz"
    write_table(path, 2000, {})
    command("train", path, "--target", "label1", "--out", model)
    command("predict", model, path, "--out", folder / "predictions.csv")  # compiles, if nothing is cached
    for size in (1, rows // 10, rows):
        write_table(path, size, {})
        yield f"{size:,}", command("predict", model, path, "--out", folder / "predictions.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        header = [
            "File",
            "Peer, s",
            "Downslope, s",
            "Ours over the peer's",
            "Peak memory over frame and matrix",
        ]
        print_table(header, reading(Path(folder), rows))
        print_table(["Rows", "`downslope predict`, s"], predicting(Path(folder), rows))


if __name__ == "__main__":
    main()
