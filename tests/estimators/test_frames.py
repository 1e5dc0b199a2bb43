"""`fit` and `predict` take any kind of frame, keep what it declares, and say what they leave out."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from downslope import MLPRegressor
from downslope.tables import TableWarning

pytestmark = pytest.mark.filterwarnings("error::downslope.tables.TableWarning")

rng = np.random.default_rng(0)
N = 300
Z = rng.normal(size=N)


def fit(X, y):
    return MLPRegressor(random_state=0, n_networks=1, n_jobs=1).fit(X, y)


def test_categorical_levels_that_differ_in_case_stay_distinct():
    levels, codes = ["North", "NORTH", "north"], rng.integers(3, size=N)
    model = fit(pd.DataFrame({"kind": pd.Categorical.from_codes(codes, levels), "z": Z}), 5.0 * codes + 0.01 * Z)
    assert model.predict(pd.DataFrame({"kind": levels, "z": 0.0})) == pytest.approx([0, 5, 10], abs=1)


@pytest.mark.parametrize(
    ("name", "values"),
    [("dose", np.arange(N)), ("NO", rng.permutation(5000)[:N]), ("key", 7 * np.arange(N)), ("id", Z.round(3))],
)
def test_a_measurement_whose_values_all_differ_is_used(name, values):
    X, y = pd.DataFrame({name: values, "noise": rng.normal(size=N)}), values / values.std()
    assert fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"customer_id": 10_000 + rng.permutation(5000)[:N]}, "an id: 'customer_id'"),
        ({"name": [f"Guest-{i}" for i in range(N)]}, "never recurs: 'name'"),
        ({"remark": [f"This is remark {i} of many" for i in range(N)]}, "free text: 'remark'"),
        ({"site": "hill"}, "constant: 'site'"),
        ({"depth": np.where(Z > 1, -999, Z)}, "-999 stands in .* 'depth'"),
        ({"shop": np.resize(["North", "North", "north", "South"], N)}, "'north' into 'North'"),
        ({"mass": ["heavy", *Z[1:]]}, "'mass'.*'heavy' in row 0"),
    ],
)
def test_fit_warns_once_of_what_it_leaves_out_or_merges(column, message):
    with pytest.warns(TableWarning, match=message) as caught:
        fit(pd.DataFrame({"z": Z, **column}), Z)
    assert len(caught) == 1 and "--" not in str(caught[0].message)


@pytest.mark.parametrize("trained_on", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_go_by_name_in_every_kind_of_frame(trained_on):
    columns = {"a": Z, "b": rng.normal(size=N), "shop": np.resize(["North", "South"], N).tolist()}
    model = fit(trained_on(columns), 3 * Z - columns["b"])
    expected = model.predict(pd.DataFrame(columns))
    for frame in (pd.DataFrame, pl.DataFrame, pa.table):
        np.testing.assert_array_equal(model.predict(frame(dict(reversed(columns.items())))), expected)


def test_a_row_alone_is_predicted_as_among_many():
    X = pd.DataFrame({"z": np.where(Z > 1, np.nan, Z), "ok": Z > 0, "day": pd.date_range("2024", periods=N, tz="CET")})
    X["shop"] = np.resize([" North", "South", None, "007"], N)
    model = fit(X, Z)
    np.testing.assert_allclose([model.predict(X[i : i + 1])[0] for i in range(12)], model.predict(X[:12]), atol=1e-5)


def test_a_column_that_was_coded_anew_is_pointed_out():
    X = pd.DataFrame({"shop": rng.choice(["north", "south"], N), "z": Z})
    model = fit(X, Z)
    model.predict(X.replace("north", "east"))
    with pytest.warns(TableWarning, match="'shop' has .* none of the levels that training saw"):
        model.predict(X.assign(shop=pd.factorize(X["shop"])[0]))


def test_a_stand_in_among_the_targets_is_pointed_out():
    with pytest.warns(TableWarning, match="y holds -99 again"):
        fit(Z[:, None], np.where(np.arange(N) % 10, Z, -99))


def test_a_missing_duration_is_no_target():
    with pytest.raises(ValueError, match="NaT: 1 rows"):
        fit(Z[:, None], pd.to_timedelta([None, *range(N - 1)], "h"))


def test_masked_values_are_missing():
    masked = np.ma.masked_greater(Z[:, None], 1)
    model = fit(masked, Z)
    np.testing.assert_array_equal(model.predict(masked), fit(masked.filled(np.nan), Z).predict(masked.filled(np.nan)))


def test_a_column_that_fills_later_in_a_stream_goes_by_name_in_any_case():
    with pytest.warns(TableWarning, match="Left out as empty"):
        model = MLPRegressor().partial_fit(pd.DataFrame({"z": Z, "late": np.nan}), Z)
    assert model.partial_fit(pd.DataFrame({"LATE": Z, "Z": Z}), Z).schema_.names == ["z", "late"]
