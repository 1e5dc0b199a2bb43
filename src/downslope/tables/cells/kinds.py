"""Deciding whether a column of text holds numbers, dates or labels."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.cells.dates import LIKE_A_DATE, Dates
from downslope.tables.cells.labels import is_as_common
from downslope.tables.cells.numbers import Numerals
from downslope.tables.cells.text import as_mask, count_of, is_in, matches

_SAMPLE = 300
_FEW_CELLS = 1000  # reading all of these costs less than trying a sample first
_WORTH_TRYING = 0.4  # of the sample
_FEW_LEVELS = 50
_INFINITIES = [sign + word for sign in ("", "-") for word in ("inf", "Inf", "Infinity")]


def examine(cells: pa.Array, nones: int) -> Numerals | Dates | None:
    """Return the column as numbers or dates if it is that, but for a few stray cells.

    Gaps must be null, and `nones` counts those that were written "None".
    """
    present = cells.drop_null()
    if _are_codes(present) or _are_levels(present, nones):
        return None
    sample = present.take(np.arange(0, len(present), 1 + len(present) // _SAMPLE))
    is_small = len(present) <= _FEW_CELLS
    best: Numerals | Dates | None = None
    if is_small or Numerals(sample).valid.mean() > _WORTH_TRYING:
        best = Numerals(cells)
    found = best.valid.sum() if best else 0
    may_be_dates = found < len(present) and matches(sample, LIKE_A_DATE).mean() > _WORTH_TRYING
    if may_be_dates and (is_small or Dates(sample).valid.mean() > _WORTH_TRYING):
        dates = Dates(cells)
        best = dates if dates.valid.sum() > found and dates.are_plausible() else best
    return best if best and _few_strays(cells, best.valid) else None


def _are_codes(cells: pa.Array) -> bool:
    """Whether digits would lose something as numbers: zeros in front, or digits past the fifteenth."""
    head = cells[:1000]
    if not (len(head) and as_mask(pc.ascii_is_decimal(head)).all()):
        return False
    shortest, longest = (length.as_py() for length in pc.min_max(pc.binary_length(cells)).values())
    padded = matches(cells if shortest == longest else head, r"^0\d").mean()
    return bool(longest > 15 or padded > (0 if shortest == longest else 0.05))


def _are_levels(cells: pa.Array, nones: int) -> bool:
    """Whether a few numbers are labels: "None" is as common as they are, or 1.1 and 1.10 both recur."""
    if len(cells[:1000].unique()) > _FEW_LEVELS:
        return False
    if not (nones or count_of(cells, ".")):
        return False
    levels, rows = cells.value_counts()[:1000].flatten()
    counts = Counter(dict(zip(levels.to_pylist(), rows.to_pylist(), strict=True)))
    recurring = [cell for cell, count in counts.items() if count > 1 and re.fullmatch(r"\d+\.\d+", cell)]
    twins = sum(counts[f"{cell}0"] > 1 for cell in recurring)
    # Where many numbers have two spellings, two writers had their own habits.
    return 0 < twins <= max(2, len(counts) / 5) or is_as_common(nones, counts.values())


def _few_strays(cells: pa.Array, valid: np.ndarray) -> bool:
    """Whether the cells that are not values are slips, rather than labels such as the last of 1, 2, 3, "4+"."""
    good = valid.sum()
    bad = len(cells) - cells.null_count - good
    if bad and good:
        infinite = is_in(cells, _INFINITIES)
        bad, valid = bad - infinite.sum(), valid | infinite
    if bad <= 1 or bad >= good:
        return bool(bad < good)
    words = len(cells.filter(~valid).drop_null().unique())
    if len(cells.filter(valid).unique()) <= 10:
        return bool(bad <= max(0.005 * good, min(words, 0.1 * good)))
    return bool(bad <= 0.1 * good or words <= 3)  # "<0.1" or "trace" may fill much of a measurement
