"""Telling what a column is worth: ids, free text, and numbers that stand in for a gap."""

import re

import numpy as np

_RECORD = "(row|serial|record|case|sample|order|invoice|account|customer|user|client|patient|policy|ticket)"
_ID_NAME = re.compile(
    rf"(^| )(id|uu?id|guid)$|^(id|unnamed|row ?names)\b|{_RECORD} ?(id|key|number|num|no|nr|#)$|编号|序号"
)
_COUNTER_NAME = re.compile(r"^(index|idx|row)$|(^| )(key|no|nr|#)$")  # also a price index, or nitric oxide
_NINES = re.compile(r"-9\.0|-?9{2,}\.(0|9+)")
_FEW_ROWS = 10


def _in_words(name: object) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()))


def number_is_id(name: object, rows: int, distinct: np.ndarray) -> bool:
    """Whether numbers name their rows. Both the column's name and its values must say so."""
    if len(distinct) < max(_FEW_ROWS, 0.9 * rows) or (distinct % 1).any():
        return False
    counts_rows = len(distinct) == rows and np.ptp(distinct) < 2 * rows  # a split leaves holes in the count
    return bool(_ID_NAME.search(_in_words(name)) or (counts_rows and _COUNTER_NAME.search(_in_words(name))))


def text_flaw(name: object, labels: list[str], rows: int) -> str | None:
    """Return why a column of `rows` cells with these distinct labels teaches nothing, if so."""
    if len(labels) < max(_FEW_ROWS, 0.5 * rows):
        return None
    sample = labels[:200]
    if np.mean([len(label.split()) for label in sample]) >= 4 or np.mean([len(label) for label in sample]) > 60:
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
    gap, spread = abs(others[0] - value), abs(others[-1] - others[0])
    many = len(others) >= 10
    nines = is_nines(value)
    if value > 0:
        prices = np.mean(np.floor(others) % 10 == 9) > 0.5 or np.mean(np.isclose(others % 1, 0.99)) > 0.5
        return nines and not prices and gap > spread * (0.5 if many else 2)
    plain = nines or value % 100 == 0 or (value == -1 and many)
    if plain and others[0] >= 0 and (many or nines):  # the only negative number
        return bool(gap > (1.5 * abs(others[:10][-1] - others[0]) if value == -1 else min(spread, 8)))
    return bool((plain or many) and gap > spread * (0.5 if nines else 1 if plain and many else 10))
