"""The estimators' test error at their defaults beside their peers', what each ingredient adds, and what size costs.

    python -m benchmarks.accuracy peers FOLDER [--splits 3] [--realmlp]
    python -m benchmarks.accuracy ablation FOLDER [--splits 1]
    python -m benchmarks.accuracy scale [--rows 1000000]

FOLDER holds the tables, and a tasks.json that gives each one's file, target and columns to drop. The error is log
loss or RMSE. `--realmlp` needs pytabkit, and takes about a minute for each large table and split.
"""

import argparse
import json
import resource
import time
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import datasets, ensemble, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.timing import print_table, race
from downslope.estimators import MLPClassifier, MLPRegressor, recipes
from downslope.tables import Schema, prepare

MOST_ROWS = 12_000
# Every model gets these nearly right, so a ratio of log losses on them is large and says little.
SEPARABLE = {"penguins_raw.csv"}


class Task(NamedTuple):
    name: str
    X: pd.DataFrame
    y: np.ndarray
    classes: bool


def tasks(folder: Path) -> Iterator[Task]:
    for entry in json.loads((folder / "tasks.json").read_text(encoding="utf-8")):
        if entry["file"] not in SEPARABLE:
            problem = prepare(folder / entry["file"], entry["target"], entry["drop"])
            distinct = np.flatnonzero(~pd.concat([problem.X, problem.y], axis=1).duplicated())
            rows = pd.Series(distinct).sample(min(len(distinct), MOST_ROWS), random_state=0)
            yield Task(entry["file"], problem.X.iloc[rows], problem.y.to_numpy()[rows], problem.task != "regression")
    for name, (X, y), classes in [
        ("breast cancer", datasets.load_breast_cancer(return_X_y=True), True),
        ("digits", datasets.load_digits(return_X_y=True), True),
        ("diabetes", datasets.load_diabetes(return_X_y=True), False),
        ("Friedman 1", datasets.make_friedman1(2000, noise=1, random_state=0), False),
    ]:
        yield Task(name, pd.DataFrame(X), y, classes)


def ours(task: Task, **arguments):
    return (MLPClassifier if task.classes else MLPRegressor)(random_state=0, **arguments)


def preprocessed(model):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    labels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    selector = make_column_selector(dtype_include="number")
    return make_pipeline(make_column_transformer((numbers, selector), remainder=labels), model)


def scikit_learn_mlp(task: Task):
    if task.classes:
        return preprocessed(neural_network.MLPClassifier(early_stopping=True, random_state=0))
    regressor = neural_network.MLPRegressor(early_stopping=True, random_state=0)
    return preprocessed(TransformedTargetRegressor(regressor, transformer=StandardScaler()))


def boosting(task: Task):
    kind = ensemble.HistGradientBoostingClassifier if task.classes else ensemble.HistGradientBoostingRegressor
    return preprocessed(kind(early_stopping=True, random_state=0))


def realmlp(task: Task):
    import pytabkit

    if task.classes:
        return pytabkit.RealMLP_TD_Classifier(use_ls=False, val_metric_name="cross_entropy", random_state=0)
    return pytabkit.RealMLP_TD_Regressor(random_state=0)


def for_peers(task: Task, filled: bool) -> Task:
    """Give the peers the same typed columns, with dates as numbers. RealMLP takes no gaps among numbers."""
    X = Schema.learn(task.X).apply(task.X).rename(columns=str)
    for name in X.select_dtypes("datetime"):
        X[name] = (X[name] - X[name].min()).dt.total_seconds()
    return task._replace(X=X.fillna(X.median(numeric_only=True)) if filled else X)


def measure(make, task: Task, splits: int) -> tuple[float, float]:
    """Return the geometric mean over splits of the test error, and of the seconds to fit."""
    results = []
    for seed in range(splits):
        X, X_test, y, y_test = train_test_split(
            task.X, task.y, test_size=0.25, random_state=seed, stratify=task.y if task.classes else None
        )
        start, model = time.perf_counter(), make(task)
        model.fit(X, y)
        seconds = time.perf_counter() - start
        if task.classes:
            results.append((log_loss(y_test, model.predict_proba(X_test)), seconds))
        else:
            results.append((root_mean_squared_error(y_test, model.predict(X_test)), seconds))
    return tuple(gmean(results))


def peer_rows(folder: Path, splits: int, peers: dict) -> Iterator[list]:
    ratios = []
    for task in tasks(folder):
        error, seconds = measure(ours, task, splits)
        theirs = [measure(make, for_peers(task, make is realmlp), splits) for make in peers.values()]
        ratios.append([error / e for e, _ in theirs] + [s / seconds for _, s in theirs])
        yield [task.name, f"{len(task.y) * 3 // 4:,}", error, seconds, *ratios[-1]]
    yield ["Geometric mean", "", "", "", *gmean(ratios)]
    yield ["Worst", "", "", "", *np.max(ratios, axis=0)[: len(peers)], *np.min(ratios, axis=0)[len(peers) :]]


def main_recipe_only(*arguments) -> dict:
    return {"main": recipes.recipes_for(*arguments)["main"]}


def ablations() -> dict:
    """Return each variant's arguments, and a context that takes out what no argument does."""

    def replaced(name, value):
        return patch(f"downslope.estimators.{name}", value)

    plain = {"solver": "adam", "preprocessing": "scale", "learning_rate": "constant", "dropout": 0.0}
    return {
        "the defaults": ({}, nullcontext()),
        "no bins": ({"preprocessing": "scale"}, nullcontext()),
        "no relevance": ({}, replaced("ensemble.relevance", lambda scout, X, *_: np.ones(X.shape[1]))),
        "AdamW for Muon": ({}, replaced("recipes.MUON", recipes.ADAMW.replace(weight_decay=0.5))),
        "main recipe only": ({}, replaced("parameters.recipes_for", main_recipe_only)),
        "main recipe only, uncalibrated": ({}, replaced("ensemble.blend", lambda *_: np.array([1.0, 0, 0]))),
        "one fold": ({}, replaced("parameters.folds_for", lambda *_: 1)),
        "one plain Adam network on scaled inputs": ({"n_networks": 1, **plain}, nullcontext()),
    }


def ablation_rows(folder: Path, splits: int) -> Iterator[list]:
    every, usual = list(tasks(folder)), None
    for name, (arguments, context) in ablations().items():
        with context:
            errors = np.array([measure(lambda t, a=arguments: ours(t, **a), task, splits)[0] for task in every])
        usual = errors if usual is None else usual
        ratios = errors / usual
        yield [name, f"{gmean(ratios):.3f}", *(f"{ratios[i]:.2f} ({every[i].name})" for i in ratios.argsort()[[-1, 0]])]


def scale_rows(most: int) -> Iterator[list]:
    X, y = datasets.make_friedman1(most + 10_000, 30, noise=1, random_state=0)
    peer = neural_network.MLPRegressor(max_iter=1).fit(X[:200], y[:200])
    MLPRegressor().fit(X[:100], y[:100])
    for rows in (most // 100, most // 10, most):
        start = time.perf_counter()
        model = MLPRegressor(random_state=0).fit(X[:rows], y[:rows])
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        slower = []
        for test in (X[most : most + 1], X[most:]):
            times = race({name: lambda m=m, t=test: m.predict(t) for name, m in (("ours", model), ("peer", peer))}, 2)
            slower.append(f"{times['ours'] * 1000:.3g} ({times['ours'] / times['peer']:.0f}x)")
        yield [f"{rows:,}", seconds, peak, root_mean_squared_error(y[most:], model.predict(X[most:])), *slower]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, splits in (("peers", 3), ("ablation", 1)):
        command = commands.add_parser(name)
        command.add_argument("folder", type=Path)
        command.add_argument("--splits", type=int, default=splits)
    commands.choices["peers"].add_argument("--realmlp", action="store_true")
    commands.add_parser("scale").add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    if options.command == "peers":
        peers = {"MLP": scikit_learn_mlp, "boosting": boosting} | ({"RealMLP": realmlp} if options.realmlp else {})
        header = ["Table", "Rows", "Error", "Fit, s", *(f"Error / {p}'s" for p in peers)]
        print_table([*header, *(f"{p}'s time / ours" for p in peers)], peer_rows(options.folder, options.splits, peers))
    elif options.command == "ablation":
        header = ["Variant", "Error / the defaults'", "Worst", "Best"]
        print_table(header, ablation_rows(options.folder, options.splits))
    else:
        predicting = [f"Predict {rows}, ms (over scikit-learn's MLP)" for rows in ("1 row", "10,000")]
        print_table(["Rows", "Fit, s", "Peak memory, GiB", "RMSE", *predicting], scale_rows(options.rows))


if __name__ == "__main__":
    main()
