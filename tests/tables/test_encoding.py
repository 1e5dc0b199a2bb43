import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from downslope.tables.encoding.budget import MAX_ENCODED_VALUES
from downslope.tables.encoding.encoder import Encoder


def categories(values):
    return pd.DataFrame({"c": pd.Categorical(values)})


def test_numbers_are_encoded_alike_in_any_units():
    X = np.random.default_rng(0).lognormal(size=(500, 2))
    encoded = Encoder().fit_transform(X)
    assert encoded.dtype == np.float32 and np.abs(encoded.mean(axis=0)).max() < 1e-5
    for other in (X * 1e-200, X * 1e200, X + 1e9):
        np.testing.assert_allclose(Encoder().fit_transform(other), encoded, atol=1e-4)


def test_an_outlier_is_bounded_and_leaves_the_others_their_spread():
    X = np.random.default_rng(0).normal(size=(200, 1))
    X[:2, 0] = 1e308, -1e308
    encoded = Encoder("scale").fit_transform(X)[:, 0]
    assert np.abs(encoded).max() < 3.2 and encoded[2:].std() > 0.5
    np.testing.assert_array_equal(np.argsort(encoded), np.argsort(X[:, 0]))


def test_each_bin_is_a_ramp_between_quantiles():
    X = np.arange(1000.0)[:, None]
    encoder = Encoder().fit(X)
    ramps = encoder.transform(X)[:, encoder.is_ramp]
    rising = np.diff(ramps, axis=0) > 1e-5
    assert (rising.sum(axis=1) == 1).all() and np.ptp(rising.sum(axis=0)) <= 2
    np.testing.assert_allclose(np.ptp(ramps, axis=0), 0.5, atol=1e-5)


def test_a_column_that_is_mostly_zero_still_gets_bins_for_the_rest():
    assert Encoder().fit(np.r_[np.zeros(900), np.arange(1.0, 101)][:, None]).is_ramp.sum() >= 8


def test_a_gap_takes_the_median_and_is_flagged_where_training_had_gaps():
    encoder = Encoder("scale").fit(np.array([[1, 1], [2, 2], [9, 9], [np.nan, 2]]))
    gap, median = encoder.transform(np.array([[np.nan, np.nan], [2, 2]]))
    np.testing.assert_array_equal(gap - median, [0, 0, 1])


def test_levels_go_by_value_and_rare_or_unseen_ones_are_average():
    encoder = Encoder().fit(categories(["a"] * 5 + ["b"] * 2 + [None] * 2 + ["rare"]))
    b, gap, rare, unseen = encoder.transform(categories(["b", None, "rare", "new"]))
    np.testing.assert_allclose([b, gap], [[-0.5, -0.2, 0.8], [-0.5, 0.8, -0.2]])
    assert not rare.any() and not unseen.any()


def test_very_many_levels_get_mean_targets_from_other_rows():
    rng = np.random.default_rng(0)
    X, y = categories([f"level {i}" for i in rng.integers(3000, size=6000)]), rng.integers(2, size=6000)
    encoder = Encoder("scale")
    training = encoder.fit_transform(X, y)
    assert encoder.width <= 65
    assert (
        abs(np.corrcoef(training[:, 0], y)[0, 1]) < 0.05 < 0.5 < abs(np.corrcoef(encoder.transform(X)[:, 0], y)[0, 1])
    )
    np.testing.assert_array_equal(encoder.transform(X, y), training)


def test_rows_are_encoded_alike_when_levels_outnumber_a_chunk():
    rng = np.random.default_rng(0)
    X = categories([None if i < 500 else f"level {i}" for i in rng.integers(5000, size=9000)])
    encoder = Encoder().fit(X, rng.normal(size=(9000, 1)))
    np.testing.assert_array_equal(encoder.transform(X)[:50], encoder.transform(categories(X["c"][:50].tolist())))


def test_a_date_gives_its_time_and_its_place_in_the_year_week_and_day():
    dates = pd.to_datetime(["2024-01-03 06:00", "1969-12-28 00:00", None])
    day, encoded = 86_400, Encoder("none").fit_transform(pd.DataFrame({"d": dates}))
    np.testing.assert_array_equal(encoded[:2, 1:4], [[2.25 * day, 2, day / 4], [361 * day, 6, 0]])
    assert encoded[0, 0] > encoded[1, 0] and encoded[:, 4].tolist() == [0, 0, 1]


def test_a_row_is_encoded_the_same_alone_among_many_and_after_saving():
    rng = np.random.default_rng(0)
    X = categories(rng.choice(list("abc"), 60_000)).assign(x=rng.normal(size=60_000))
    encoder = Encoder()
    whole = encoder.fit_transform(X)
    for row in (0, 31_415, 59_999):
        np.testing.assert_array_equal(Encoder.from_dict(encoder.to_dict()).transform(X[row : row + 1])[0], whole[row])


def test_a_wide_sparse_matrix_stays_sparse_bounded_and_untouched():
    X = sparse.random_array((50, 500), density=0.05, format="csr", random_state=0) * 1000
    X.data[0] = np.nan
    before, encoder = X.copy(), Encoder().fit(X)
    assert sparse.issparse(encoded := encoder.transform(X)) and encoded.max() == 1
    assert encoder.transform(X * 1e200).max() == 3
    np.testing.assert_array_equal(X.data, before.data)


def test_a_table_past_the_limit_is_refused_before_any_work():
    with pytest.raises(ValueError, match="limit of 4,294,967,296"):
        Encoder().fit(np.broadcast_to(0.0, (MAX_ENCODED_VALUES // 1000 + 1, 1000)))


@pytest.mark.parametrize("related", ["copies", "groups"])
def test_mean_targets_come_from_neither_a_rows_copies_nor_its_group(related):
    rng = np.random.default_rng(0)
    who = np.tile(np.arange(1000), 3)
    size = rng.normal(size=1000)[who] if related == "copies" else rng.normal(size=3000)
    X, y = pd.DataFrame({"size": size, "who": pd.Categorical(who.astype(str))}), rng.normal(size=(1000, 1))[who]
    means = Encoder("scale").fit_transform(X, y, groups=who if related == "groups" else None)[:, 1]
    assert abs(np.corrcoef(means, y[:, 0])[0, 1]) < 0.15


def test_rows_that_are_equal_by_chance_still_teach_each_other():
    rng = np.random.default_rng(0)
    town = np.tile(np.arange(1000), 3)
    y = rng.normal(size=(1000, 1))[town]
    means = Encoder("scale").fit_transform(categories(town.astype(str)), y)[:, 0]
    assert np.corrcoef(means, y[:, 0])[0, 1] > 0.8


def test_threads_do_not_change_the_encoding():
    X = np.random.default_rng(0).normal(size=(9000, 5))
    np.testing.assert_array_equal(Encoder().fit_transform(X, workers=3), Encoder().fit_transform(X))
