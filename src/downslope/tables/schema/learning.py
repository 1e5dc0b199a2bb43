"""Learning what a training column is, and whether it is worth using."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from downslope.tables.cells.dates import durations
from downslope.tables.cells.labels import GAPS, GAPS_AMONG_NUMBERS, GAPS_OR_LABELS, are_booleans
from downslope.tables.cells.numbers import are_points, numbers_among
from downslope.tables.cells.series import are_whole, factorize, floats, kind_of, text_cells
from downslope.tables.cells.text import without
from downslope.tables.guesses import Origin
from downslope.tables.schema.column import CONVENTIONS, Column, keys

_RECORD = "(row|serial|record|case|sample|order|invoice|account|customer|user|client|patient|policy|ticket)"
_ID_NAME = re.compile(rf"\b(id|uu?id|guid)$|^(id|unnamed|rownames)\b|{_RECORD} ?(id|key|number|num|no|nr|#)$|编号|序号")
_COUNTER_NAME = re.compile(r"^(index|idx|row)$|(^| )(key|no|nr|#)$")  # also a price index, or nitric oxide
_NINES = re.compile(r"-9\.0|-?9{2,}\.(0|9+)")
_FEW_ROWS = 10


def learn_column(name: Hashable, series: pd.Series, origin: Origin) -> tuple[Column, str | None]:
    """Return what a typed column is, and the reason to leave it out if there is one."""
    kind, spelling = kind_of(series), origin.spelling(name)
    asked = spelling.kind is not None or kind == "category"
    column, flaw = Column(name, "category", gap_words=tuple(origin.missing)), None
    if kind in ("number", "date", "boolean"):
        convention = spelling.convention if spelling.convention in CONVENTIONS[kind] else None
        column = replace(column, kind=kind, convention=convention)
    if kind == "time" or (kind == "text" and not asked and _are_times(series)):
        column = replace(column, kind="number", clock=True)
    elif kind == "number":
        values = floats(series)
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        stand_ins = {*find_stand_ins(distinct, counts), *numbers_among(origin.missing)}
        stand_ins -= set(numbers_among(origin.not_missing))
        percent = 1 if spelling.unit != "%" and are_points(values) else 0.01
        column = replace(column, unit=spelling.unit, percent=percent, stand_ins=tuple(sorted(stand_ins)))
        flaw = "an id" if not asked and _number_is_id(name, len(values), distinct) else None
    elif kind in ("text", "category"):
        labels = factorize(series)[1]
        flaw = None if asked else _text_flaw(name, labels, series.count())
        if not asked and len(labels) == 2 and are_booleans(labels):
            column = replace(column, kind="boolean")
        elif not flaw:
            column = _with_labels(column, labels, series.hasnans, origin.keep_case)
    return column, _sameness(series) or flaw


def _sameness(series: pd.Series) -> str | None:
    """Return "empty" or "constant" if it is. One value among gaps is neither: where it is present may matter."""
    if series.hasnans:
        return "empty" if series.isna().all() else None
    starts_alike = series.iloc[:100].nunique() == 1
    return "constant" if starts_alike and (series == series.iloc[0]).all() else None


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


def _in_words(name: object) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()))


def _number_is_id(name: object, rows: int, distinct: np.ndarray) -> bool:
    """Whether numbers name their rows. Both the column's name and its values must say so."""
    if len(distinct) < max(_FEW_ROWS, 0.9 * rows) or not are_whole(distinct):
        return False
    counts_rows = len(distinct) == rows and np.ptp(distinct) < 2 * rows  # a split leaves holes in the count
    return bool(_ID_NAME.search(_in_words(name)) or (counts_rows and _COUNTER_NAME.search(_in_words(name))))


def _text_flaw(name: object, labels: list[str], rows: int) -> str | None:
    """Return why a column of `rows` cells with these distinct labels teaches nothing, if so."""
    if len(labels) < max(_FEW_ROWS, 0.5 * rows):
        return None
    sample = labels[:200]
    words, letters = [len(label.split()) for label in sample], [len(label) for label in sample]
    if np.mean(words) >= 4 or np.mean(letters) > 60:
        return "free text"
    if _ID_NAME.search(_in_words(name)):
        return "an id"
    return "text that never recurs" if len(labels) > 0.98 * rows else None


def is_nines(number: float) -> bool:
    return bool(_NINES.fullmatch(repr(number)))


def find_stand_ins(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return the numbers, such as -200 or 999, that are repeated and far from all others. `distinct` is sorted."""
    found = []
    for values, repeats in ((distinct, counts), (distinct[::-1], counts[::-1])):
        # Surveys stack several codes at one end, as in -999 and -99.
        for end in range(min(2, len(values) - 2)):
            if repeats[end] < 2 or not _stands_in(float(values[end]), values[end + 1 :]):
                break
            found.append(float(values[end]))
    return found


def _stands_in(value: float, others: np.ndarray) -> bool:
    """Whether the value at one end of a column is a code. `others` run from the nearest to the farthest."""
    if value == 0 or (value > 0) != (value > others[0]):
        return False
    distance, spread = abs(others[0] - value), abs(others[-1] - others[0])
    many, nines = len(others) >= 10, is_nines(value)
    if value > 0:
        return nines and not _are_prices(others) and distance > spread * (0.5 if many else 2)
    plain = nines or value % 100 == 0 or (value == -1 and many)
    is_only_negative = others[0] >= 0
    if plain and is_only_negative and (many or nines):
        if value == -1:  # it must not simply continue the lowest values
            return bool(distance > 1.5 * (others[9] - others[0]))
        return bool(distance > min(spread, 8))
    # The less it looks like a code, the farther out it must lie.
    spreads = 0.5 if nines else 1 if plain and many else 10
    return bool((plain or many) and distance > spreads * spread)


def _are_prices(values: np.ndarray) -> bool:
    """Whether most end in 9 or .99, so that 999 is one of them."""
    ends_in_nine, ends_in_cents = np.floor(values) % 10 == 9, np.isclose(values % 1, 0.99)
    return bool(max(ends_in_nine.mean(), ends_in_cents.mean()) > 0.5)
