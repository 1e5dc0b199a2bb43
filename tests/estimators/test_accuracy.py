"""Accurate and calibrated at the defaults, and sensible on awkward tables."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_diabetes, load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from downslope.estimators import MLPClassifier, MLPRegressor
from downslope.estimators.ensemble.blending import blend
from downslope.estimators.ensemble.rows import Rows
from downslope.tables.encoding.typed import Typed


def held_out_error(model, X, y):
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    with threadpool_limits(1):  # the peers' threads spin on a busy machine
        model.fit(X, y)
    if hasattr(model, "predict_proba"):
        return log_loss(y_test, model.predict_proba(X_test))
    return root_mean_squared_error(y_test, model.predict(X_test))


@pytest.mark.parametrize(
    ("data", "ours", "peer", "most"),
    [
        (make_friedman1(1200, 25, noise=1, random_state=0), MLPRegressor, HistGradientBoostingRegressor(), 0.95),
        (load_diabetes(return_X_y=True), MLPRegressor, Ridge(alpha=0.01), 1.06),
        (load_digits(return_X_y=True), MLPClassifier, LogisticRegression(C=0.01, max_iter=1000), 0.75),
    ],
    ids=["useless columns", "small and noisy", "ten classes"],
)
def test_the_defaults_hold_their_own(data, ours, peer, most):
    assert held_out_error(ours(random_state=0), *data) < most * held_out_error(peer, *data)


def test_trees_find_sharp_thresholds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 8))
    y = 3 * (X[:, 0] > 0.3) * (X[:, 1] < 0.8) + 2 * (np.abs(X[:, 2]) > 1) * (X[:, 3] > 0) + rng.normal(0, 0.1, 1500)
    blend, networks = (held_out_error(MLPRegressor(trees=trees, random_state=0), X, y) for trees in (True, False))
    assert blend < 0.85 * networks


@pytest.mark.parametrize(
    ("kind", "outputs", "arguments"),
    [
        (MLPRegressor, lambda y: y, {}),
        (
            MLPClassifier,
            lambda y: np.digitize(y, [3e5, 4e5]),
            {"hidden_layer_sizes": (70, 5, 33), "activation": "tanh"},
        ),
        (MLPClassifier, lambda y: y > 3e5, {"hidden_layer_sizes": (), "n_networks": 3}),
    ],
)
def test_looking_up_the_first_layers_gives_what_encoding_the_rows_does(houses, kind, outputs, arguments):
    (X, y), (new, _) = houses(400), houses(4500, seed=1)
    X["street"] = [f"{chr(97 + i % 26)}{chr(97 + i % 3)} road" for i in range(len(X))]
    new["street"] = [f"{chr(97 + i % 26)}{chr(97 + i % 5)} road" for i in range(len(new))]
    new.loc[:3, "area"] = [np.nan, 1e30, -5, X["area"].max()]
    estimator = kind(max_iter=3, random_state=0, **arguments).fit(X, outputs(y))
    model, table = estimator.model_, Typed.of(estimator.schema_.apply(new))
    for _ in range(2):
        expected = model.predictions_of(model.voting_folds(), model.encoder.transform(table))
        np.testing.assert_allclose(model.predictions(table, 2), expected, atol=2e-5, rtol=2e-5)
        for member in model.members:
            member.network.weights[0][:5] += 0.1


def test_probabilities_are_close_to_the_true_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 6))
    truth = expit(X[:, 0] * X[:, 1] + X[:, 2] - 1)
    model = MLPClassifier(random_state=0).fit(X[:2000], rng.random(2000) < truth[:2000])
    assert np.abs(model.predict_proba(X[2000:])[:, 1] - truth[2000:]).mean() < 0.06


def test_the_blend_drops_noise_and_cools_overconfidence():
    rng = np.random.default_rng(0)
    honest, noise = 2 * rng.normal(size=(2, 20_000, 1))
    y = (rng.random(20_000) < expit(honest[:, 0])).astype(int)
    weights = blend(np.array([4 * honest, noise]), Rows(None, y), "cross_entropy")
    np.testing.assert_allclose(weights, [0.25, 0], atol=0.02)


def test_a_frame_is_taken_as_it_is_and_matched_by_name(houses):
    model, (X, y) = MLPRegressor(random_state=0).fit(*houses(500)), houses(300, seed=1)
    predictions = model.predict(X)
    assert root_mean_squared_error(y, predictions) < 0.12 * y.std()
    assert list(model.feature_names_in_) == list(X)
    np.testing.assert_array_equal(model.predict(X[X.columns[::-1]].assign(extra=1)), predictions)
    np.testing.assert_array_equal(model.predict(X.to_numpy()), predictions)
    np.testing.assert_array_equal([model.predict(X[i : i + 1])[0] for i in range(8)], predictions[:8])
    assert model.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="town"):
        model.predict(X.drop(columns="town"))


def test_a_lone_row_of_any_dtypes_is_read_as_it_is_among_others(houses):
    X, y = houses(200)
    X = X.assign(town=X["town"].where(X.index % 5 > 0), code=np.resize(["007", " 1.0", "NA", "a"], 200))
    X["rooms"] = np.where(X.index % 7, X.index % 11, -999)
    model = MLPRegressor(n_networks=1, max_iter=2, random_state=0)
    with pytest.warns(UserWarning, match="stands in"):
        model.fit(X, y)
    retyped = X.astype({"area": "float32", "town": "category", "garden": object, "rooms": "int16"})
    zoned = X.assign(sold=X["sold"].dt.tz_localize("Asia/Tokyo"), area=np.inf)
    for frame in (X, retyped, zoned, X.convert_dtypes()):
        alone = [model.predict(frame[i : i + 1])[0] for i in range(8)]
        np.testing.assert_array_equal(alone, model.predict(frame[:8]))


def test_strange_rows_get_sensible_predictions(houses):
    X, y = houses(400)
    X.loc[0, "area"] = 1e300
    model = MLPRegressor(random_state=0).fit(X, y)
    assert model.score(*houses(300, seed=1)) > 0.95
    strange = X[:4].assign(area=[1e30, -1e308, np.nan, 90], town=["Ayr", None, "Oslo", "Oslo"], sold=pd.NaT)
    assert (np.abs(model.predict(strange) - y.mean()) < 2 * np.ptp(y)).all()


def test_a_wild_target_does_not_drown_the_others(houses):
    X, y = houses(400)
    y[7] = 1e12
    with pytest.warns(UserWarning, match="wildly outside"):
        model = MLPRegressor(random_state=0).fit(X, y)
    assert model.score(*houses(300, seed=1)) > 0.9


def test_very_many_levels_are_learned_without_reading_a_rows_own_target():
    rng = np.random.default_rng(0)
    shop, effect = rng.integers(400, size=4000), rng.normal(size=400)
    names = np.array([f"shop-{chr(97 + i // 20)}{chr(97 + i % 20)}" for i in range(400)])
    X = pd.DataFrame({"shop": names[shop], "noise": names[rng.integers(400, size=4000)]})
    assert held_out_error(MLPRegressor(random_state=0), X, effect[shop] + rng.normal(0, 0.3, 4000)) < 0.45


@pytest.mark.parametrize("rows", [1, 2, 5, 19, 20, 30])
def test_tiny_tables(rows):
    X = np.arange(rows, dtype=float)[:, None]
    y = X[:, 0] >= rows / 2
    assert MLPClassifier(random_state=0).fit(X, y).score(X, y) >= 0.9
    errors = MLPRegressor(random_state=0).fit(X, 3 * X[:, 0] + 10).predict(X) - (3 * X[:, 0] + 10)
    assert np.abs(errors).max() < 0.5 * rows


@pytest.mark.parametrize("copies", [1, 6, 600])
def test_a_truth_table_is_learned_however_often_it_is_repeated(copies):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = MLPClassifier(random_state=0).fit(np.tile(X, (copies, 1)), np.tile(y, copies))
    np.testing.assert_array_equal(model.predict(X), y)


def test_a_class_with_one_row_keeps_a_small_probability(blobs):
    X, y = blobs
    y[0] = 9
    probabilities = MLPClassifier(random_state=0).fit(X, y).predict_proba(X)
    assert probabilities.shape == (240, 4) and 0 < probabilities[1:, 3].mean() < 0.03


def test_a_constant_target_or_useless_inputs_give_the_mean(blobs):
    X, y = blobs
    np.testing.assert_array_equal(MLPRegressor().fit(X, np.full(len(X), 1e9)).predict(X), 1e9)
    blank = np.column_stack([np.ones(len(X)), np.full(len(X), np.nan)])
    np.testing.assert_allclose(MLPRegressor(random_state=0).fit(blank, y).predict(blank), y.mean(), atol=0.1)


def test_a_wide_sparse_matrix_is_never_made_dense():
    rng = np.random.default_rng(0)
    rows, columns = 600, 200_000
    y = rng.integers(2, size=rows)
    words = np.column_stack([rng.integers(10, size=rows) + 10 * y, rng.integers(20, columns, (rows, 3))])
    X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(0, words.size + 1, 4)), (rows, columns))
    MLPClassifier(max_iter=1).fit(X[:30], y[:30])  # loads compiled code
    tracemalloc.start()
    accuracy = MLPClassifier(random_state=0).fit(X[:500], y[:500]).score(X[500:], y[500:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy > 0.95 and peak < rows * columns * 4 / 10


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_duplicate_rows_do_not_flatter_the_validation_or_make_the_model_overconfident(form):
    random = np.random.default_rng(0)
    X = random.normal(size=(2300, 8))
    y = X[:, 0] + 1.5 * random.normal(size=len(X)) > 0
    model = MLPClassifier(random_state=0).fit(form(np.tile(X[:300], (2, 1))), np.tile(y[:300], 2))
    fresh = log_loss(y[300:], model.predict_proba(form(X[300:])))
    assert fresh < np.log(2)
    assert model.held_out_scores_["log_loss"] == pytest.approx(fresh, abs=0.08)


def test_a_table_of_a_few_repeated_inputs_is_learned_by_heart():
    random = np.random.default_rng(0)
    cells, truth = random.integers(6, size=(1000, 2)), random.integers(2, size=(6, 6))
    X, y = pd.DataFrame(cells).astype("category"), truth[*cells.T]
    assert MLPClassifier(random_state=0).fit(X, y).score(X, y) == 1
