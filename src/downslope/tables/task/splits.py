"""Which rows train and which are held out: stratified, with related rows kept on one side, or in time order.

scikit-learn's `StratifiedGroupKFold` loops over groups in Python, and here nearly every row is its own group.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDS = 5
MIN_ROWS = 30
MIN_GROUPS = 5
MIN_TIMES = 10
_TIME_BLOCKS = 20


class Split(NamedTuple):
    """Positions of the rows to train on, and of the rows to score."""

    train: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class Splitter:
    """Deals out the test rows once, and any number of validation splits of the other rows.

    Attributes:
        target: Class numbers, or the values to predict.
        classify: Whether `target` holds classes.
        units: Rows with one number here are never on both sides of a split.
        times: Each row's rank in time, if held-out rows must come after the rows trained on.
        seed: Decides every split.
    """

    target: np.ndarray
    classify: bool
    units: np.ndarray
    times: np.ndarray | None
    seed: int

    def __post_init__(self) -> None:
        if len(self.target) < MIN_ROWS:
            raise ValueError(
                f"A comparison needs at least {MIN_ROWS} rows with a target, and there are {len(self.target)}."
            )
        if (units := self.units.max() + 1) < MIN_GROUPS:
            raise ValueError(
                f"The rows form only {units} groups (duplicate rows join theirs), and a comparison needs "
                f"{MIN_GROUPS}. Group by something finer, or not at all."
            )
        if self.times is not None and (times := len(np.unique(self.times))) < MIN_TIMES:
            raise ValueError(
                f"The rows have only {times} different times, and splitting by time needs {MIN_TIMES}. "
                "Give a finer time, or use these as groups."
            )

    def test_split(self) -> Split:
        """Return the rows that choices may use, and the fifth that is scored after all of them."""
        rows = np.arange(len(self.target))
        if self.times is not None:
            return self._window(rows, 1 - 1 / FOLDS, 1)
        # At least two groups are held out, or the score could have no interval.
        folds = min(FOLDS, (self.units.max() + 1) // 2)
        return self._fold(rows, folds, 0, np.random.default_rng([self.seed, 0]))

    def validation_split(self, rows: np.ndarray, number: int, limit: int | None = None) -> Split:
        """Return a split of `rows`, or of a sample of `limit` of them.

        Splits 0 to 4 hold out the five folds of one deal, splits 5 to 9 those of another, and so on.
        """
        deal, fold = divmod(number, FOLDS)
        rng = np.random.default_rng([self.seed, 1 + deal])
        rows = self.sample(rows, limit or len(rows), rng)
        if self.times is not None:
            # Five windows, latest first, that cover about the later half of the rows.
            width = rng.uniform(0.08, 0.12)
            return self._window(rows, 1 - (fold + 1) * width, 1 - fold * width)
        return self._fold(rows, FOLDS, fold, rng)

    def sample(self, rows: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
        """Return a stratified sample of at most `limit` rows."""
        if limit >= len(rows):
            return rows
        by_stratum = rows[np.lexsort((rng.random(len(rows)), _strata(self.target[rows], self.classify)))]
        return np.sort(by_stratum[np.linspace(0, len(rows) - 1, limit).astype(int)])

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        """Number `rows` so that those whose errors go together, being related or close in time, share a number."""
        if self.times is None:
            return self.units[rows]
        return np.searchsorted(np.quantile(self.times[rows], np.arange(_TIME_BLOCKS) / _TIME_BLOCKS), self.times[rows])

    def _fold(self, rows: np.ndarray, folds: int, fold: int, rng: np.random.Generator) -> Split:
        held_out = deal(self.target[rows], self.classify, self.units[rows], 1 / folds, folds, rng)
        if not held_out:
            raise ValueError(
                "No rows can be held out: nearly every class lies in one row or one group. "
                "Check the target and the groups."
            )
        return Split(np.delete(rows, held_out[fold]), rows[held_out[fold]])

    def _window(self, rows: np.ndarray, start: float, stop: float) -> Split:
        """Hold out the rows between two quantiles of time, and train on earlier ones."""
        assert self.times is not None
        times = self.times[rows]
        first, last = np.quantile(times, [start, stop], method="higher")
        held = rows[(first <= times) & (times <= last)]
        train = rows[(times < first) & ~np.isin(self.units[rows], self.units[held])]
        if len(train) < FOLDS:
            raise ValueError(
                "Too few rows come before the ones held out: most share one time, or have a later duplicate. "
                "Give a finer time, or do not split by time."
            )
        if self.classify and np.ptp(self.target[train]) == 0:
            raise ValueError("The earlier rows all have one class, so a split by time has nothing to learn from.")
        return Split(train, held)


def deal(
    target: np.ndarray, classify: bool, groups: np.ndarray, fraction: float, folds: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return for each fold the positions of the rows that it holds out: a fraction of each class, or of each range.

    Folds overlap only once every row has had its turn. A group stays together, and one that holds the whole of a
    class is never held out, since no model could then know that class. With under two others, there are no folds.
    """
    units = pd.factorize(groups, use_na_sentinel=False)[0]
    strata = pd.Series(_strata(target, classify))
    rarest = strata.groupby(units).min().to_numpy()
    size = np.log2(np.bincount(units)).astype(int)
    order = np.lexsort((rng.random(len(size)), size, rarest))
    if classify:
        holders = pd.Series(units).groupby(strata).agg(["min", "max"])
        order = order[~np.isin(order, holders["min"][holders["min"] == holders["max"]])]
    if len(order) < 2:
        return []
    possible = np.clip(fraction, 1 / len(order), 1 - 1 / len(order))
    part, whole = Fraction(possible).limit_denominator(len(order)).as_integer_ratio()
    turns = np.arange(len(order)) + rng.integers(whole)
    held_units = [order[(turns + fold) * part % whole < part] for fold in range(folds)]
    return [np.flatnonzero(np.isin(units, held)) for held in held_units]


def _strata(target: np.ndarray, classify: bool) -> np.ndarray:
    """Number the classes from the rarest up, or the target's tenths from the lowest up."""
    if classify:
        return np.bincount(target).argsort(kind="stable").argsort()[target]
    return np.searchsorted(np.quantile(target, np.arange(0.1, 1, 0.1)), target)
