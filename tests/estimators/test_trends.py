"""Past the training range, predictions follow a steady trend and nothing else."""

import numpy as np
import pandas as pd
import pytest

from downslope.estimators import MLPRegressor


def forecast(series, days, noise=5.0, columns=lambda day: {}, **arguments):
    """Return the error that one day in twenty passes, in the year after `days` of training."""
    rng, day = np.random.default_rng(0), np.arange(days + 365)
    X = pd.DataFrame({"date": pd.Timestamp("2021-03-01") + pd.to_timedelta(day, "D"), **columns(day)})
    y = series(day) + rng.normal(0, noise, len(day))
    model = MLPRegressor(random_state=0, **arguments).fit(X[:days], y[:days])
    return np.quantile(np.abs(model.predict(X[days:]) - series(day)[days:]), 0.95)


@pytest.mark.parametrize("loss", ["auto", "poisson"])
@pytest.mark.parametrize("days", [120, 365, 900])
def test_a_forecast_stays_on_a_straight_line(days, loss):
    assert forecast(lambda day: 100 + day, days, loss=loss) < 0.06 * 365


def test_seasons_and_weekdays_ride_on_the_trend():
    assert forecast(lambda day: 200 + 0.5 * day + 80 * np.sin(day * 2 * np.pi / 365) + 40 * (day % 7 == 0), 800) < 25


def test_columns_that_repeat_the_date_neither_hide_its_trend_nor_double_it():
    assert forecast(lambda day: -2.0 * day, 730, columns=lambda day: {"t": 3 * day, "year": day // 365}) < 15


@pytest.mark.parametrize(
    "series",
    [lambda day: 100.0 * (day > 400), lambda day: 100 * np.sin(day * 2 * np.pi / 365)],
    ids=["a step", "seasons alone"],
)
def test_what_is_not_steady_is_not_carried_on(series):
    assert forecast(series, 1100, noise=2) < 25


def test_a_number_is_followed_until_it_is_wild():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (500, 3))
    y = np.column_stack([3 * X[:, 0] - 2 * X[:, 1], 10 * np.tanh(X[:, 2] / 3)]) + rng.normal(0, 0.2, (500, 2))
    model = MLPRegressor(random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict([[25, -8, 25], [-5, 20, 5]]), [[91, 10], [-55, 9.3]], atol=1.5)
    np.testing.assert_allclose(model.predict([[1e6, 5, 5], [5, -1e300, 5]])[:, 0], [20, 15], atol=1.5)


@pytest.mark.parametrize(("swing", "widens"), [(0, False), (15, True)])
def test_ranges_widen_past_the_training_range_if_the_target_has_wandered(swing, widens):
    t = np.arange(600.0)[:, None]
    y = t[:, 0] - 100 + swing * np.sin(t[:, 0] / 17) + np.random.default_rng(0).normal(0, 3, 600)
    low, high = MLPRegressor(random_state=0).fit(t[:400], y[:400]).predict_interval(t)
    assert np.mean(((low <= y) & (y <= high))[400:]) > 0.8
    assert ((high - low)[400:].mean() > 1.5 * (high - low)[:400].mean()) == widens
