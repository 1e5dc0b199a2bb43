"""What the held-out rows tell: ranges, and the columns that matter."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from downslope.estimators import MLPClassifier, MLPRegressor


def noisy_in_places(rows, seed):
    """The noise depends on a column that the mean does not."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 5))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] + np.where(X[:, 2] > 0, 1, 0.2) * rng.normal(size=rows)


def interval_score(low, high, y, coverage):
    return np.mean(high - low + 2 / (1 - coverage) * (np.maximum(low - y, 0) + np.maximum(y - high, 0)))


def test_intervals_cover_new_rows_and_are_narrow_where_the_noise_is_small():
    model, (X, y) = MLPRegressor(random_state=0).fit(*noisy_in_places(1500, 0)), noisy_in_places(5000, 1)
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X, coverage)
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(
            coverage, abs=0.1 * np.sqrt(coverage * (1 - coverage))
        )
    width, predictions = high - low, model.predict(X)
    assert width[X[:, 2] > 0].mean() > 2.5 * width[X[:, 2] < 0].mean()
    best = np.quantile(np.abs(y - predictions), 0.9)
    assert interval_score(low, high, y, 0.9) < 0.85 * interval_score(predictions - best, predictions + best, y, 0.9)


def test_intervals_come_from_the_users_validation_rows_and_are_shaped_as_predictions():
    (X, y), (X_val, y_val), (X_new, y_new) = (noisy_in_places(1000, seed) for seed in range(3))
    y, y_val, y_new = (np.column_stack([values, -1000 * values]) for values in (y, y_val, y_new))
    model = MLPRegressor(n_networks=1, random_state=0).fit(X, y, X_val=X_val, y_val=y_val)
    low, high = model.predict_interval(X_new, 0.8)
    np.testing.assert_allclose(np.mean((low <= y_new) & (y_new <= high), axis=0), 0.8, atol=0.05)
    assert model.predict_interval(X_new[:1])[0].shape == (1, 2)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan])
def test_an_impossible_coverage_is_refused(blobs, coverage):
    with pytest.raises(ValueError, match="coverage"):
        MLPRegressor(n_networks=1, max_iter=1).fit(*blobs).predict_interval(blobs[0], coverage)


def test_a_model_that_held_nothing_out_says_so(blobs):
    model = MLPRegressor(early_stopping=False, max_iter=1).fit(*blobs)
    assert not hasattr(model, "feature_importances_")
    with pytest.raises(ValueError, match="early_stopping=True"):
        model.predict_interval(blobs[0])


@pytest.mark.filterwarnings("ignore:Left out as constant")
def test_importances_are_each_columns_share_of_the_variance_in_the_users_order(houses):
    X, y = houses(1200)
    X.insert(1, "constant", 7)
    X.insert(0, "noise", np.random.default_rng(1).normal(size=len(X)))
    day, no_floors = (X["sold"] - X["sold"].min()).dt.days, X["floors"].isna()
    effects = [2000 * X["area"], 90_000 * (X["town"] == "Bath"), 40_000 * X["garden"], 50 * day, 60_000 * no_floors]
    variances = np.insert(np.var(effects, axis=1), [0, 1], 0)
    importances = MLPRegressor(random_state=0).fit(X, y).feature_importances_
    np.testing.assert_allclose(importances, variances / variances.sum(), atol=0.02)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_columns_that_matter_are_found_among_very_many(form):
    X = (np.random.default_rng(0).random((1000, 400)) < 0.1).astype(float)
    model = MLPClassifier(random_state=0).fit(form(X), X[:, [7, 250, 399]].any(axis=1))
    assert model.feature_importances_[[7, 250, 399]].sum() > 0.8


def test_groups_are_not_scored_on_their_own_targets():
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 6)
    X = pd.DataFrame({"dose": random.normal(size=600), "patient": pd.Categorical(patient)})
    y = X["dose"] + random.normal(size=100)[patient]
    model = MLPRegressor(n_networks=3, max_iter=15, random_state=0).fit(X, y, groups=patient)
    assert model.held_out_scores_["rmse"] > 0.8  # nothing can foretell a new patient's own part, which is 1
