"""Learning what a training column is, and whether it is worth using."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from downslope.tables.cells.dates import Dates, hours, to_naive
from downslope.tables.cells.kinds import examine, settle, without
from downslope.tables.cells.labels import (
    GAPS,
    GAPS_AMONG_NUMBERS,
    GAPS_OR_LABELS,
    are_booleans,
    case_matters,
    label_key,
)
from downslope.tables.cells.numbers import numbers_among
from downslope.tables.cells.series import factorize, floats, has_digits, holds_dates, holds_numbers, plain, text_cells
from downslope.tables.guesses import MARKS, ORDERS, Origin
from downslope.tables.schema.column import Column
from downslope.tables.schema.screening import find_stand_ins, number_is_id, text_flaw

Learned = tuple[Column, str | None]


def learn_column(name: Hashable, series: pd.Series, origin: Origin) -> Learned:
    """Return what a training column is, and the reason to leave it out if there is one."""
    spelling = origin.spelling(name)
    column = Column(name, "category", gap_words=tuple(origin.missing))
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _learn_labels(column, *factorize(series), origin, chosen=True)
    series = plain(series)
    if series.dtype.kind == "b":
        return replace(column, kind="boolean"), _sameness(series.nunique(), series.hasnans)
    if holds_dates(series):
        return _learn_dates(column, to_naive(series), origin.convention(name, ORDERS))
    if holds_numbers(series):
        column = replace(column, kind="number", convention=origin.convention(name, MARKS), unit=spelling.unit)
        return _learn_numbers(column, floats(series), series.index, origin)
    if spelling.doubt:
        raise ValueError(spelling.doubt)
    codes, labels = factorize(series)
    if not spelling.chosen and has_digits(labels) and (learned := _learn_from_text(column, series, origin)):
        return learned
    return _learn_labels(column, codes, labels, origin, spelling.chosen)


def _learn_from_text(column: Column, series: pd.Series, origin: Origin) -> Learned | None:
    """Learn numbers, dates or times of day that are still text. Return None for other text."""
    cells = without(text_cells(series), {*GAPS_AMONG_NUMBERS, *origin.missing})
    if examined := examine(cells):
        convention = examined.convention or settle(column.name, examined)
        if isinstance(examined, Dates):
            return _learn_dates(column, examined.read(convention), convention)
        column = replace(column, kind="number", convention=convention, unit=examined.unit)
        return _learn_numbers(column, examined.read(convention), series.index, origin)
    present = cells.drop_null()
    if np.isfinite(hours(present[:1000])).sum() > 0.95 * len(present[:1000]):
        return replace(column, kind="number", clock=True), _sameness(len(present.unique()), cells.null_count)
    return None


def _learn_dates(column: Column, dates: np.ndarray, order: str | None) -> Learned:
    gaps = np.isnat(dates)
    return replace(column, kind="date", convention=order), _sameness(len(pd.unique(dates[~gaps])), gaps.any())


def _learn_numbers(column: Column, values: np.ndarray, index: pd.Index, origin: Origin) -> Learned:
    gaps = np.isnan(values)
    distinct, counts = np.unique(values[~gaps], return_counts=True)
    stand_ins = {*find_stand_ins(distinct, counts), *numbers_among(origin.missing)}
    column = replace(column, stand_ins=tuple(sorted(stand_ins.difference(numbers_among(origin.not_missing)))))
    if not origin.spelling(column.name).chosen and number_is_id(column.name, values, distinct, index):
        return column, "an id"
    return column, _sameness(len(distinct), gaps.any())


def _learn_labels(column: Column, codes: np.ndarray, labels: pd.Index, origin: Origin, chosen: bool) -> Learned:
    is_real = ~labels.isin([*GAPS, *GAPS_OR_LABELS, *origin.missing])
    real, rows = labels[is_real], np.append(is_real, False)[codes].sum()
    if not chosen and (flaw := text_flaw(column.name, real, rows)):
        return column, flaw
    cased = origin.spelling(column.name).cased or case_matters(real[:1000])
    # A word such as "NA" is a level of its own only beside another kind of gap. Otherwise the gap is that
    # level, which gives the same result whether or not the reader of a new file keeps the word.
    words = {label_key(word, cased) for word in labels[labels.isin(GAPS_OR_LABELS)]}
    blank = (codes < 0).any() or labels.isin(GAPS).any()
    words = words if len(words) + blank > 1 else set()
    levels = {label_key(label, cased) for label in real[:1000]} | words
    if not chosen and are_booleans(levels):
        return replace(column, kind="boolean"), None
    return replace(column, words=tuple(sorted(words)), cased=cased), _sameness(len(levels), rows < len(codes))


def _sameness(distinct: int, gaps: object) -> str | None:
    """One value among gaps is not constant: where it is present may matter."""
    return "empty" if not distinct else "constant" if distinct == 1 and not gaps else None
