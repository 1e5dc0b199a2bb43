"""What each column held in training, by which rows unlike any there can be pointed out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from downslope.tables.cells.labels import Labels
from downslope.tables.encoding.typed import Typed

# A value is far outside training once it is this share of the training range beyond either end.
_FAR = 0.5


class Strangers(NamedTuple):
    """How many rows are unlike the training rows in some way, and the positions of the columns that make them so."""

    rows: int
    columns: list[int]


@dataclass(frozen=True, eq=False)
class Extents:
    """Per column: the least and greatest value (NaN if none), whether it had gaps, and a category's levels."""

    low: np.ndarray
    high: np.ndarray
    gaps: np.ndarray
    levels: dict[int, list[str]]

    def __post_init__(self) -> None:
        shaped = self.low.ndim == 1 and self.low.shape == self.high.shape == self.gaps.shape
        names = [name for names in self.levels.values() for name in names]
        if not (shaped and self.gaps.dtype == bool and all(isinstance(name, str) for name in names)):
            raise ValueError("the record of the training rows does not hold together")

    @classmethod
    def learn(cls, table: Typed) -> Self:
        """Measure training rows."""
        matrix, width = table.matrix, table.shape[1]
        if sparse.issparse(matrix):
            low, high = (end.toarray().ravel() for end in (matrix.nanmin(axis=0), matrix.nanmax(axis=0)))
            gaps = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=width) > 0
        elif matrix is not None:
            low, high, gaps = np.fmin.reduce(matrix), np.fmax.reduce(matrix), np.isnan(matrix.min(axis=0))
        else:
            ends = [(np.fmin.reduce(values), np.fmax.reduce(values), gaps.any()) for values, gaps in _columns(table)]
            low, high, gaps = map(np.array, zip(*ends, strict=True))
        levels = {j: [name for name in labels.counts() if name is not None] for j, labels in table.categories.items()}
        return cls(low.astype(np.float64), high.astype(np.float64), gaps, levels)

    def including(self, table: Typed) -> Self:
        """Return the extents of the earlier rows and these together. The table may have more columns at its end."""
        both, known = self.learn(table), slice(len(self.low))
        both.low[known], both.high[known] = np.fmin(both.low[known], self.low), np.fmax(both.high[known], self.high)
        both.gaps[known] |= self.gaps
        both.gaps[known.stop :] = True
        for j, names in self.levels.items():
            both.levels[j] = list(dict.fromkeys([*names, *both.levels[j]]))
        return both

    def strangers(self, table: Typed) -> dict[str, Strangers]:
        """Count the rows with a "level" never seen, a value "far" outside training, or a "gap" where it had none."""
        rows = {way: np.zeros(table.shape[0], bool) for way in ("level", "far", "gap")}
        columns: dict[str, list[int]] = {way: [] for way in rows}
        with np.errstate(over="ignore"):
            margin = _FAR * (self.high - self.low)
            least, most = self.low - margin, self.high + margin
        for j, (values, gaps) in enumerate(_columns(table)):
            found = {"far": (values < least[j]) | (values > most[j]), "gap": gaps & ~self.gaps[j]}
            if j in self.levels:
                found["level"] = _unseen(table.columns[j], set(self.levels[j]))
            for way, strange in found.items():
                if strange.any():
                    rows[way] |= strange
                    columns[way].append(j)
        return {way: Strangers(int(rows[way].sum()), columns[way]) for way in rows if columns[way]}


def _columns(table: Typed) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each column's values, which for a category are NaN, and where its gaps are."""
    categories = table.categories
    for j in range(table.shape[1]):
        if j in categories:
            yield np.full(table.shape[0], np.nan), categories[j].codes < 0
        else:
            values = table.quantity(j)
            yield values, np.isnan(values)


def _unseen(column: Labels, seen: set[str]) -> np.ndarray:
    return np.array([*(name not in seen for name in column.names), False])[column.codes]
