"""Learning what a training column is, and whether it is worth using."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from downslope.tables.cells.dates import durations
from downslope.tables.cells.kinds import without
from downslope.tables.cells.labels import GAPS, GAPS_AMONG_NUMBERS, GAPS_OR_LABELS, are_booleans
from downslope.tables.cells.numbers import are_points, numbers_among
from downslope.tables.cells.series import factorize, floats, kind_of, text_cells
from downslope.tables.guesses import Origin
from downslope.tables.schema.column import CONVENTIONS, Column, keys
from downslope.tables.schema.screening import find_stand_ins, number_is_id, text_flaw


def learn_column(name: Hashable, series: pd.Series, origin: Origin) -> tuple[Column, str | None]:
    """Return what a typed column is, and the reason to leave it out if there is one."""
    kind, spelling = kind_of(series), origin.spelling(name)
    asked = spelling.kind is not None or kind == "category"
    column, flaw = Column(name, "category", gap_words=tuple(origin.missing)), None
    if kind in ("number", "date", "boolean"):
        column = replace(
            column, kind=kind, convention=spelling.convention if spelling.convention in CONVENTIONS[kind] else None
        )
    if kind == "time" or (kind == "text" and not asked and _are_times(series)):
        column = replace(column, kind="number", clock=True)
    elif kind == "number":
        values = floats(series)
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        stand_ins = {*find_stand_ins(distinct, counts), *numbers_among(origin.missing)}
        stand_ins -= set(numbers_among(origin.not_missing))
        percent = 1 if spelling.unit != "%" and are_points(values) else 0.01
        column = replace(column, unit=spelling.unit, percent=percent, stand_ins=tuple(sorted(stand_ins)))
        flaw = "an id" if not asked and number_is_id(name, len(values), distinct) else None
    elif kind in ("text", "category"):
        labels = factorize(series)[1]
        flaw = None if asked else text_flaw(name, labels, series.count())
        if not asked and len(labels) == 2 and are_booleans(labels):
            column = replace(column, kind="boolean")
        elif not flaw:
            column = _with_labels(column, labels, series.hasnans, origin.keep_case)
    # One value among gaps is not constant: where it is present may matter.
    constant = not series.hasnans and (series == series.iloc[0]).all()
    return column, "empty" if not series.count() else "constant" if constant else flaw


def _are_times(series: pd.Series) -> bool:
    cells = without(text_cells(series.dropna()[:1000]), GAPS_AMONG_NUMBERS).drop_null()
    return pd.notna(durations(cells)).sum() > 0.95 * len(cells)


def _with_labels(column: Column, labels: list[str], has_gaps: bool, cased: bool) -> Column:
    key_of = dict(zip(labels, keys(labels, cased), strict=True))
    uses = Counter(key_of.values())
    # A word such as "NA" is a level of its own only beside another kind of gap. Otherwise the gap is that
    # level, which gives the same result whether or not the reader of a new file keeps the word.
    words = {key for label, key in key_of.items() if label in GAPS or label in GAPS_OR_LABELS}
    words = words if len(words) + has_gaps > 1 else set()
    exact = sorted(label for label, key in key_of.items() if uses[key] > 1)
    return replace(column, words=tuple(sorted(words)), exact=tuple(exact), cased=cased)
