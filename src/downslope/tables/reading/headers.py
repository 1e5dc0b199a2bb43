"""Telling a header, a title, units and a footer from a table's own rows."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from statistics import median

from downslope.tables.cells.labels import GAPS_AMONG_NUMBERS
from downslope.tables.guesses import Corrections
from downslope.tables.names import name_key

Row = list[str]

_HEADER_WITHIN = 50
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_VALUE = re.compile(rf"\W{{0,3}}\d[\d\W]*(e[+-]?\d+|t[\d:.+z-]+|[ap]m)?|(\d+\W*)?{_MONTH}\W+\d[\d\W]*", re.I)
_TOTAL = re.compile(r"((grand |sub)?totals?|totale?s?|totaal|sum|summe|gesamt|итого|合计|总计|合計|합계)\W*", re.I)
_YEAR = re.compile(r"(19|20)\d\d")


def find_start(rows: list[Row], corrections: Corrections, names: Sequence[Hashable]) -> tuple[int, bool]:
    """Return the table's first row, and whether it is a header."""
    top = rows[: _HEADER_WITHIN if corrections.skip is None else 1]
    expected = {name_key(name) for name in names if isinstance(name, str)}
    if expected and corrections.header is not False:
        matches = [len(expected.intersection(map(name_key, row))) for row in top]
        if max(matches) > len(expected) / 2:
            return matches.index(max(matches)), True

    values, usual = _value_columns(rows), median(map(_size, rows))
    wide = [i for i, row in enumerate(top) if not _is_title(row, rows[i + 1 :], usual)] or [0]
    headers = []
    for i in wide:
        if _names_values(rows[i], values, rows[i + 1 :]):
            headers.append(i)
        elif headers or _size(rows[i]) > min(2, usual - 1):  # "Exported, 2024-01-31" may yet be a title
            break
    if headers and corrections.header is not False:
        return max(headers, key=lambda i: len(set(rows[i]) - {""})), True
    if corrections.header is not None:
        return wide[0], corrections.header
    if names and not expected:
        return wide[0], False
    has_values = any(_VALUE.fullmatch(rows[wide[0]][position]) for position in values)
    return wide[0], not has_values and _stands_apart(rows[wide[0]], rows[wide[0] + 1 :])


def _is_title(row: Row, below: list[Row], usual: float) -> bool:
    first = next(filter(None, row))
    if _size(row) < usual and (first.startswith(("# ", "```", "sep=")) or first.endswith((":", "："))):
        return True
    if any(other[row.index(first)] == first and _size(other) >= usual for other in below):
        return False  # a label, in a row with many gaps
    narrow = _size(row) <= usual / 2 and (usual > 2 or bool(row[0]))  # pandas leaves its index unnamed
    return narrow and sum(bool(_VALUE.fullmatch(cell)) for cell in row) <= 1 and _is_word(first)


def _names_values(row: Row, values: list[int], below: list[Row]) -> bool:
    """Whether a row has names where the rows below have numbers and dates."""
    # A word that recurs in a row of data, as "more" does among 2 and 4, is a label.
    data = [other for other in below if other[1:] != row[1:] and any(_VALUE.fullmatch(other[i]) for i in values)]
    cells = [row[i] for i in values if not (_is_word(row[i]) and any(other[i] == row[i] for other in data))]
    words, numbers = sum(map(_is_word, cells)), list(filter(_VALUE.fullmatch, cells))
    if words > min(len(numbers), 1):
        return True
    if not numbers or not below or (len(numbers) > 2 and _evenly_spaced(below[0])):
        return False
    # Numbers can be names too: years, wavelengths, or the 0, 1, 2 that pandas writes.
    years = all(map(_YEAR.fullmatch, numbers))
    if (
        years
        and len(numbers) > 1
        and len(below) > 1
        and not any(_YEAR.fullmatch(other[values[0]]) for other in below[:2])
    ):
        return True
    if words:
        return years or _evenly_spaced(row)
    positions = row == list(map(str, range(len(row)))) and not all(map(str.isdecimal, below[0]))
    return positions or (len(numbers) > 5 and _evenly_spaced(row))


def _evenly_spaced(row: Row) -> bool:
    numbers = [float(cell) for cell in row if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)]
    steps = {round(right - left, 6) for left, right in pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and steps.pop() > 0


def _stands_apart(first: Row, below: list[Row]) -> bool:
    """Whether the first row of a table of text is unlike the rest: labels recur, and names do not."""
    below = [row for row in below if list(map(str.lower, row)) != list(map(str.lower, first))]
    recurring = sum(bool(cell) and any(row[i] == cell for row in below) for i, cell in enumerate(first))
    if len(below) < 20:  # too few for most labels to recur, so one that does is enough
        return not recurring and len(set(first) - {""}) == _size(first)
    return recurring < _size(first) / 2 and len(set(first) - {""}) > _size(first) * 0.7


def holds_units(rows: list[Row]) -> bool:
    """Whether the row under the header gives units, as in "kg, m/s, -"."""
    if len(rows) < 6:
        return False
    row, values = rows[0], _value_columns(rows)
    if any(_VALUE.fullmatch(cell) for cell in row):
        return False
    words = sum(_is_word(row[position]) for position in values)
    rest = {cell for position, cell in enumerate(row) if position not in values}
    return words > 1 or (rest <= {"", "-"} and (words == 1 or set(row) <= {"", "-"}))


def count_footer(rows: list[Row]) -> int:
    """Return how many of the last rows are totals or remarks."""
    values, count = _value_columns(rows), 0
    while count < len(rows) - 2 and _is_footer(rows[-1 - count], rows[: -1 - count], values):
        count += 1
    return count


def _is_footer(row: Row, above: list[Row], values: list[int]) -> bool:
    position, first = next((i, cell) for i, cell in enumerate(row) if cell)
    if any(other[position] == first for other in above) or not _is_word(first):
        return False
    if _TOTAL.fullmatch(first):
        return len(row) > 1
    prose = position in values or first.count(" ") > above[0][position].count(" ") + 1
    return _size(row) == 1 < _size(above[0]) and (prose or first.startswith(("#", "```", "\x1a")))


def _size(row: Row) -> int:
    return sum(map(bool, row))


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
