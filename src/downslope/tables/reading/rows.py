"""Judging a grid's rows against one another: names, units, remarks and totals differ from data."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa

from downslope.tables.cells.labels import GAPS_AMONG_NUMBERS
from downslope.tables.guesses import Corrections
from downslope.tables.names import name_key
from downslope.tables.reading.totals import AVERAGE, BARE_TOTAL, TOTAL, amounts, dwarfs, is_grand_total, mentions_total

Row = list[str]

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_VALUE = re.compile(rf"\W{{0,3}}\d[\d\W]*(e[+-]?\d+|t[\d:.+z-]+|[ap]m)?|(\d+\W*)?{_MONTH}\W+\d[\d\W]*", re.I)
_YEAR = re.compile(r"(19|20)\d\d")
_MARKED = re.compile(r"[#*†‡\x1a](?!\d)|```|sep=|\(?\d+ rows?\b|(source|(foot)?note|quelle)s? ?(:|$)|.*[:：]$", re.I)
_UNIT = re.compile(r"[(\[].+[)\]]|[$€£¥%]|USD|EUR|°.?|(year|day|hour)s?|[kcmµM]?([mgslLWVJ]|Wh|Pa)[²³23]?(/.+)?")
_HEADER_WITHIN = 50
_ENOUGH_ROWS = 20  # for most labels to recur


class Sample:
    """The first or last rows of a grid. For a model, which answers every row, the judgements are `strict`."""

    def __init__(self, rows: list[Row], strict: bool) -> None:
        self.rows, self.strict = rows, strict
        self.usual = float(np.median([size(row) for row in rows]))  # filled cells in a row
        later = rows[len(rows) // 2 :][:_ENOUGH_ROWS]  # which titles do not reach
        self.values = [i for i, cells in enumerate(zip(*later, strict=True)) if _are_mostly_values(cells)]

    @cached_property
    def _data(self) -> list[Row]:
        full = [row for row in self.rows if not self.is_sparse(row)]
        return list(filter(self.has_values, full)) if self.values else full

    @cached_property
    def _counts(self) -> list[Counter[str]]:
        return [Counter(map(itemgetter(i), self._data)) for i in range(len(self.rows[0]))]

    def has_values(self, row: Row) -> bool:
        return any(is_value(row[i]) for i in self.values)

    def labels(self, row: Row) -> set[int]:
        """Return where a row has a word that recurs in its column, as labels do and names do not."""
        copies = self._data.count(row)
        return {i for i, cell in enumerate(row) if self._counts[i][cell] > copies and is_word(cell)}

    def is_sparse(self, row: Row) -> bool:
        """Whether a row has a cell or two where others have more, and no value but perhaps a footnote's number."""
        is_narrow = size(row) <= min(2, len(row) - 1)
        return is_narrow and any(map(is_word, row)) and not self._has_later_values(row)

    def _has_later_values(self, row: Row) -> bool:
        return self.has_values(["", *row[1:]])

    def is_title(self, row: Row) -> bool:
        """Whether a row above the header is too narrow to be it."""
        if size(row) >= self.usual:
            return False
        first = next(filter(None, row))
        narrow = size(row) <= self.usual / 2 and (self.usual > 2 or bool(row[0]))  # pandas leaves its index unnamed
        worded = sum(map(is_value, row)) <= 1 and is_word(first) and not self.labels(row)
        return (narrow and worded) or bool(_MARKED.match(first))

    def names_values(self, row: Row, below: list[Row]) -> bool:
        """Whether a row has names where the rows below have numbers and dates."""
        cells = [row[i] for i in set(self.values) - self.labels(row)]
        words, numbers = sum(map(is_word, cells)), list(filter(is_value, cells))
        if words > min(len(numbers), 1) or not numbers or not below:
            return words > 0
        # Numbers can be names too: years, wavelengths, or the 0, 1, 2 that pandas writes.
        if all(map(_YEAR.fullmatch, numbers)):
            years_follow = any(_YEAR.fullmatch(other[self.values[0]]) for other in below[:2])
            return words > 0 or (len(numbers) > 1 and not years_follow)
        whole = all(map(str.isdecimal, below[0]))  # a few rows of whole numbers may rise evenly by chance
        many = len(numbers) > 5 and (not whole or len(below) >= _ENOUGH_ROWS)
        positions = row[0] == "0" and not whole
        return (words > 0 or many or positions) and _evenly_spaced(row) and not _evenly_spaced(below[0])

    def names_labels(self, row: Row) -> bool:
        """Whether the first row of a table of text is unlike the rest."""
        oddities = len(self.labels(row)) + size(row) - variety(row)
        return not self.has_values(row) and oddities < (1 if len(self.rows) < _ENOUGH_ROWS else size(row) / 2)

    def is_subheader(self, row: Row, known: Collection[str] | None = None) -> bool:
        """Whether a row under the names gives units or choices: it has new words where the data have none.

        A model lets go only of plain units, and of the cells that it has `known` to be a header.
        """
        if self.has_values(row) or self.labels(row):
            return False
        words = {i for i, cell in enumerate(row) if is_word(cell)}
        units = words.intersection(self.values)
        if known is not None:
            plain = [i for i in words if row[i] in known or (i in units and _UNIT.fullmatch(row[i]))]
            return len(plain) >= max(1, len(words) / 2)
        few = 2 + len(self.rows) / 10
        choices = {i for i in words - units if len({other[i] for other in self.rows}) <= few}
        if words - units and len(choices) < 2:  # it may be a name, and a word such as "n/k" for each number
            return len({row[i] for i in units}) > 1
        return bool(units) or len(choices) > 1

    def is_remark(self, row: Row, apart: bool) -> bool:
        """Whether a row is plainly not data. `apart` says that a blank row sets it off."""
        if not self.is_sparse(row) or size(row) >= self.usual or self.labels(row):
            return False
        filled = [i for i, cell in enumerate(row) if cell]
        first, text = row[filled[0]], row[filled[-1]]
        if apart or _MARKED.match(first):
            return True
        wordy = all(text.count(" ") > 1 + cell.count(" ") for cell in self._counts[filled[-1]])
        prose = wordy and (len(filled) == 1 or len(first) <= 2)  # after a footnote's mark
        misplaced = len(filled) == 1 and filled[0] in self.values
        return prose and text.endswith(".") if self.strict else prose or misplaced

    def count_footer(self, apart: np.ndarray) -> int:
        """Return how many of the last rows are totals, or a remark and the lines that continue it."""
        end = len(self.rows)
        for i, row in reversed(list(enumerate(self.rows[1:], 1))):
            if self.is_remark(row, apart[i]) or self._is_total(row, self.rows[:i]):
                end = i
            elif not self.is_sparse(row) and (self.values in ([], [0]) or self._has_later_values(row)):
                break
        return len(self.rows) - end

    def _is_total(self, row: Row, above: list[Row]) -> bool:
        """Whether a row is called a total and looks like one, since Total may also be a name."""
        label = next(filter(None, row))
        is_average = AVERAGE.fullmatch(label) and len(above) >= _ENOUGH_ROWS and not self.strict
        if not (is_average or TOTAL.fullmatch(label)) or row.index(label) in self.labels(row):
            return False
        if is_average:
            return True
        if not self.strict and size(row) < self.usual:
            return True
        return any(is_grand_total(_amounts([*above, row], i)) for i in self.values)

    def may_be_sum(self, row: Row) -> bool:
        """Whether a last row has no label, and only numbers that dwarf the others."""
        filled = [i for i in self.values if row[i]]
        if any(map(is_word, row)) or not filled:
            return False
        others = [other for other in self.rows if other != row]
        return bool(others) and all(dwarfs(_amounts([*others, row], i)) for i in reversed(filled))

    def is_subtotal(self, row: Row, adds_up: bool) -> bool:
        """Whether a row that is called a total is one, in a table where most such rows add up."""
        narrow = size(row) < self.usual
        if not self.strict:
            return adds_up or narrow
        # A full row may be wanted, as where a table lists Total beside Male and Female.
        return adds_up and (narrow or not any(map(BARE_TOTAL.fullmatch, row)))

    def mentions_totals(self) -> set[int]:
        """Return the columns in which some cell speaks of a total."""
        texts = ["\n".join(set(cells)).lower() for cells in zip(*self.rows, strict=True)]
        return {i for i, text in enumerate(texts) if mentions_total(text)}


def find_header(sample: Sample, corrections: Corrections, names: Sequence[Hashable]) -> slice | None:
    """Return the rows that name the columns, if any do. The `names` that a model expects settle it."""
    if corrections.header is False:
        return None
    top = range(min(len(sample.rows), _HEADER_WITHIN if corrections.skip is None else 1))
    expected = {name_key(name) for name in names if isinstance(name, str)}
    best, most = None, len(expected) // 2
    for choice in (slice(i, i + depth) for depth in (1, 2) for i in top if most < len(expected)):
        keys = map(name_key, joined(sample.rows[choice]))
        if (found := len(expected.intersection(keys))) > most:
            best, most = choice, found
    return best or _guess_header(sample, top, bool(corrections.header), unlikely=bool(names and not expected))


def _guess_header(sample: Sample, top: range, given: bool, unlikely: bool) -> slice | None:
    """A header is `unlikely` if the training table had none. Then a row with stray words is data."""
    rows, named = sample.rows, list[int]()
    wide = [i for i in top if not sample.is_title(rows[i])] or [0]
    for i in wide:
        repeats = variety(rows[i]) < size(rows[i])
        if ((named or unlikely) and sample.labels(rows[i])) or (unlikely and repeats):
            break
        if sample.names_values(rows[i], rows[i + 1 :]):
            named.append(i)
        elif named or size(rows[i]) > min(2, sample.usual - 1):  # "Exported, 2024-01-31" may yet be a title
            break
    if not (named or given or (not unlikely and sample.names_labels(rows[wide[0]]))):
        return None
    main = max(named or wide[:1], key=lambda i: variety(rows[i]))
    # Where its names leave columns unnamed or alike, the row above or below may complete them.
    choices = [slice(main, main + 1)]
    if not given and main + 2 < len(rows) and sample.is_subheader(rows[main + 1]):
        choices.append(slice(main, main + 2))
    if not given and main and any(rows[main - 1][1:]):
        choices.append(slice(main - 1, main + 1))
    return max(choices, key=lambda choice: variety(joined(rows[choice.start : choice.stop])))


def joined(rows: list[Row]) -> Row:
    """Return the names under one row or two, of which an upper cell heads the blank or equal ones after it."""
    if len(rows) == 1:
        return rows[0]
    groups: Row = list(accumulate(rows[0], lambda group, cell: str(cell or group)))
    spans, uses, names = Counter(groups), Counter(rows[1]), []
    for upper, lower, group in zip(*rows, groups, strict=True):
        if not lower or (upper and spans[group] == 1):
            names.append(upper)
        else:
            names.append(lower if uses[lower] == 1 else f"{group} {lower}".strip())
    return names


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell not in GAPS_AMONG_NUMBERS and not is_value(cell)


def _are_mostly_values(cells: Sequence[str]) -> bool:
    written = [cell for cell in cells if cell not in GAPS_AMONG_NUMBERS]
    values = sum(map(is_value, written))
    return values > 2 * (len(written) - values)


def size(row: Row) -> int:
    return len(row) - row.count("")


def variety(row: Row) -> int:
    return len(set(row) - {""})


def _amounts(rows: list[Row], column: int) -> np.ndarray:
    return amounts(pa.array([row[column] for row in rows]))


def _evenly_spaced(row: Row) -> bool:
    numbers = [float(cell) for cell in row if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)]
    steps = {round(right - left, 6) for left, right in pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and steps.pop() > 0
