"""Telling which column a table with no header lacks, by where its numbers lie."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from downslope.tables.cells.numbers import Numerals
from downslope.tables.cells.series import floats, kind_of, text_cells
from downslope.tables.guesses import Log

SAME_COLUMNS = "give it the same columns, with an empty one where there is no value."
_SAMPLE_ROWS = 200
_CLEARLY = 0.5  # of one column's cells


def span(series: pd.Series) -> list[float]:
    """Return a column's least and greatest number, or nothing if it has none."""
    numbers = _numbers(series)
    numbers = numbers[~np.isnan(numbers)]
    return [float(numbers.min()), float(numbers.max())] if len(numbers) else []


def check_target_is_absent(
    frame: pd.DataFrame, spans: Sequence[list[float]], target: int, used: Collection[Hashable], log: Log
) -> None:
    """Refuse a table that is one column short if it seems to lack an unused column, and warn if it might."""
    if frame.empty or frame.columns.tolist() != list(range(len(spans) - 1)):
        return
    columns = [_numbers(series) for _, series in frame.iloc[:_SAMPLE_ROWS].items()]
    # A column before the absent one keeps its place, and one after it moves up.
    if_kept, if_moved = list(map(_misfit, columns, spans[:-1])), list(map(_misfit, columns, spans[1:]))
    misfits = np.append(0, np.cumsum(np.subtract(if_kept, if_moved)))
    in_use = pd.RangeIndex(len(spans)).isin(used)
    before = np.cumsum(in_use)
    misfits_of_rivals = np.where(~in_use & (before != before[target]), misfits, np.inf)  # these would move one in use
    rival, short = misfits_of_rivals.argmin(), "The table has no header, and one column fewer than in training."
    if misfits_of_rivals[rival] < misfits[target] - _CLEARLY:
        raise ValueError(f"{short} It seems to lack column {rival} rather than the target, so {SAME_COLUMNS}")
    if misfits_of_rivals[rival] < misfits[target] + _CLEARLY:
        text = f"{short} The target is taken to be the absent one. If it is column {rival}, {SAME_COLUMNS}"
        log.note("columns", text)


def _numbers(series: pd.Series) -> np.ndarray:
    if kind_of(series) == "number":
        return floats(series)
    return Numerals(text_cells(series.iloc[:_SAMPLE_ROWS])).read(".")


def _misfit(numbers: np.ndarray, ends: list[float]) -> float:
    """Return the share of cells that hold a number where training saw none."""
    low, high = ends or (np.inf, -np.inf)
    return float(np.mean((numbers < low) | (numbers > high)))
