"""A column of categories as numbers: one input for each common level, and averages where levels are very many."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from downslope.tables.cells.labels import Labels

MOST_LEVELS = 64
# A level's mean is pulled towards that of all rows, as if by this many more rows.
_PRIOR_ROWS = 4.0
_PARTS = 5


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
    def learn(cls, column: Labels, most: int, targets: np.ndarray) -> Self:
        """Fit with at most `most` inputs. `targets` has a column for each average to take, if levels are more."""
        counts = column.counts()
        fewest = min(2, max(counts.values()))
        common = [level for level, count in counts.items() if count >= fewest][:most]
        shares = np.array([counts[level] / len(column.codes) for level in common], np.float32)
        if len(counts) <= most or not targets.size:
            return cls(common, shares, _no_averages(len(common)))
        every = cls(list(counts), shares, _no_averages(len(counts)))
        return replace(every, averages=every._means(every.places(column), targets))

    @classmethod
    def empty(cls) -> Self:
        """Return the encoding of a column that has had no values yet."""
        return cls([], np.empty(0, np.float32), _no_averages(0))

    def widened(self, column: Labels) -> Self:
        """Return an encoding in which new levels have inputs too, after the others, while there is room."""
        new = [level for level in column.counts() if level not in self._place_of]
        new = new[: MOST_LEVELS - len(self.shares)]
        if not new or self.averages.size:
            return self
        levels = [*self.levels, *new]
        return type(self)(levels, np.pad(self.shares, (0, len(new))), _no_averages(len(levels)))

    def places(self, column: Labels) -> np.ndarray:
        """Return each row's place among the levels, which is one past the last if it is unseen."""
        place_of, unseen = self._place_of, len(self.levels)
        return np.array([place_of.get(name, unseen) for name in (*column.names, None)], np.int32)[column.codes]

    def encode(self, places: np.ndarray) -> np.ndarray:
        """Return the one-hot rows for these places."""
        return self._rows.take(places, axis=0, mode="clip")

    def training_averages(self, places: np.ndarray, targets: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Return each training row's averages as other rows give them, or a network would read its target there.

        Rows that share a number in `units`, which count from 0, tell nothing of each other.
        """
        averages = np.empty(targets.shape)
        units = units if units.any() else np.arange(len(places))
        parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % _PARTS
        for part in range(_PARTS):
            own = parts == part
            averages[own] = self._means(places[~own], targets[~own])[places[own]]
        return averages

    def _means(self, places: np.ndarray, targets: np.ndarray) -> np.ndarray:
        size = len(self.levels) + 1
        sums = np.column_stack([np.bincount(places, target, size) for target in targets.T])
        counts = np.bincount(places, minlength=size)[:, None]
        return (sums + _PRIOR_ROWS * targets.mean(axis=0)) / (counts + _PRIOR_ROWS)

    @cached_property
    def _place_of(self) -> dict[str | None, int]:
        return {level: place for place, level in enumerate(self.levels)}

    @cached_property
    def _rows(self) -> np.ndarray:
        inputs = len(self.shares)
        return np.vstack([np.eye(inputs) - self.shares, np.zeros(inputs)], dtype=np.float32)


def _no_averages(levels: int) -> np.ndarray:
    return np.empty((levels + 1, 0))
