"""Counts, prices and claims are predicted as their means, and never below zero."""

import numpy as np
import pytest
from sklearn.linear_model import PoissonRegressor

from downslope.estimators import MLPRegressor


def amounts(kind, rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    mean = np.exp(X[:, 0] + 0.5 * X[:, 1])
    draws = {
        "counts": rng.poisson(mean),
        "prices": mean * rng.lognormal(-0.08, 0.4, rows),
        "claims": rng.poisson(mean / 5) * rng.exponential(5, rows),
    }
    return X, draws[kind], mean


@pytest.mark.parametrize("kind", ["counts", "prices", "claims"])
def test_amounts_get_positive_means(kind):
    (X, y, _), (X_new, _, mean) = amounts(kind, 1500, 0), amounts(kind, 3000, 1)
    predictions = MLPRegressor(random_state=0).fit(X, y).predict(X_new)
    assert predictions.min() > 0 and predictions.mean() == pytest.approx(mean.mean(), rel=0.12)
    assert np.median(np.abs(np.log(predictions / mean))) < 0.3


def test_a_sum_of_effects_keeps_squared_error():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(600, 5))
    model = MLPRegressor(random_state=0).fit(X, 1 + X @ [5, 4, 3, 2, 1] + rng.uniform(0, 0.3, 600))
    assert model.loss_function_ == "squared_error"


def test_only_the_user_or_a_negative_target_lifts_the_floor():
    X = np.linspace(0, 10, 200)[:, None]
    y, beyond = 11 - X[:, 0], [[15]]
    model = MLPRegressor(loss="squared_error", max_iter=3, random_state=0).fit(X, y)
    assert model.predict(beyond) == 0 and model.predict_interval(beyond)[0] == 0
    assert MLPRegressor(allow_negative=True, max_iter=3).fit(X, y).predict(beyond) == pytest.approx(-4, abs=0.1)
    assert model.partial_fit(X, y - 1.01).predict(beyond) < 0


def test_the_poisson_loss_reaches_scikit_learns_optimum():
    X, y, _ = amounts("counts", 300, 0)
    plain = {"n_networks": 1, "preprocessing": "none", "early_stopping": False, "dropout": 0.0}
    ours = MLPRegressor((), solver="lbfgs", loss="poisson", alpha=30, tol=1e-9, **plain).fit(X, y)
    theirs = PoissonRegressor(alpha=30 / len(y), tol=1e-9).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=5e-3)


def test_the_poisson_loss_refuses_a_negative_target(blobs):
    with pytest.raises(ValueError, match="holds -1, and the Poisson loss"):
        MLPRegressor(loss="poisson").fit(blobs[0], blobs[1] - 1)


@pytest.mark.parametrize("wild", [1e4, -1e4, 1e300])
def test_one_wild_input_does_not_give_a_wild_amount(wild):
    X, y, _ = amounts("prices", 400, 0)
    predictions = MLPRegressor(loss="poisson", random_state=0).fit(X, y).predict(wild * np.eye(4))
    assert (predictions > 0).all() and (predictions < 1.5 * y.max()).all()
