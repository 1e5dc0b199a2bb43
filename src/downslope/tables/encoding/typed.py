"""A table taken apart once into plain arrays, which are far cheaper to read than a frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from downslope.tables.cells.labels import Labels

DAY = 86_400
YEAR = 365.2425 * DAY
DATE_PARTS = 4

_SECOND = np.timedelta64(1, "s")
_A_MONDAY = np.datetime64("1970-01-05")


@dataclass(frozen=True)
class Typed:
    """Either a `matrix` of numbers, dense or sparse, or the `columns` of a frame: numbers, dates and `Labels`."""

    shape: tuple[int, int]
    matrix: Any = None
    columns: Sequence[Any] = field(default_factory=list)

    @classmethod
    def of(cls, table: Any) -> Self:
        """Take apart an array, a sparse matrix, or a frame that `Schema.apply` returned."""
        if isinstance(table, cls):
            return table
        if isinstance(table, pd.DataFrame):
            return cls(table.shape, columns=[_plain(series) for _, series in table.items()])
        return cls(table.shape, table.tocsr() if sparse.issparse(table) else table)

    @property
    def categories(self) -> dict[int, Labels]:
        """The columns of categories, by position."""
        return {j: column for j, column in enumerate(self.columns) if isinstance(column, Labels)}

    @property
    def dates(self) -> list[int]:
        """The positions of the dates."""
        return [j for j, column in enumerate(self.columns) if isinstance(column, np.ndarray) and _is_date(column)]

    def quantity(self, j: int) -> np.ndarray:
        """Return a column of numbers as float64, or one of dates as seconds."""
        if self.matrix is None:
            column = self.columns[j]
            return _seconds(column) if _is_date(column) else column
        column = self.matrix[:, [j]].toarray()[:, 0] if sparse.issparse(self.matrix) else self.matrix[:, j]
        return column.astype(np.float64)

    def comparable(self) -> Any:
        """Return a matrix or a frame in which rows are equal only if they are equal here."""
        if self.matrix is not None:
            return self.matrix
        columns = (column.codes if isinstance(column, Labels) else column for column in self.columns)
        return pd.DataFrame(dict(enumerate(columns)), copy=False)

    def take(self, rows: slice | np.ndarray) -> "Typed":
        """Return some of the rows."""
        if self.matrix is not None:
            return Typed.of(self.matrix[rows])
        count = len(range(self.shape[0])[rows] if isinstance(rows, slice) else rows)
        columns = [c.take(rows) if isinstance(c, Labels) else c[rows] for c in self.columns]
        return Typed((count, self.shape[1]), columns=columns)


def date_parts(dates: np.ndarray) -> list[np.ndarray]:
    """Return each date's place in time, in its year, in its week and in its day."""
    time = _seconds(dates)
    in_year = (dates - dates.astype("datetime64[Y]")) / _SECOND
    return [time, in_year, np.floor(time / DAY) % 7, time % DAY]


def _seconds(dates: np.ndarray) -> np.ndarray:
    return (dates - _A_MONDAY) / _SECOND


def _is_date(column: np.ndarray) -> bool:
    return column.dtype.kind == "M"


def _plain(series: pd.Series) -> Any:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Labels(series.array.codes, series.array.categories.tolist())
    return series.to_numpy() if series.dtype.kind == "M" else series.to_numpy(np.float64)
