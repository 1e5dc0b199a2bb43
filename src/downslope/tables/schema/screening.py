"""Telling what a column is worth: ids, constants, free text, and numbers that stand in for a gap."""

import re

import numpy as np
import pandas as pd

_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "index", "idx", "no", "nr", "row", "rowid", "unnamed", "#"}
_ID_PHRASE = re.compile(r"(row|serial|record|case|sample|order|invoice|account|customer) (number|num)|编号|序号")
_MEASURE_WORDS = {
    "x",
    "t",
    "age",
    "year",
    "month",
    "week",
    "day",
    "hour",
    "time",
    "step",
    "rank",
    "size",
    "count",
}
_NINES = re.compile(r"-9\.0|-?9{2,}\.(0|9+)")
_FEW_ROWS = 10


def _words(name: object) -> list[str]:
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())


def _named_as_id(name: object) -> bool:
    words = _words(name)
    if "index" in words and len(words) > 1:
        return False  # a price index
    ends = {*words[-1:], *({"id", "unnamed"} & {*words[:1]})}
    return bool(ends & _ID_WORDS or _ID_PHRASE.search(" ".join(words)))


def number_is_id(name: object, values: np.ndarray, distinct: np.ndarray, index: pd.Index) -> bool:
    """Whether whole numbers name their rows. That they all differ is not enough: a measurement's may too."""
    if len(distinct) < max(_FEW_ROWS, 0.9 * len(values)) or (distinct % 1).any():
        return False
    if _named_as_id(name):
        return True
    if len(distinct) < len(values) or _MEASURE_WORDS & set(_words(name)):
        return False
    # A counter rises with the rows from 0 or 1, in a split or a shuffle too as long as the frame keeps its index.
    rows = [np.arange(len(values)), *([index.to_numpy()] if pd.api.types.is_integer_dtype(index.dtype) else [])]
    return any((values == numbers + first).all() for numbers in rows for first in (0, 1))


def text_flaw(name: object, labels: pd.Index, rows: int) -> str | None:
    """Return why a column of `rows` cells with these distinct labels teaches nothing, if so."""
    if len(labels) < max(_FEW_ROWS, 0.5 * rows):
        return None
    sample = labels[:200]
    if np.mean([len(label.split()) for label in sample]) >= 4 or np.mean([len(label) for label in sample]) > 60:
        return "free text"
    return "an id" if len(labels) > 0.9 * rows or _named_as_id(name) else None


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
    nines = bool(_NINES.fullmatch(repr(value)))
    if value > 0:
        prices = np.mean(np.floor(others) % 10 == 9) > 0.5 or np.mean(np.isclose(others % 1, 0.99)) > 0.5
        return nines and not prices and gap > spread * (0.5 if many else 2)
    plain = nines or value % 100 == 0 or (value == -1 and many)
    if plain and others[0] >= 0 and (many or nines):  # the only negative number
        return bool(gap > (1.5 * abs(others[:10][-1] - others[0]) if value == -1 else min(spread, 8)))
    return bool((plain or many) and gap > spread * (0.5 if nines else 1 if plain and many else 10))
