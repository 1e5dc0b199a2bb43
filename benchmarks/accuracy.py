"""The estimators' test error at their defaults beside their peers', what each ingredient adds, and what size costs.

    python -m benchmarks.accuracy peers FOLDER [--splits N] [--peers CatBoost MLP boosting RealMLP]
    python -m benchmarks.accuracy ablation FOLDER [--splits N]
    python -m benchmarks.accuracy predict FOLDER
    python -m benchmarks.accuracy intervals FOLDER
    python -m benchmarks.accuracy scale [--rows 1000000]

FOLDER holds the tables, and a tasks.json that gives each one's file, target, task and columns to drop. The error is
log loss or RMSE. By default a small table is split three times, and a large one once. RealMLP needs pytabkit, and
takes about a minute for each large table.
"""

import argparse
import json
import resource
import time
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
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
from downslope.estimators import MLPClassifier, MLPRegressor
from downslope.estimators.ensemble import recipes
from downslope.estimators.ensemble.blending import blend
from downslope.tables import Schema, TableWarning, prepare
from downslope.tables.task.trend import Trend

# Every model gets these nearly right, so a ratio of log losses on them is large and says little.
SEPARABLE = {"penguins_raw.csv"}


class Task(NamedTuple):
    name: str
    X: pd.DataFrame
    y: np.ndarray
    classes: bool


def tasks(folder: Path, most_rows: int) -> Iterator[Task]:
    for entry in json.loads((folder / "tasks.json").read_text(encoding="utf-8")):
        if entry["file"] not in SEPARABLE:
            classes = entry["task"] != "regression"
            kind = "classification" if classes else "regression"
            problem = prepare(folder / entry["file"], entry["target"], entry["drop"], kind)
            distinct = np.flatnonzero(~pd.concat([problem.X, problem.y], axis=1).duplicated())
            rows = pd.Series(distinct).sample(min(len(distinct), most_rows), random_state=0)
            X = problem.X.iloc[rows]
            X = Schema.learn(X).apply(X).rename(columns=str)
            yield Task(Path(entry["file"]).stem, X, problem.y.to_numpy()[rows], classes)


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


def catboost(task: Task):
    import catboost

    kind = catboost.CatBoostClassifier if task.classes else catboost.CatBoostRegressor
    return kind(cat_features=list(task.X.select_dtypes("category")), verbose=0, allow_writing_files=False)


def realmlp(task: Task):
    import pytabkit

    if task.classes:
        return pytabkit.RealMLP_TD_Classifier(use_ls=False, val_metric_name="cross_entropy", random_state=0)
    return pytabkit.RealMLP_TD_Regressor(random_state=0)


PEERS = {"CatBoost": catboost, "MLP": scikit_learn_mlp, "boosting": boosting, "RealMLP": realmlp}


def for_peer(task: Task, peer: str) -> Task:
    """Give dates as numbers. CatBoost takes no gaps among labels, and RealMLP none among numbers."""
    X = task.X.copy()
    for name in X.select_dtypes("datetime"):
        X[name] = (X[name] - X[name].min()).dt.total_seconds()
    for name in X.select_dtypes("category") if peer == "CatBoost" else ():
        X[name] = X[name].astype(object).fillna("NA").astype("category")
    return task._replace(X=X.fillna(X.median(numeric_only=True)) if peer == "RealMLP" else X)


def measure(make, task: Task, splits: int | None) -> tuple[float, float]:
    """Return the geometric mean over splits of the test error, and of the seconds to fit."""
    results = []
    for seed in range(splits or (3 if len(task.y) < 1500 else 2 if len(task.y) < 2500 else 1)):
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


def peer_rows(every: list[Task], splits: int | None, peers: list[str]) -> Iterator[list]:
    ratios = []
    for task in every:
        ours(task, max_iter=1).fit(task.X, task.y)  # loads compiled code
        error, seconds = measure(ours, task, splits)
        theirs = [measure(PEERS[peer], for_peer(task, peer), splits) for peer in peers]
        ratios.append([error / e for e, _ in theirs] + [s / seconds for _, s in theirs])
        yield [task.name, f"{len(task.y) * 3 // 4:,}", error, seconds, *ratios[-1]]
    yield ["Geometric mean", "", "", "", *gmean(ratios)]
    yield ["Worst", "", "", "", *np.max(ratios, axis=0)[: len(peers)], *np.min(ratios, axis=0)[len(peers) :]]


def ablations() -> dict:
    """Return each variant's arguments, and a context that takes out what no argument does."""

    def replaced(name, value):
        return patch(f"downslope.estimators.ensemble.{name}", value)

    def silent_linear(logits, *others):
        return np.insert(blend(np.delete(logits, 1, axis=0), *others), 1, 0)

    plain = {"solver": "adam", "preprocessing": "scale", "learning_rate": "constant", "dropout": 0.0}
    return {
        "the defaults": ({}, nullcontext()),
        "no trees": ({"trees": False}, nullcontext()),
        "no linear network": ({}, replaced("training.blend", silent_linear)),
        "no trend": ({}, patch.object(Trend, "learn", lambda *_: Trend())),
        "no bins": ({"preprocessing": "scale"}, nullcontext()),
        "no relevance": ({}, replaced("training.relevance", lambda scout, X, *_: np.ones(X.shape[1]))),
        "AdamW for Muon": ({}, replaced("recipes.MUON", recipes.ADAMW.replace(weight_decay=0.5))),
        "one plain Adam network on scaled inputs": ({"n_networks": 1, **plain}, nullcontext()),
    }


def ablation_rows(every: list[Task], splits: int | None) -> Iterator[list]:
    usual = None
    for name, (arguments, context) in ablations().items():
        with context:
            errors = np.array([measure(lambda t, a=arguments: ours(t, **a), task, splits)[0] for task in every])
        usual = errors if usual is None else usual
        ratios = errors / usual
        yield [name, f"{gmean(ratios):.3f}", *(f"{ratios[i]:.2f} ({every[i].name})" for i in ratios.argsort()[[-1, 0]])]


def predict_rows(every: list[Task]) -> Iterator[list]:
    ratios = []
    for task in every:
        peer_task = for_peer(task, "CatBoost")
        models = {"ours": (ours(task), task), "peer": (catboost(peer_task), peer_task)}
        for model, own in models.values():
            model.fit(own.X, own.y)
        cells = []
        for count in (100_000, 1):
            rows = np.random.default_rng(0).integers(len(task.y), size=count)
            times = race({name: partial(model.predict, own.X.iloc[rows]) for name, (model, own) in models.items()}, 2)
            cells += [1000 * times["ours"], times["ours"] / times["peer"]]
        ratios.append(cells[1::2])
        yield [task.name, *cells]
    many, one = gmean(ratios)
    yield ["Geometric mean", "", many, "", one]


def interval_rows(every: list[Task], coverage: float = 0.9) -> Iterator[list]:
    """The interval score is the width, plus a penalty for each miss. The constant width is chosen on the test rows."""

    def score(low, high, y):
        return np.mean(high - low + 2 / (1 - coverage) * abs(y - np.clip(y, low, high)))

    for task in every:
        if not task.classes:
            X, X_test, y, y_test = train_test_split(task.X, task.y, test_size=0.25, random_state=0)
            model = ours(task).fit(X, y)
            (low, high), middle = model.predict_interval(X_test, coverage), model.predict(X_test)
            half = np.quantile(abs(y_test - middle), coverage)
            covered = np.mean((low <= y_test) & (y_test <= high))
            yield [task.name, f"{covered:.0%}", score(low, high, y_test) / score(middle - half, middle + half, y_test)]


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
    for name in ("peers", "ablation", "predict", "intervals"):
        command = commands.add_parser(name)
        command.add_argument("folder", type=Path)
        command.add_argument("--rows", type=int, default=6000, help="the most to take of each table")
        command.add_argument("--splits", type=int)
    commands.choices["peers"].add_argument("--peers", nargs="+", choices=PEERS, default=["CatBoost"])
    commands.add_parser("scale").add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.simplefilter("ignore", TableWarning)
    every = list(tasks(options.folder, options.rows)) if "folder" in options else []
    if options.command == "peers":
        header = ["Table", "Rows", "Error", "Fit, s", *(f"Error / {p}'s" for p in options.peers)]
        header += [f"{p}'s time / ours" for p in options.peers]
        print_table(header, peer_rows(every, options.splits, options.peers))
    elif options.command == "ablation":
        print_table(["Variant", "Error / the defaults'", "Worst", "Best"], ablation_rows(every, options.splits))
    elif options.command == "predict":
        print_table(["Table", "100,000 rows, ms", "/ CatBoost's", "1 row, ms", "/ CatBoost's"], predict_rows(every))
    elif options.command == "intervals":
        print_table(["Table", "Covered", "Interval score / a constant width's"], interval_rows(every))
    else:
        predicting = [f"Predict {rows}, ms (over scikit-learn's MLP)" for rows in ("1 row", "10,000")]
        print_table(["Rows", "Fit, s", "Peak memory, GiB", "RMSE", *predicting], scale_rows(options.rows))


if __name__ == "__main__":
    main()
