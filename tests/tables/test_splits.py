import numpy as np
import pandas as pd
import pytest

from downslope.tables.task.duplicates import related_rows
from downslope.tables.task.splits import Splitter


def splits(splitter):
    test = splitter.test_split()
    return [test, *(splitter.validation_split(test.train, number) for number in range(10))]


def test_every_split_is_stratified_and_leaves_the_test_rows_alone():
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [800, 150, 50]))
    test, *others = splits(Splitter(y, True, np.arange(1000), None, seed=1))
    assert np.bincount(y[test.held]).tolist() == [160, 30, 10]
    for train, held in others:
        assert np.bincount(y[held]).tolist() == [128, 24, 8]
        assert sorted([*train, *held]) == test.train.tolist()


def test_five_splits_hold_out_each_row_once_and_the_next_five_differ():
    test, *others = splits(Splitter(np.random.default_rng(0).normal(size=500), False, np.arange(500), None, seed=1))
    assert sorted(np.concatenate([split.held for split in others[:5]])) == test.train.tolist()
    assert len({tuple(split.held) for split in others}) == 10


def test_duplicates_and_groups_stay_on_one_side_even_when_a_duplicate_joins_two_groups():
    rng = np.random.default_rng(0)
    frame, groups = pd.DataFrame({"x": rng.normal(size=400)}), pd.Series(np.arange(400) // 10)
    frame.loc[390:, "x"] = frame["x"][:100:10].to_numpy()
    for train, held in splits(Splitter(rng.integers(2, size=400), True, related_rows(frame, groups), None, seed=0)):
        assert len(held) and not set(groups[train]) & set(groups[held])
        assert not set(frame["x"][train]) & set(frame["x"][held])


def test_a_table_of_a_few_categories_is_not_taken_for_copies():
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(1000, 2)))
    assert len(set(related_rows(frame))) == 1000


def test_the_only_row_of_a_class_is_always_trained_on():
    y = np.array([2, *[0, 1] * 30])
    for seed in range(10):
        assert all(0 in split.train for split in splits(Splitter(y, True, np.arange(61), None, seed)))


def test_held_out_rows_come_strictly_later():
    rng = np.random.default_rng(0)
    times = rng.integers(50, size=600)
    test, *others = splits(Splitter(rng.normal(size=600), False, np.arange(600), times, seed=0))
    assert times[test.held].max() == 49 and len(test.train) + len(test.held) == 600
    for train, held in [test, *others]:
        assert times[train].max() < times[held].min()


def test_a_sample_keeps_the_shares_of_the_classes():
    y = np.repeat([0, 1], [9000, 1000])
    train, held = Splitter(y, True, np.arange(10_000), None, seed=0).validation_split(np.arange(10_000), 0, limit=500)
    assert np.bincount(y[[*train, *held]]).tolist() == [450, 50]


@pytest.mark.parametrize(
    ("rows", "units", "times", "message"),
    [(20, 20, None, "at least 30 rows"), (100, 3, None, "only 3 groups"), (100, 100, 4, "only 4 different times")],
)
def test_too_little_to_split_is_refused(rows, units, times, message):
    positions = np.arange(rows)
    with pytest.raises(ValueError, match=message):
        Splitter(positions % 2, True, positions % units, times and positions % times, seed=0)
