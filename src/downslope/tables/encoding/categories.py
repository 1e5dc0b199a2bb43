"""A column of categories as numbers: one input for each common level, and averages where levels are very many."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

MOST_LEVELS = 64
# A level's mean is pulled towards that of all rows, as if by this many more rows.
_PRIOR_ROWS = 4.0


@dataclass(frozen=True, eq=False)
class Categories:
    """Gives each common level a centred one-hot row. A rare or unseen level gets zeros: the average level.

    Attributes:
        levels: The known levels, commonest first. None stands for a gap.
        shares: The share of training rows at each of the first levels, which are those with an input.
        averages: For each level, and last for an unseen one, the target's smoothed means. It has no
            columns unless there were too many levels to give each an input.
    """

    levels: list[str | None]
    shares: np.ndarray
    averages: np.ndarray

    def __post_init__(self) -> None:
        if not (
            self.shares.ndim == 1
            and self.averages.ndim == 2
            and len(self.shares) <= MOST_LEVELS
            and len(self.shares) <= len(set(self.levels)) == len(self.levels) == len(self.averages) - 1
            and np.isfinite(self.shares).all()
            and np.isfinite(self.averages).all()
        ):
            raise ValueError("the encoding of categories does not hold together")

    @classmethod
    def learn(cls, column: pd.Series, most: int, targets: np.ndarray) -> tuple[Self, np.ndarray]:
        """Fit with at most `most` inputs, and return the averages for the training rows too."""
        labels, codes = _labels_and_codes(column)
        counts = np.bincount(codes, minlength=len(labels))
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        common = order[counts[order] >= min(2, counts.max())][:most]
        shares = (counts[common] / len(codes)).astype(np.float32)
        if len(order) <= most or not targets.size:
            none = np.empty((len(common) + 1, 0))
            return cls([labels[i] for i in common], shares, none), np.empty((len(codes), 0))

        places = np.argsort(np.argsort(-counts, kind="stable"))[codes]
        held_out, averages = mean_targets(places, targets)
        return cls([labels[i] for i in order], shares, averages), held_out

    def places(self, column: pd.Series) -> np.ndarray:
        """Return each row's place among the levels, which is one past the last if it is unseen."""
        labels, codes = _labels_and_codes(column)
        return np.array([self._place_of.get(label, len(self.levels)) for label in labels], np.int32)[codes]

    def encode(self, places: np.ndarray) -> np.ndarray:
        """Return the one-hot rows for these places."""
        return self._rows.take(places, axis=0, mode="clip")

    @cached_property
    def _place_of(self) -> dict[str | None, int]:
        return {level: place for place, level in enumerate(self.levels)}

    @cached_property
    def _rows(self) -> np.ndarray:
        inputs = len(self.shares)
        return np.vstack([np.eye(inputs) - self.shares, np.zeros(inputs)], dtype=np.float32)


def mean_targets(places: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed mean target of each row's level, and that of each level in order and then of all rows.

    A row's comes from other rows than itself, or a network would learn to read the row's own target in it.
    """
    by_row, by_level, folds = [], [], KFold(5, shuffle=True, random_state=0)
    for target in targets.T.astype(np.float64):
        encoder = TargetEncoder(target_type="continuous", smooth=_PRIOR_ROWS, cv=folds)
        by_row.append(encoder.fit_transform(places[:, None], target))
        by_level.append(np.append(encoder.encodings_[0], encoder.target_mean_))
    return np.hstack(by_row), np.column_stack(by_level)


def _labels_and_codes(column: pd.Series) -> tuple[list[str | None], np.ndarray]:
    values = column.array
    return [None, *values.categories.tolist()], values.codes.astype(np.int32) + 1
