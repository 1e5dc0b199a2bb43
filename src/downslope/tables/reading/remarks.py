"""Leaving out the rows under a header that are not data: the footer, the titles of sections, and their subtotals."""

from typing import NamedTuple

import numpy as np

from downslope.notes import Fix
from downslope.tables.reading.grid import SAMPLE_ROWS, Selection, set_apart
from downslope.tables.reading.rows import Sample
from downslope.tables.reading.totals import amounts, are_called_totals, find_subtotals

_KEEP_ALL = Fix("To keep every row", "footer", 0)
_MOST_SECTIONS = 1000


class Dividers(NamedTuple):
    """The rows that divided a table into sections."""

    titles: np.ndarray
    subtotals: np.ndarray

    @property
    def spacers(self) -> np.ndarray:
        """Where a blank row would only set sections apart."""
        return np.concatenate([self.titles - 1, self.subtotals + 1])


NO_DIVIDERS = Dividers(np.empty(0, int), np.empty(0, int))


def cut_remarks(table: Selection, head: Sample, expects_titles: bool) -> Dividers:
    """Leave them out. Unless it `expects_titles`, a row that is blank but for its name is data."""
    rows, apart = table.rows, set_apart(table.rows)
    tail = table.sample(rows[-SAMPLE_ROWS:])
    end = len(rows) - tail.count_footer(apart[-SAMPLE_ROWS:])
    table.leave_out(rows[end:], "totals or remarks at the end", _KEEP_ALL)
    titles = _section_titles(table, tail, apart, expects_titles)
    table.leave_out(titles, "section titles", _KEEP_ALL)
    subtotals = _subtotals(table, tail, head.mentions_totals() | tail.mentions_totals())
    table.leave_out(subtotals, "totals or subtotals", _KEEP_ALL)
    return Dividers(titles, subtotals)


def _section_titles(table: Selection, tail: Sample, apart: np.ndarray, expected: bool) -> np.ndarray:
    """Return the rows of one cell that are marked or set off as titles, or of which one heads the table."""
    rows = table.rows
    first = min(row.index(next(filter(None, row))) for row in tail.rows)
    lone = table.blank(rows[:-1], first + 1)
    if not 0 < len(lone) <= min(len(rows) / 3, _MOST_SECTIONS):
        return lone[:0]
    heads_all = lone[0] == rows[0] and len(lone) > 1
    set_off = apart[np.searchsorted(rows, lone)] | heads_all
    if not expected and first not in tail.values:
        set_off &= ~table.reaches(-1, lone)  # a row of data has the other cells, even if they are empty
    return lone[list(map(tail.is_remark, table.cells(lone), set_off))]


def _subtotals(table: Selection, tail: Sample, naming: set[int]) -> np.ndarray:
    """Return the rows that a cell in the `naming` columns calls totals, or a last with no label, if they add up."""
    rows, called = table.rows, np.zeros(len(table.rows), bool)
    if not tail.values:
        return rows[:0]
    for position in naming:
        called |= are_called_totals(table.column(position))
    if not called.any():
        called[-1] = tail.may_be_sum(*table.cells(rows[-1:]))
    if not called.any():
        return rows[:0]
    columns = [amounts(table.trimmed(position, rows).combine_chunks()) for position in tail.values]
    adds_up, named = find_subtotals(np.array(columns), np.flatnonzero(called)), rows[called]
    if not adds_up.any():
        return rows[:0]
    return named[list(map(tail.is_subtotal, table.cells(named), adds_up))]
