"""Finding the table in a grid: its header, and the titles, blank rows and totals around it."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.guesses import Corrections, Log
from downslope.tables.reading.headers import Row, count_footer, find_start, holds_units
from downslope.tables.wording import counted, listed, shorten

_SAMPLE_ROWS = 200


@dataclass
class Body:
    """A table's columns as trimmed text, and the row of the file that each of its rows came from."""

    columns: dict[Hashable, pa.ChunkedArray]
    rows: np.ndarray
    width: int | None  # of a file with no header


def find_body(grid: pa.Table, corrections: Corrections, log: Log, names: Sequence[Hashable] = ()) -> Body:
    """Cut the table out of a grid. `names`, the columns that a model expects, settle which row is the header.

    A model answers row for row, so with `names` a row of empty cells inside the table is kept.
    """
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = list(pool.map(pc.utf8_trim_whitespace, grid.columns))
    rows = np.arange(corrections.skip or 0, len(grid))
    blank = _rows_where(columns, rows, lambda _, cells: pc.equal(cells.fill_null(""), ""))
    rows = rows[~np.isin(rows, blank)]
    if not len(rows):
        raise ValueError("it has no rows.")

    head = _as_lists(columns, rows[:_SAMPLE_ROWS])
    start, has_header = find_start(head, corrections, names)
    header = head[start] if has_header else None
    where = f"row {rows[start] + 1}" if has_header else "none, so columns go by position from 0"
    log.guess("header", where, "--no-header" if has_header else "--header")
    if start and not has_header:
        log.note(f"Left out {_quoted(head[0])} as a title, with no header under it. If it is not, pass --skip 0.")
    elif start:
        log.guess("title", f"{counted(rows[start], 'row')} skipped, from {_quoted(head[0])}", "--skip")
    header_is_short = has_header and not columns[-1][int(rows[start])].is_valid
    if has_header and holds_units(head[start + 1 :]):
        log.note(f"Row {rows[start + 1] + 1} holds units, and is left out: {_quoted(head[start + 1])}.")
        start += 1
    top, rows = rows[start], rows[start + has_header :]
    if header:
        rows = _without_repeats(header, columns, rows, log)
    rows = _without_footer(columns, rows, corrections, log)
    if not len(rows):
        raise ValueError("it has a header but no rows. If that line is a row, pass --no-header.")
    if names:
        rows = _with_empty_rows(columns, rows, blank[(top < blank) & (blank < rows[-1])], log)

    if rows[-1] - rows[0] + 1 == len(rows):
        columns = [column.slice(rows[0], len(rows)) for column in columns]
    else:
        columns = [column.take(rows) for column in columns]
    if header and header_is_short and all(header[:-1]) and _filled(columns[-1]) > len(rows) / 2:
        header = ["", *header[:-1]]  # R writes no name above its row names
        log.note("The header is one cell short, so the first column is taken to have no name.")
    named = _name_columns(columns, header, keep_empty=bool(names) or len(rows) < 10)
    _note_short_rows(list(named.values())[-1], rows, log)
    return Body(named, rows + 1, None if header else len(columns))


def _rows_where(columns: list[pa.ChunkedArray], rows: np.ndarray, test: Callable) -> np.ndarray:
    """Return the rows whose every cell passes `test(position, cells)`. Few outlast the first column."""
    for position, column in enumerate(columns):
        if len(rows):
            rows = rows[test(position, column.take(rows)).fill_null(False).to_numpy()]
    return rows


def _as_lists(columns: list[pa.ChunkedArray], rows: np.ndarray) -> list[Row]:
    span = (rows[0], rows[-1] - rows[0] + 1)
    cells = (column.slice(*span).take(rows - rows[0]).fill_null("").to_pylist() for column in columns)
    return [list(row) for row in zip(*cells, strict=True)]


def _filled(column: pa.ChunkedArray) -> int:
    return pc.sum(pc.not_equal(column, "")).as_py() or 0


def _quoted(row: Row) -> str:
    return repr(shorten(", ".join(filter(None, row))))


def _without_repeats(header: Row, columns: list[pa.ChunkedArray], rows: np.ndarray, log: Log) -> np.ndarray:
    def repeats(position: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.utf8_ltrim(cells.fill_null(""), '\ufeff"')  # joined files keep their byte-order marks
        return pc.equal(pc.utf8_lower(pc.utf8_rtrim(cells, '"')), header[position].lower().strip('"'))

    repeated = _rows_where(columns, rows, repeats)
    if len(repeated):
        log.guess("header repeated", f"left out, in row {listed((repeated + 1).tolist())}", "")
    return rows[~np.isin(rows, repeated)]


def _without_footer(columns: list[pa.ChunkedArray], rows: np.ndarray, corrections: Corrections, log: Log) -> np.ndarray:
    if corrections.footer is not None or not len(rows):
        return rows[: max(len(rows) - (corrections.footer or 0), 0)]
    tail = _as_lists(columns, rows[-_SAMPLE_ROWS:])
    if count := count_footer(tail):
        log.note(
            f"Left out {counted(count, 'row')} of totals or remarks at the end, from row {rows[-count] + 1}: "
            f"{_quoted(tail[-count])}. Pass --footer 0 to keep every row."
        )
    return rows[: len(rows) - count]


def _with_empty_rows(columns: list[pa.ChunkedArray], rows: np.ndarray, blank: np.ndarray, log: Log) -> np.ndarray:
    """Put back the blank rows that have cells. An empty line has none, and a line of spaces has only a first."""
    kept = _rows_where(columns[:2], blank, lambda _, cells: cells.is_valid())
    if not len(kept):
        return rows
    log.note(f"Kept {counted(len(kept), 'row')} with only empty cells (row {listed((kept + 1).tolist())}).")
    return np.union1d(rows, kept)


def _name_columns(
    columns: list[pa.ChunkedArray], header: Row | None, keep_empty: bool
) -> dict[Hashable, pa.ChunkedArray]:
    """Name the columns as pandas would, without the empty ones that spreadsheets leave."""
    if header is None:
        while not keep_empty and not _filled(columns[-1]):
            columns = columns[:-1]
        return dict(enumerate(columns))
    named: dict[Hashable, pa.ChunkedArray] = {}
    given, copies = set(header), Counter[str]()
    for position, (cell, column) in enumerate(zip(header, columns, strict=True)):
        if cell or _filled(column):
            name = base = " ".join(cell.split()) or f"Unnamed: {position}"
            while name in named or (name != base and name in given):
                copies[base] += 1
                name = f"{base}.{copies[base]}"
            named[name] = column
    return named


def _note_short_rows(last: pa.ChunkedArray, rows: np.ndarray, log: Log) -> None:
    if last.null_count:
        short = (rows[last.is_null().to_numpy()] + 1).tolist()
        log.note(
            f"Too few cells in {counted(len(short), 'row')} (row {listed(short)}). The last columns are taken "
            "as gaps there: check that no cell is missing in between and that the file is not cut short."
        )
