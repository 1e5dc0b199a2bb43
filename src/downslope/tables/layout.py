"""Finding the table in a grid: its header, and the titles, blank rows and totals around it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.guesses import Corrections, Log, counted, listed, shorten
from downslope.tables.labels import GAPS_AMONG_NUMBERS
from downslope.tables.names import name_key

Row = list[str]

_SAMPLE_ROWS = 200
_HEADER_WITHIN = 50
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_VALUE = re.compile(rf"\W{{0,3}}\d[\d\W]*(e[+-]?\d+|t[\d:.+z-]+|[ap]m)?|(\d+\W*)?{_MONTH}\W+\d[\d\W]*", re.I)
_TOTAL = re.compile(
    r"((grand |sub)?totals?|totale?s?|totaal|sum|summe|gesamt|итого|合计|总计|合計|합계)\W*", re.I
)


@dataclass
class Body:
    """A table's columns as trimmed text, and the row of the file that each of its rows came from."""

    columns: dict[Hashable, pa.ChunkedArray]
    rows: np.ndarray
    width: int | None  # of a file with no header


def find_body(grid: pa.Table, corrections: Corrections, log: Log, names: Sequence[Hashable] = ()) -> Body:
    """Cut the table out of a grid. `names`, the columns that a model expects, settle which row is the header."""
    columns = [pc.utf8_trim_whitespace(column) for column in grid.columns]
    rows = np.arange(corrections.skip or 0, len(grid))
    rows = rows[
        ~np.isin(rows, _rows_where(columns, rows, lambda _, cells: pc.equal(cells.fill_null(""), "")))
    ]
    if not len(rows):
        raise ValueError("it has no rows.")

    head = _as_lists(columns, rows[:_SAMPLE_ROWS])
    start, has_header = _find_start(head, corrections, names)
    header = head[start] if has_header else None
    where = f"row {rows[start] + 1}" if has_header else "none, so columns go by position from 0"
    log.guess("header", where, "--no-header" if has_header else "--header")
    if start:
        log.guess("title", f"{counted(rows[start], 'row')} skipped, from {_quoted(head[0])}", "--skip")
    header_is_short = has_header and not columns[-1][int(rows[start])].is_valid
    if has_header and _holds_units(head[start + 1 :]):
        log.notes.append(
            f"Row {rows[start + 1] + 1} holds units, and is left out: {_quoted(head[start + 1])}."
        )
        start += 1
    rows = rows[start + has_header :]
    if header:
        rows = _without_repeats(header, columns, rows, log)
    rows = _without_footer(columns, rows, corrections, log)
    if not len(rows):
        raise ValueError("it has a header but no rows. If that line is a row, pass --no-header.")

    if rows[-1] - rows[0] + 1 == len(rows):
        columns = [column.slice(rows[0], len(rows)) for column in columns]
    else:
        columns = [column.take(rows) for column in columns]
    if header and header_is_short and all(header[:-1]) and _filled(columns[-1]) > len(rows) / 2:
        header = ["", *header[:-1]]  # R writes no name above its row names
        log.notes.append("The header is one cell short, so the first column is taken to have no name.")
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


def _size(row: Row) -> int:
    return sum(map(bool, row))


def _quoted(row: Row) -> str:
    return repr(shorten(", ".join(filter(None, row))))


def _is_word(cell: str) -> bool:
    return cell not in GAPS_AMONG_NUMBERS and not _VALUE.fullmatch(cell)


def _value_columns(rows: list[Row]) -> list[int]:
    """Return the columns that hold numbers or dates in the lower rows, which titles do not reach."""
    lower = rows[len(rows) // 2 :][-20:]
    return [
        position
        for position, cells in enumerate(zip(*lower, strict=True))
        if sum(bool(_VALUE.fullmatch(cell)) for cell in cells) > 2 * sum(map(_is_word, cells))
    ]


def _find_start(rows: list[Row], corrections: Corrections, names: Sequence[Hashable]) -> tuple[int, bool]:
    """Return the table's first row, and whether it is a header."""
    top = rows[: _HEADER_WITHIN if corrections.skip is None else 1]
    expected = {name_key(name) for name in names if isinstance(name, str)}
    if expected and corrections.header is not False:
        matches = [len(expected.intersection(map(name_key, row))) for row in top]
        if max(matches) > len(expected) / 2:
            return matches.index(max(matches)), True

    values, usual = _value_columns(rows), median(map(_size, rows))
    wide = [i for i, row in enumerate(top) if not _is_title(row, usual)] or [0]
    headers = []
    for i in wide:
        if not _names_values(rows[i], values, rows[i + 1 :]):
            break
        headers.append(i)
    if headers and corrections.header is not False:
        return max(headers, key=lambda i: len(set(rows[i]) - {""})), True
    if corrections.header is not None:
        return wide[0], corrections.header
    if names and not expected:
        return wide[0], False
    return wide[0], not values and _stands_apart(rows[wide[0]], rows[wide[0] + 1 :])


def _is_title(row: Row, usual: float) -> bool:
    first = next(filter(None, row))
    if _size(row) < usual and (first.startswith(("# ", "```", "sep=")) or first.endswith((":", "："))):
        return True
    return (
        _size(row) <= usual / 2 and sum(bool(_VALUE.fullmatch(cell)) for cell in row) <= 1 and _is_word(first)
    )


def _names_values(row: Row, values: list[int], below: list[Row]) -> bool:
    """Whether a row has names where the rows below have numbers and dates."""
    cells = [row[position] for position in values]
    words = sum(map(_is_word, cells))
    numbers = [cell for cell in cells if _VALUE.fullmatch(cell)]
    if words > len(numbers) or (numbers and words > 1):
        return True
    if not below or not all(map(str.isdecimal, numbers)):
        return bool(words) and len(numbers) > 3 and _counts_up(numbers) and not _counts_up_too(below, values)
    # Names such as 0, 1, 2 or 2019, 2020, 2021.
    steps = {int(right) - int(left) for left, right in pairwise(numbers)}
    regular = len(steps) == 1 and min(steps) > 0
    if words:
        return regular or all(1900 < int(number) < 2100 for number in numbers)
    plain = steps == {1} and (int(numbers[0]) > 1900 or len(numbers) == _size(row))
    if not plain or len(numbers) < 3 or _counts_up_too(below, values):
        return False
    return len(numbers) > 5 or not all(below[0][position].isdecimal() for position in values)


def _counts_up(cells: list[str]) -> bool:
    return all((len(left), left) < (len(right), right) for left, right in pairwise(cells))


def _counts_up_too(below: list[Row], values: list[int]) -> bool:
    return all(_counts_up([row[position] for position in values]) for row in below[:5])


def _stands_apart(first: Row, below: list[Row]) -> bool:
    """Whether the first row of a table of text is unlike the rest: labels recur, and names do not."""
    below = [row for row in below if list(map(str.lower, row)) != list(map(str.lower, first))]
    recurring = sum(bool(cell) and any(row[i] == cell for row in below) for i, cell in enumerate(first))
    return recurring < _size(first) / 2 and len(set(first) - {""}) > _size(first) * 0.7


def _holds_units(rows: list[Row]) -> bool:
    """Whether the row under the header gives units, as in "kg, m/s, -"."""
    if len(rows) < 6:
        return False
    row, values = rows[0], _value_columns(rows)
    if any(_VALUE.fullmatch(cell) for cell in row):
        return False
    words = sum(_is_word(row[position]) for position in values)
    rest = {cell for position, cell in enumerate(row) if position not in values}
    return words > 1 or (rest <= {"", "-"} and (words == 1 or set(row) <= {"", "-"}))


def _without_repeats(header: Row, columns: list[pa.ChunkedArray], rows: np.ndarray, log: Log) -> np.ndarray:
    def repeats(position: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.utf8_ltrim(cells.fill_null(""), '\ufeff"')  # joined files keep their byte-order marks
        return pc.equal(pc.utf8_lower(pc.utf8_rtrim(cells, '"')), header[position].lower().strip('"'))

    repeated = _rows_where(columns, rows, repeats)
    if len(repeated):
        log.guess("header repeated", f"left out, in row {listed((repeated + 1).tolist())}", "")
    return rows[~np.isin(rows, repeated)]


def _without_footer(
    columns: list[pa.ChunkedArray], rows: np.ndarray, corrections: Corrections, log: Log
) -> np.ndarray:
    if corrections.footer is not None or not len(rows):
        return rows[: max(len(rows) - (corrections.footer or 0), 0)]
    tail = _as_lists(columns, rows[-_SAMPLE_ROWS:])
    values, count = _value_columns(tail), 0
    while count < len(tail) - 2 and _is_footer(tail[-1 - count], tail[: -1 - count], values):
        count += 1
    if count:
        log.notes.append(
            f"Left out {counted(count, 'row')} of totals or remarks at the end, from row {rows[-count] + 1}: "
            f"{_quoted(tail[-count])}. Pass --footer 0 to keep every row."
        )
    return rows[: len(rows) - count]


def _is_footer(row: Row, above: list[Row], values: list[int]) -> bool:
    position, first = next((i, cell) for i, cell in enumerate(row) if cell)
    if any(other[position] == first for other in above) or not _is_word(first):
        return False
    if _TOTAL.fullmatch(first):
        return len(row) > 1
    prose = position in values or first.count(" ") > above[0][position].count(" ") + 1
    return _size(row) == 1 < _size(above[0]) and (prose or first.startswith(("#", "```", "\x1a")))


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
        log.notes.append(
            f"Too few cells in {counted(len(short), 'row')} (row {listed(short)}). The last columns are taken "
            "as gaps there: check that no cell is missing in between and that the file is not cut short."
        )
