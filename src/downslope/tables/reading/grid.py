"""Every cell of a file, and the rows of it that are still taken for the table's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from downslope.notes import Fix
from downslope.tables.guesses import Log
from downslope.tables.reading.rows import Row, Sample
from downslope.tables.wording import counted, shorten

SAMPLE_ROWS = 200

_EMPTY = pa.scalar("", pa.large_string())


class Grid(NamedTuple):
    """Every cell of a text file or a sheet, as text. A sheet also has each column's typed `values`."""

    cells: pa.Table
    separator: str | None = None
    encoding: str | None = None  # unless Unicode
    values: Sequence[Sequence[Any]] = ()


class Selection:
    """Some `rows` of a grid, by position and in order. What is left out of them is logged."""

    def __init__(self, cells: pa.Table, start: int, log: Log, strict: bool) -> None:
        self.columns, self.rows = cells.columns, np.arange(start, len(cells))
        self._log, self._strict = log, strict

    def column(self, position: int) -> pa.ChunkedArray:
        """Return the selected cells of one column, as they are written."""
        return _taken(self.columns[position], self.rows)

    def trimmed(self, position: int, rows: np.ndarray) -> pa.ChunkedArray:
        """Return some cells of one column, without spaces around them, and empty where a row ended early."""
        cells = pc.utf8_trim_whitespace(_taken(self.columns[position], rows))
        return cells.fill_null(_EMPTY) if cells.null_count else cells

    def cells(self, rows: np.ndarray) -> list[Row]:
        columns = (self.trimmed(position, rows).to_pylist() for position in range(len(self.columns)))
        return [list(row) for row in zip(*columns, strict=True)]

    def sample(self, rows: np.ndarray) -> Sample:
        return Sample(self.cells(rows), self._strict)

    def where(self, rows: np.ndarray, test: Callable, first: int = 0) -> np.ndarray:
        """Return the rows whose every cell passes `test(position, cells)`. Few outlast the first column."""
        for position in range(first, len(self.columns)):
            if len(rows):
                rows = rows[test(position, self.trimmed(position, rows)).to_numpy()]
        return rows

    def blank(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """Return the rows that have nothing from the `first` column on."""
        return self.where(rows, lambda _, cells: pc.equal(cells, _EMPTY), first)

    def reaches(self, position: int, rows: np.ndarray) -> np.ndarray:
        """Return which rows have a cell in this column, even an empty one."""
        return self.columns[position].take(rows).is_valid().to_numpy()

    def count_filled(self, position: int) -> int:
        return pc.sum(pc.not_equal(self.trimmed(position, self.rows), _EMPTY)).as_py() or 0

    def remove(self, rows: np.ndarray) -> None:
        if len(rows):
            self.rows = np.delete(self.rows, np.searchsorted(self.rows, rows))

    def leave_out(self, rows: np.ndarray, what: str, fix: Fix | None = None) -> None:
        """Remove rows, with a note that says `what` they were taken for."""
        if len(rows):
            [first] = self.cells(rows[:1])
            shown = shorten(", ".join(filter(None, first)))
            text = f"Left out {counted(len(rows), 'row')} as {what}, from row {rows[0] + 1}: {shown!r}."
            self._log.note("left out", text, fix=fix)
            self.remove(rows)


def set_apart(rows: np.ndarray) -> np.ndarray:
    """Return which rows have more blank ones before them than is usual."""
    steps = np.diff(rows, prepend=rows[0] - 1)
    return steps > np.median(steps)


def _taken(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    span = column.slice(rows[0], rows[-1] - rows[0] + 1)  # or taking a few rows would join all of its chunks
    return span if len(span) == len(rows) else span.take(rows - rows[0])
