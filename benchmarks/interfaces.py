"""Times the other things that users call, beside what they would otherwise use: `python -m benchmarks.interfaces`."""

import compileall
import tempfile
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import downslope as ds
from benchmarks.processes import python
from benchmarks.timing import print_table, race
from downslope.tables.wording import counted


def pasted_adam(grad, x, steps, lr=1e-3):
    """Adam as people write it by hand."""
    m, v = np.zeros_like(x), np.zeros_like(x)
    for t in range(1, steps + 1):
        g = grad(x)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x - lr * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return x


def table(rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(rows, 12)).round(3)).add_prefix("x")
    X["kind"], X["size"] = (random.choice(list(levels), rows) for levels in ("abcdefg", "SML"))
    return X, np.where(X["x0"] * X["x1"] + (X["kind"] == "a") + random.normal(0, 0.3, rows) > 0, "yes", "no")


def pipeline():
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")
    encoder = make_column_transformer(numbers, remainder=OneHotEncoder(handle_unknown="ignore"))
    return make_pipeline(encoder, MLPClassifier(early_stopping=True, random_state=0))


def row(what, peer, ours, theirs, rounds=3):
    ours, theirs = race({"ours": ours, "theirs": theirs}, rounds).values()
    return what, ours * 1e3, peer, f"{theirs / ours:.2g}×"


def minimizing(size, steps):
    def grad(x):
        return x - 3

    x = np.zeros(size)
    what, ours = f"`minimize` by Adam, {size:,} values, {steps:,} steps", lambda: ds.minimize(grad, x, ds.Adam(), steps)
    return row(what, "Adam in NumPy", ours, lambda: pasted_adam(grad, x, steps))


def estimating(rows, folder):
    (X, y), peer = table(rows), "scikit-learn's MLP"
    ours, theirs, one = ds.MLPClassifier(random_state=0), pipeline(), X[:1]
    yield row(f"`fit`, {rows:,} rows", peer, lambda: ours.fit(X, y), lambda: theirs.fit(X, y), rounds=3)
    yield row(f"`predict`, {rows:,} rows", peer, lambda: ours.predict(X), lambda: theirs.predict(X))
    yield row("`predict`, 1 row", peer, lambda: ours.predict(one), lambda: theirs.predict(one))

    csv, model, pickled = folder / "table.csv", folder / "model.npz", folder / "model.joblib"
    X.assign(y=y).to_csv(csv, index=False)
    ours.save(model)
    joblib.dump(theirs, pickled)
    yield row(f"`read_table`, {rows:,} rows", "`pandas.read_csv`", lambda: ds.read_table(csv), lambda: pd.read_csv(csv))
    yield row("`save`", "`joblib.dump`", lambda: ours.save(model), lambda: joblib.dump(theirs, pickled))
    yield row("`load`", "`joblib.load`", lambda: ds.load(model), lambda: joblib.load(pickled))


def ranging(rows):
    """The usual way to a range is a model for each of its ends."""
    X, _ = table(rows)
    y = X["x0"] * X["x1"] + np.random.default_rng(1).normal(0, 0.3, rows)
    X = X.astype({"kind": "category", "size": "category"})
    ours = ds.MLPRegressor(random_state=0).fit(X, y)
    ends = [HistGradientBoostingRegressor(loss="quantile", quantile=end).fit(X, y) for end in (0.05, 0.95)]
    for part in (X, X[:1]):
        what = f"`predict_interval`, {counted(len(part), 'row')}"
        theirs = partial(lambda rows: [end.predict(rows) for end in ends], part)
        yield row(what, "two boosted quantiles", partial(ours.predict_interval, part), theirs)


def plain(rows):
    X, y = table(rows)
    X, peer = X.select_dtypes("number").to_numpy(np.float32), "scikit-learn's MLP"
    same = {"hidden_layer_sizes": (100,), "solver": "adam", "batch_size": 200, "max_iter": 20, "early_stopping": False}
    ours = ds.MLPClassifier(n_networks=1, preprocessing="none", dropout=0, **same)
    theirs = MLPClassifier(n_iter_no_change=20, **same)
    yield row(f"`fit`, one equal network, {rows:,} rows", peer, lambda: ours.fit(X, y), lambda: theirs.fit(X, y))
    for part in (X, X[:1000], X[:100], X[:1]):
        what = f"its `predict`, {counted(len(part), 'row')}"
        yield row(what, peer, partial(ours.predict, part), partial(theirs.predict, part))
    batch = X[:200], y[:200]
    yield row("its `partial_fit`, 200 rows", peer, lambda: ours.partial_fit(*batch), lambda: theirs.partial_fit(*batch))


def commands(folder):
    compileall.compile_dir(Path(ds.__file__).parent, quiet=1)  # as installing does
    csv, model, out = (str(folder / name) for name in ("table.csv", "model.npz", "out.csv"))
    frame = f"import joblib, pandas; frame = pandas.read_csv({csv!r}); "
    predict = f"frame.assign(p=joblib.load({str(folder / 'model.joblib')!r}).predict(frame)).to_csv({out!r})"
    for words, script in ((["inspect", csv], "frame.describe()"), (["predict", model, csv, "--out", out], predict)):
        ours, theirs = (lambda w=words: python("-m", "downslope", *w)), (lambda s=script: python("-c", frame + s))
        yield row(f"`downslope {words[0]}`", "a script", ours, theirs, rounds=2)


def rows(folder):
    yield from (minimizing(size, steps) for size, steps in ((10, 2000), (10_000, 200), (1_000_000, 20)))
    for count in (500, 20_000):
        yield from estimating(count, folder)
        yield from ranging(count)
    yield from plain(20_000)
    yield from commands(folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        print_table(["Call", "Milliseconds", "Peer", "Peer's time over ours"], rows(Path(name)))
