"""Finding the table in a grid: its header, and the titles, blank rows and totals around it."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from downslope.notes import Fix, refusal
from downslope.tables.guesses import Corrections, Log
from downslope.tables.reading.rows import Row, Sample, find_header, is_value, joined
from downslope.tables.reading.totals import amounts, are_called_totals, find_subtotals
from downslope.tables.schema.schema import Schema
from downslope.tables.wording import counted, listed, shorten

_SAMPLE_ROWS = 200
_EMPTY = pa.scalar("", pa.large_string())
_KEEP_ALL = Fix("To keep every row", "footer", 0)


class Grid(NamedTuple):
    """Every cell of a text file or a sheet, as text. A sheet also has each column's typed `values`."""

    cells: pa.Table
    separator: str | None = None
    encoding: str | None = None  # unless Unicode
    values: Sequence[Sequence[Any]] = ()


class Layout:
    """Where the table lies in a grid. For a `trained` model, which answers row for row, no row is guessed away."""

    positions: dict[Hashable, int]  # of each column in the grid, by name
    subheader: Sequence[str] = ()  # the cells of the header's rows below its first
    has_sections = False  # with a title above each
    _spacers = np.empty(0, int)  # where a blank row would only set sections apart

    def __init__(self, grid: pa.Table, corrections: Corrections, log: Log, trained: Schema | None) -> None:
        self._columns, self._corrections, self._log, self._trained = grid.columns, corrections, log, trained
        self.rows = np.arange(corrections.skip or 0, len(grid))  # the positions of the table's rows in the grid
        blank = self._where(self.rows, _is_blank)
        self._remove(blank)
        if not len(self.rows):
            raise ValueError("it has no rows.")
        head = self._sample(self.rows[:_SAMPLE_ROWS])
        header = find_header(head, corrections, trained.names if trained else ())
        self.has_header = header is not None
        short_header = header and not self._columns[-1][int(self.rows[header.start])].is_valid
        top = self._cut_header(head, header) if header else self._cut_titles(head)
        self._cut_remarks(head)
        if not len(self.rows):
            raise refusal("it has a header but no rows.", Fix("If that line is a row", "header", False))
        self.positions = self._name_columns(joined(head.rows[header]) if header else None, bool(short_header))
        self._note_short_rows()
        if trained:
            self._keep_empty_rows(blank[blank >= top])

    def column(self, position: int) -> pa.ChunkedArray:
        """Return the table's cells in one column of the grid."""
        column, rows = self._columns[position], self.rows
        return column.slice(rows[0], len(rows)) if rows[-1] - rows[0] + 1 == len(rows) else column.take(rows)

    def _where(self, rows: np.ndarray, test: Callable, first: int = 0) -> np.ndarray:
        """Return the rows whose every cell passes `test(position, cells)`. Few outlast the first column."""
        for position, column in enumerate(self._columns[first:], first):
            if len(rows):
                rows = rows[test(position, _trimmed(column, rows)).to_numpy()]
        return rows

    def _cells(self, rows: np.ndarray) -> list[Row]:
        columns = (_trimmed(column, rows).to_pylist() for column in self._columns)
        return [list(row) for row in zip(*columns, strict=True)]

    def _sample(self, rows: np.ndarray) -> Sample:
        return Sample(self._cells(rows), strict=bool(self._trained))

    def _remove(self, rows: np.ndarray) -> None:
        self.rows = np.delete(self.rows, np.searchsorted(self.rows, rows))

    def _leave_out(self, rows: np.ndarray, what: str, fix: Fix | None = None) -> None:
        if len(rows):
            first = shorten(", ".join(filter(None, self._cells(rows[:1])[0])))
            text = f"Left out {counted(len(rows), 'row')} as {what}, from row {rows[0] + 1}: {first!r}."
            self._log.note("left out", text, fix=fix)
            self._remove(rows)

    def _cut_titles(self, head: Sample) -> int:
        """Leave out the remarks above a table with no header, and return the row where it starts."""
        self._log.guess("header", "none, so columns go by position from 0", "--header")
        remarks = map(head.is_remark, head.rows, _apart(self.rows[:_SAMPLE_ROWS])[1:])
        titles = len(list(takewhile(bool, remarks))) if self._corrections.skip is None else 0
        self._leave_out(self.rows[:titles], "a title", Fix("If it is data", "skip", 0))
        return self.rows[0] if titles else 0

    def _cut_header(self, head: Sample, header: slice) -> int:
        """Leave out the header with its titles, units and repeats, and return the row where the data start."""
        rows, names, given = self.rows, joined(head.rows[header]), self._corrections.header
        is_subheader = partial(head.is_subheader, known=self._trained.subheader if self._trained else None)
        end = header.stop + len(list(takewhile(is_subheader, [] if given else head.rows[header.stop : -1])))
        self._log.guess("header", f"row {listed((rows[header] + 1).tolist())}", "--no-header")
        if not (given or self._trained) and (all(map(is_value, names)) or (len(rows) <= 6 and not head.values)):
            text = f"Row {rows[header.start] + 1} is taken for the header, though it could be data: {listed(names)}."
            self._log.note("header", text, fix=Fix("If it is", "header", False))
        self._leave_out(rows[: header.start], "a title", Fix("To say where the table starts", "skip"))
        self._leave_out(rows[header.stop : end], "units or more header", Fix("If it is data", "header", True))
        self._remove(rows[header])
        for row in head.rows[header.start : end]:
            self._leave_out(self._where(self.rows, partial(_repeats, row)), "the header repeated")
        self.subheader = sorted({cell for row in head.rows[header.start + 1 : end] for cell in row if cell})
        return rows[end - 1]

    def _cut_remarks(self, head: Sample) -> None:
        """Leave out the footer, the titles of sections, and their subtotals."""
        rows, footer = self.rows, self._corrections.footer
        if footer is not None or not len(rows):
            self.rows = rows[: -footer if footer else None]
            return
        tail, apart = self._sample(rows[-_SAMPLE_ROWS:]), _apart(rows)
        end = len(rows) - tail.count_footer(apart[-_SAMPLE_ROWS:])
        self._leave_out(rows[end:], "totals or remarks at the end", _KEEP_ALL)
        titles = self._section_titles(tail, apart)
        self.has_sections = bool(len(titles))
        self._leave_out(titles, "section titles", _KEEP_ALL)
        subtotals = self._subtotals(tail, head.mentions_totals() | tail.mentions_totals())
        self._leave_out(subtotals, "subtotals", _KEEP_ALL)
        self._spacers = np.concatenate([titles - 1, subtotals + 1])

    def _section_titles(self, tail: Sample, apart: np.ndarray) -> np.ndarray:
        """Return the rows of one cell that are marked or set off as titles, or of which one heads the table."""
        rows = self.rows
        first = min(row.index(next(filter(None, row))) for row in tail.rows)
        lone = self._where(rows[:-1], _is_blank, first + 1)
        if not 0 < len(lone) <= min(len(rows) / 3, 5 * _SAMPLE_ROWS):
            return lone[:0]
        heads_all = lone[0] == rows[0] and len(lone) > 1
        set_off = apart[np.searchsorted(rows, lone)] | heads_all
        if self._trained and not self._trained.sections and first not in tail.values:
            # A row of data may be blank but for its name. It then still has the other cells.
            set_off &= self._columns[-1].take(lone).is_null().to_numpy()
        return lone[list(map(tail.is_remark, self._cells(lone), set_off))]

    def _subtotals(self, tail: Sample, naming: set[int]) -> np.ndarray:
        """Return the rows that a cell in the `naming` columns calls totals, if they add up."""
        rows, called = self.rows, np.zeros(len(self.rows), bool)
        for position in naming:
            called |= are_called_totals(self.column(position))
        named = np.flatnonzero(called)
        if not (len(named) and tail.values):
            return named[:0]
        columns = [amounts(_trimmed(self._columns[position], rows).combine_chunks()) for position in tail.values]
        adds_up = find_subtotals(np.array(columns), named)
        if not adds_up.any():
            return named[:0]
        return rows[named[list(map(tail.is_subtotal, self._cells(rows[named]), adds_up))]]

    def _keep_empty_rows(self, blank: np.ndarray) -> None:
        """Put back the blank rows that have cells, but not those between sections, or a run of them at the end."""
        blank = np.setdiff1d(blank, self._spacers)
        if len(self._columns) > 1:
            blank = blank[self._columns[1].take(blank).is_valid().to_numpy()]
        last = self.rows[-1] + 1
        ends_table = last == len(self._columns[0]) - 1 and self._columns[0][-1].is_valid
        kept = blank[blank < last + ends_table]
        if len(kept):
            text = f"Kept {counted(len(kept), 'row')} with only empty cells (row {listed((kept + 1).tolist())})."
            self._log.note("empty rows", text)
            self.rows = np.union1d(self.rows, kept)

    def _filled(self, position: int) -> int:
        return pc.sum(pc.not_equal(_trimmed(self._columns[position], self.rows), "")).as_py() or 0

    def _name_columns(self, header: Row | None, is_short: bool) -> dict[Hashable, int]:
        """Name the columns as pandas would, without the empty ones that spreadsheets leave."""
        if header is None:
            width = len(self._columns)
            while not self._trained and len(self.rows) >= 10 and not self._filled(width - 1):
                width -= 1
            return {position: position for position in range(width)}
        if is_short and all(header[:-1]) and self._filled(-1) > len(self.rows) / 2:
            header = ["", *header[:-1]]  # R writes no name above its row names
            self._log.note("header", "The header is one cell short, so the first column is taken to have no name.")
        named: dict[Hashable, int] = {}
        given, copies = set(header), Counter[str]()
        for position, cell in enumerate(header):
            if cell or self._filled(position):
                name = base = " ".join(cell.split()) or f"Unnamed: {position}"
                while name in named or (name != base and name in given):
                    copies[base] += 1
                    name = f"{base}.{copies[base]}"
                named[name] = position
        return named

    def _note_short_rows(self) -> None:
        if short := (self.rows[self.column(max(self.positions.values())).is_null().to_numpy()] + 1).tolist():
            where = f"Too few cells in {counted(len(short), 'row')} (row {listed(short)}), so the last ones are gaps."
            self._log.note("short rows", f"{where} Check that none is missing in between, and the file is whole.")


def _trimmed(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    span = column.slice(rows[0], rows[-1] - rows[0] + 1)  # or taking a few rows would join all of its chunks
    cells = pc.utf8_trim_whitespace(span if len(span) == len(rows) else span.take(rows - rows[0]))
    return cells.fill_null(_EMPTY) if cells.null_count else cells


def _apart(rows: np.ndarray) -> np.ndarray:
    """Return which rows have more blank ones before them than is usual."""
    steps = np.diff(rows, prepend=rows[0] - 1)
    return steps > np.median(steps)


def _is_blank(_: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(cells, _EMPTY)


def _repeats(header: Row, position: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim(cells, '\ufeff"')  # joined files keep their byte-order marks
    return pc.equal(pc.utf8_lower(cells), header[position].lower().strip('"'))
