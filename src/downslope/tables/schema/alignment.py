"""Telling which column a table with no header lacks, by where its numbers lie."""

import warnings
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from downslope.tables.cells.numbers import Numerals
from downslope.tables.cells.series import floats, holds_numbers, text_cells
from downslope.tables.guesses import TableWarning

_SAMPLE_ROWS = 200
_CLEARLY = 0.5  # of one column's cells


def span(series: pd.Series) -> list[float]:
    """Return a column's least and greatest number, or nothing if it has none."""
    numbers = _numbers(series)
    numbers = numbers[~np.isnan(numbers)]
    return [float(numbers.min()), float(numbers.max())] if len(numbers) else []


def check_target_is_absent(
    frame: pd.DataFrame, spans: Sequence[list[float]], target: int, used: Collection[Hashable]
) -> None:
    """Refuse a table that is one column short if it seems to lack an unused column, and warn if it might."""
    in_use = pd.RangeIndex(len(spans)).isin(used)
    before = np.cumsum(in_use)
    rivals = np.flatnonzero(~in_use & (before != before[target]))  # without these, a column in use would move
    if not len(rivals):
        return
    columns = [_numbers(series) for _, series in frame.iloc[:_SAMPLE_ROWS].items()]
    # A column before the absent one keeps its place, and one after it moves up.
    kept, moved = (np.array(list(map(_misfit, columns, part))) for part in (spans[:-1], spans[1:]))
    misfits = np.append(0, np.cumsum(kept - moved))
    rival = rivals[misfits[rivals].argmin()]
    short = "The table has no header, and one column fewer than the training table."
    fix = "give it the same columns, with an empty one where there is no value."
    if misfits[rival] < misfits[target] - _CLEARLY:
        raise ValueError(f"{short} It seems to lack column {rival} rather than the target, so {fix}")
    if misfits[rival] < misfits[target] + _CLEARLY:
        message = f"{short} The target is taken to be the absent one. If it is column {rival}, {fix}"
        warnings.warn(message, TableWarning, stacklevel=3)


def _numbers(series: pd.Series) -> np.ndarray:
    return floats(series) if holds_numbers(series) else Numerals(text_cells(series.iloc[:_SAMPLE_ROWS])).read(".")


def _misfit(numbers: np.ndarray, ends: list[float]) -> float:
    """Return the share of cells that hold a number where training saw none."""
    low, high = ends or (np.inf, -np.inf)
    return float(np.mean((numbers < low) | (numbers > high)))
