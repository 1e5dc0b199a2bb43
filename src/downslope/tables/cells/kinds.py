"""Deciding whether a column of text holds numbers, dates or labels."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.cells.dates import Dates
from downslope.tables.cells.labels import GAPS_AMONG_NUMBERS
from downslope.tables.cells.numbers import Numerals, are_codes

_SAMPLE = 300


def is_in(cells: pa.Array, words: Collection[str]) -> np.ndarray:
    """Return which cells are among `words`."""
    return pc.is_in(cells, pa.array(list(words), cells.type)).to_numpy(zero_copy_only=False)


def without(cells: pa.Array, words: Collection[str] = GAPS_AMONG_NUMBERS) -> pa.Array:
    """Return the cells with `words` made null."""
    gaps = is_in(cells, words)
    return pc.if_else(gaps, None, cells) if gaps.any() else cells


def strays(cells: pa.Array, values: np.ndarray) -> np.ndarray:
    """Return the positions of the cells that held something, but gave no value."""
    return np.flatnonzero(pd.isna(values) & cells.is_valid().to_numpy(zero_copy_only=False))


def examine(cells: pa.Array) -> Numerals | Dates | None:
    """Return the column as numbers or dates if it is that, but for a few stray cells. Gaps must be null."""
    present = cells.drop_null()
    if not len(present) or are_codes(present):
        return None
    sample = present.take(np.arange(0, len(present), 1 + len(present) // _SAMPLE))
    if not pc.any(pc.match_substring_regex(sample, r"\p{Nd}")).as_py():
        return None
    for reader in (Numerals, Dates):
        if len(sample) == len(present) or reader(sample).valid.mean() > 0.4:
            examined = reader(cells)
            if _few_strays(cells, examined.valid):
                return examined
    return None


def _few_strays(cells: pa.Array, valid: np.ndarray) -> bool:
    """Whether the cells that are not values are slips, rather than labels such as the last of 1, 2, 3, "4+"."""
    good = valid.sum()
    bad = len(cells) - cells.null_count - good
    if bad <= 1 or bad >= good:
        return bool(bad < good)
    words = len(cells.filter(~valid).drop_null().unique())
    if len(cells.filter(valid).unique()) <= 10:
        return bool(bad <= max(0.005 * good, min(words, 0.1 * good)))
    return bool(bad <= 0.1 * good or words <= 3)  # "<0.1" or "trace" may fill much of a measurement


def doubt(name: Hashable, examined: Numerals | Dates) -> str:
    """Say why a column cannot be read without a flag."""
    if isinstance(examined, Dates):
        cause, fix = "day first or month first", "--dates dmy or --dates mdy (dates= in read_table)"
    else:
        cause, fix = "thousands or decimals", "--decimal . or --decimal , (decimal= in read_table)"
    return f"The column {name!r} is ambiguous: {examined.ambiguous!r} could be {cause}. Pass {fix}."


def customary(examined: Numerals | Dates, separator: str | None) -> str | None:
    """Return the convention that custom gives an ambiguous column, where there is a firm custom."""
    assert examined.ambiguous is not None
    if isinstance(examined, Dates):
        return "dmy" if "." in examined.ambiguous[:3] else None
    if separator == ",":
        return "."
    return examined.likely_mark() or ("." if "." in examined.ambiguous and separator != ";" else None)


def settle(name: Hashable, examined: Numerals | Dates) -> str | None:
    """Return the customary convention of a frame's column that shows none, refusing it if there is no custom."""
    if not examined.ambiguous:
        return None
    if convention := customary(examined, separator=","):
        return convention
    raise ValueError(doubt(name, examined))
