"""One column of a schema, which reads new cells as it read those in training."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from downslope.notes import Fix
from downslope.tables.cells.column_types import note_strays
from downslope.tables.cells.dates import durations
from downslope.tables.cells.labels import BOOLEANS, GAPS, GAPS_AMONG_NUMBERS, GAPS_OR_LABELS, Labels, label_key
from downslope.tables.cells.numbers import Numerals, are_points, reread
from downslope.tables.cells.series import EXACT, factorize, floats, kind_of, text_cells
from downslope.tables.cells.text import without
from downslope.tables.guesses import MARKS, ORDERS, Log, Spelling
from downslope.tables.wording import listed

CONVENTIONS = {"number": MARKS, "date": ORDERS, "boolean": (), "category": ()}


@dataclass(frozen=True)
class Column:
    """What training learned about one column."""

    name: Hashable  # or its position, in a table with no header
    kind: str  # "number", "boolean", "category" or "date"
    convention: str | None = None  # the decimal mark or date order, for cells that could be read either way
    unit: str | None = None  # the word or sign beside each number
    percent: float = 1.0  # what 1% is among these numbers
    clock: bool = False  # the numbers are times of day or durations, in hours
    stand_ins: tuple[float, ...] = ()  # numbers that mean a gap
    gap_words: tuple[str, ...] = ()  # words that do, beyond the usual ones
    words: tuple[str, ...] = ()  # those such as "NA" that are labels here
    exact: tuple[str, ...] = ()  # labels that only their spelling tells apart, such as 1.1 and 1.10
    cased: bool = False  # letter case tells all labels apart

    def __post_init__(self) -> None:
        sound = (
            self.convention in (None, *CONVENTIONS[self.kind])
            and self.percent in (1, 0.01)
            and all(isinstance(number, float) for number in self.stand_ins)
            and all(isinstance(word, str) for word in (self.unit or "", *self.gap_words, *self.words, *self.exact))
        )
        if not sound:
            raise ValueError(f"The column {self.name!r} has an impossible format.")

    def spelling(self) -> Spelling:
        """Return how its cells were written in training."""
        return Spelling(self.kind, self.convention, unit=self.unit, percent=self.percent)

    def is_contradicted_by(self, spelling: Spelling) -> bool:
        """Whether new cells show the other decimal mark."""
        return {self.convention, spelling.convention} == set(MARKS) and not spelling.assumed

    def must_parse(self, series: pd.Series) -> bool:
        """Whether these cells have yet to be read as numbers or dates."""
        ready = ("date",) if self.kind == "date" else ("number", "boolean", "time")
        return self.kind in ("date", "number") and not self.clock and kind_of(series) not in ready

    def read(self, series: pd.Series, spelling: Spelling, log: Log, resaved: bool = False) -> np.ndarray | Labels:
        """Return the clean values of a column that needs no parsing, however the reader of its file took them.

        `resaved` says that other columns show this file to have another decimal mark than the training file.
        """
        found = kind_of(series)
        if found == "number" and spelling.unit == "%" and spelling.percent != self.percent:
            series = (series * 100).round(12)
        if self.kind == "category":
            return self._labels(series, spelling, log)
        if self.kind == "date":
            return (series.dt.tz_convert(None) if series.dt.tz else series).to_numpy("datetime64[us]")
        if found == "time":
            return series.dt.total_seconds().to_numpy() / (3600 if self.clock else 1)
        if found not in ("number", "boolean"):
            return self._times_or_booleans(series, log)
        values = floats(series)
        if spelling.as_thousands is not None and not resaved and self.convention not in (None, spelling.convention):
            values = reread(values, spelling.all_marked, spelling.as_thousands)
        changed = spelling.unit != self.unit if spelling.unit else self.unit == "%" and are_points(values)
        if self.unit and changed:
            now = repr(spelling.unit) if spelling.unit else "bare numbers, of which 1 is 100%"
            log.note("unit", f"The column {self.name!r} had {self.unit!r} in training, and has {now}.", self.name)
        return np.where(np.isin(values, self.stand_ins), np.nan, values) if self.stand_ins else values

    def _times_or_booleans(self, series: pd.Series, log: Log) -> np.ndarray:
        cells = without(text_cells(series), {*GAPS_AMONG_NUMBERS, *self.gap_words})
        if self.clock:
            values = durations(cells)
        else:
            codes, labels = factorize(series)
            values = np.array([*(BOOLEANS.get(key, np.nan) for key in keys(labels, False)), np.nan])[codes]
        note_strays(series, "time" if self.clock else "boolean", cells, values, log)
        return values

    def _labels(self, series: pd.Series, spelling: Spelling, log: Log) -> Labels:
        if spelling.lost:
            lost = series.index.to_series().map(dict(spelling.lost)).to_numpy()
            series = series.astype(object).mask(series.isna().to_numpy(), lost)
        if self.exact and kind_of(series) == "number":
            text = f"The column {self.name!r} holds numbers, which cannot tell {listed(self.exact)} apart."
            log.note("merged", text, self.name, fix=Fix("To read it as text", "kinds", {self.name: "category"}))
        return self.levels(*factorize(series))

    def levels(self, codes: np.ndarray, labels: list[str]) -> Labels:
        exact, gaps = set(self.exact), GAPS.union(GAPS_OR_LABELS, self.gap_words)
        levels, places = dict[str, int](), []
        for label, key in zip(labels, keys(labels, self.cased), strict=True):
            is_gap = label in gaps and key not in self.words and label not in exact
            level = label if label in exact else key
            places.append(-1 if is_gap else levels.setdefault(level, len(levels)))
        return Labels(np.array([*places, -1], np.int32)[codes], list(levels))


def keys(labels: list[str], cased: bool) -> list[str]:
    """Return each label's key. "007", 7 and 7.0 share one, as a reader may make any of them from one cell."""
    result = [label_key(label, cased) for label in labels]
    if re.search(r"\d", "".join(labels)):
        numbers = Numerals(pa.array(labels, pa.string()), word="").read(".", percent=1)
        for i in np.flatnonzero(np.abs(numbers) < EXACT):
            result[i] = repr(float(numbers[i])).removesuffix(".0")
    return result
