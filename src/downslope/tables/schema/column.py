"""One column of a schema, which reads new cells as it read those in training."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from downslope.tables.cells.dates import Dates, hours, to_naive
from downslope.tables.cells.kinds import settle, strays, without
from downslope.tables.cells.labels import BOOLEANS, GAPS, GAPS_AMONG_NUMBERS, GAPS_OR_LABELS, label_key
from downslope.tables.cells.numbers import Numerals, reread
from downslope.tables.cells.series import factorize, floats, has_digits, holds_dates, holds_numbers, plain, text_cells
from downslope.tables.guesses import MARKS, ORDERS, Spelling, TableWarning
from downslope.tables.wording import counted, listed

_CONVENTIONS = {"number": MARKS, "date": ORDERS, "boolean": (), "category": ()}


@dataclass(frozen=True)
class Column:
    """What training learned about one column.

    Attributes:
        name: Its name, or its position in a table with no header.
        kind: "number", "boolean", "category" or "date".
        convention: The decimal mark or date order, for cells that could be read either way.
        unit: The word that follows each number.
        clock: Whether the numbers are times of day, in hours.
        stand_ins: Numbers that mean a gap.
        gap_words: Words that mean a gap, beyond the usual ones.
        words: Which of "NA", "None" and "null" are labels.
        cased: Whether letter case tells labels apart.
    """

    name: Hashable
    kind: str
    convention: str | None = None
    unit: str | None = None
    clock: bool = False
    stand_ins: tuple[float, ...] = ()
    gap_words: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    cased: bool = False

    def __post_init__(self) -> None:
        sound = (
            self.convention in (None, *_CONVENTIONS[self.kind])
            and isinstance(self.unit, str | None)
            and all(isinstance(number, float) for number in self.stand_ins)
            and all(isinstance(word, str) for word in (*self.gap_words, *self.words))
        )
        if not sound:
            raise ValueError(f"The column {self.name!r} has an impossible format.")

    def read(self, series: pd.Series, spelling: Spelling, resaved: bool = False) -> np.ndarray | pd.Categorical:
        """Return a column's clean values, however the reader of its file took them.

        `resaved` says that other columns show this file to have another decimal mark than the training file.
        """
        if self.kind == "category":
            return self._labels(series, spelling)
        series = plain(series)
        if self.kind == "date" and holds_dates(series):
            return to_naive(series)
        if self.kind != "date" and holds_numbers(series):
            values = floats(series)
            if spelling.assumed and not resaved and self.convention not in (None, spelling.convention):
                values = reread(values, spelling.all_marked, spelling.as_thousands)
        else:
            values = self._parse(series, spelling)
        return np.where(np.isin(values, self.stand_ins), np.nan, values) if self.stand_ins else values

    def _parse(self, series: pd.Series, spelling: Spelling) -> np.ndarray:
        cells = without(text_cells(series), {*GAPS_AMONG_NUMBERS, *self.gap_words})
        if self.kind == "boolean":
            codes, labels = pd.factorize(pd.Series(cells, dtype="str"))
            values = np.array([*(BOOLEANS.get(key, np.nan) for key in _keys(labels, False)), np.nan])[codes]
        elif self.clock:
            values = hours(cells)
        else:
            examined = Dates(cells) if self.kind == "date" else Numerals(cells, self.unit)
            learned = self.convention if self.convention == "ymd" else examined.convention or self.convention
            if spelling.doubt and not learned:
                raise ValueError(spelling.doubt)
            values = examined.read(learned or settle(self.name, examined))
        self._report(cells, strays(cells, values))
        return values

    def _report(self, cells: pa.Array, bad: np.ndarray) -> None:
        if not len(bad):
            return
        examples = listed(cells.take(bad[:50]).unique().to_pylist()[:3])
        message = (
            f"The column {self.name!r} held {'time' if self.clock else self.kind}s in training, "
            f"but has {counted(len(bad), 'other cell')}, such as {examples}."
        )
        if len(bad) >= max(10, len(cells) / 2):
            raise ValueError(f"{message} Check that it is the right column.")
        warnings.warn(f"{message} They are taken as missing.", TableWarning, stacklevel=2)

    def _labels(self, series: pd.Series, spelling: Spelling) -> pd.Categorical:
        if spelling.lost:
            lost = series.index.to_series().map(dict(spelling.lost)).to_numpy()
            series = series.astype(object).mask(series.isna().to_numpy(), lost)
        codes, labels = factorize(series)
        keys = _keys(labels, self.cased)
        gaps = {*GAPS, *GAPS_OR_LABELS, *self.gap_words}
        kept = [
            key if label not in gaps or key in self.words else None for label, key in zip(labels, keys, strict=True)
        ]
        merged, levels = pd.factorize(pd.Series(kept, dtype="str"), sort=True)
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], levels, validate=False)


def _keys(labels: pd.Index, cased: bool) -> list[str]:
    """Return each label's key. "007", 7 and 7.0 share one, as a reader may make any of them from one cell."""
    keys = [label_key(label, cased) for label in labels.tolist()]
    if has_digits(labels):
        numbers = Numerals(pa.array(labels.tolist(), pa.string()), unit="").read(".")
        for i in np.flatnonzero(np.abs(numbers) < 2**53):
            keys[i] = repr(float(numbers[i])).removesuffix(".0")
    return keys
