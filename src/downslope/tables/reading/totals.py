"""Rows that are called totals, and whether they add up."""

import re

import numpy as np
import pyarrow as pa

from downslope.tables.cells.numbers import Numerals
from downslope.tables.cells.text import matches

_WHOLE = "total|totals|totale|totales|totaal|sum|summe|gesamt|итого|合计|总计|合計|합계"
_PARTIAL = "subtotal|subtotals|sub-total|sub total|zwischensumme|ergebnis|小计|小計|汇总|소계"
BARE_TOTAL = re.compile(rf"({_WHOLE})\W*", re.I)
TOTAL = re.compile(rf"((grand )?({_WHOLE})|{_PARTIAL})\W*", re.I)
AVERAGE = re.compile(r"(average|mean|mittelwert|durchschnitt|moyenne|promedio|平均值?)\W*", re.I)

_WORDS = f"{_WHOLE}|{_PARTIAL}".split("|")
_ROUNDING = 1e-3


def mentions_total(lowered: str) -> bool:
    """Whether some text may call a row a total. It is a quick look, which `are_called_totals` confirms."""
    return any(word in lowered for word in _WORDS)


def are_called_totals(cells: pa.ChunkedArray) -> np.ndarray:
    """Return which cells are such as "Subtotal", "North Total" or "Total for May"."""
    return matches(cells, rf"(?i)(^|[^a-z])({_WHOLE}|{_PARTIAL})([^a-z]|$)")


def amounts(cells: pa.Array) -> np.ndarray:
    """Return a column's numbers, with zeros for its other cells."""
    numerals = Numerals(cells)
    return np.nan_to_num(numerals.read(numerals.convention))


def dwarfs(column: np.ndarray) -> bool:
    """Whether the last number is several times any other."""
    return bool(abs(column[-1]) > 3 * np.abs(column[:-1]).max())


def is_grand_total(column: np.ndarray) -> bool:
    """Whether the last number of a table is the sum of the others, or of many more like them."""
    total = column[-1]
    return bool(total and np.isclose(total, column[:-1].sum(), rtol=_ROUNDING)) or dwarfs(column)


def find_subtotals(columns: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Return which of the `named` rows sum the rows above them, or else those below. `columns` holds the numbers."""
    above = _sum_those_above(columns, named)
    if above.any():
        return above
    height = columns.shape[1]
    return _sum_those_above(columns[:, ::-1], height - 1 - named[::-1])[::-1]


def _sum_those_above(columns: np.ndarray, named: np.ndarray) -> np.ndarray:
    """A row may be called Total and add up by chance, so most such rows must, and in the same column."""
    totals, parts = columns[:, named], columns.copy()
    parts[:, named] = 0
    starts = np.append(0, named[:-1])
    sums = np.add.reduceat(parts[:, : named[-1] + 1], starts, axis=1)
    terms = np.add.reduceat(parts[:, : named[-1] + 1] != 0, starts, axis=1, dtype=int)
    closes_group = np.diff(named, prepend=-1) > 1

    adds_up = (totals != 0) & np.isclose(totals, sums, rtol=_ROUNDING)
    adds_up &= 2 * adds_up.sum(axis=1, keepdims=True) > closes_group.sum()
    additions = (terms[adds_up] - 1).sum()
    found = adds_up.any(axis=0) & (additions > 1)  # a count of the rows starts 1, 2, 3
    # A total of subtotals comes straight after the last of them.
    closer = np.maximum.accumulate(np.where(closes_group, np.arange(len(named)), 0))
    return found[closer]
