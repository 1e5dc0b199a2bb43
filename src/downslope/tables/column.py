"""One column of a schema: learning its kind and format, and reading new cells with them."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from downslope.tables.cells import examine, strays, text_cells, without
from downslope.tables.typist import customary, doubt
from downslope.tables.dates import Dates, hours, to_naive
from downslope.tables.guesses import MARKS, ORDERS, Origin, Spelling, TableWarning, counted, listed
from downslope.tables.labels import (
    BOOLEANS,
    GAPS,
    GAPS_AMONG_NUMBERS,
    GAPS_OR_LABELS,
    are_booleans,
    case_matters,
    label_key,
)
from downslope.tables.numbers import Numerals, reread
from downslope.tables.screening import find_stand_ins, number_is_id, text_flaw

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

    def read(
        self, series: pd.Series, spelling: Spelling, marks: set[str | None]
    ) -> np.ndarray | pd.Categorical:
        """Return a column's clean values, however the reader of its file took them.

        `marks` are the conventions of the whole training table.
        """
        if self.kind == "category":
            return self._labels(series, spelling)
        series = _plain(series)
        if self.kind == "date" and _holds_dates(series):
            return to_naive(series)
        if self.kind != "date" and _holds_numbers(series):
            values = _floats(series)
            # A file saved under another convention outweighs training. A mere custom does not.
            doubtful = spelling.assumed == "custom" or (spelling.assumed and spelling.convention in marks)
            if doubtful and self.convention not in (None, spelling.convention):
                values = reread(values, spelling.all_marked, spelling.as_thousands)
        else:
            values = self._parse(series)
        return np.where(np.isin(values, self.stand_ins), np.nan, values) if self.stand_ins else values

    def _parse(self, series: pd.Series) -> np.ndarray:
        cells = without(text_cells(series), {*GAPS_AMONG_NUMBERS, *self.gap_words})
        if self.kind == "boolean":
            codes, labels = pd.factorize(pd.Series(cells, dtype="str"))
            values = np.array([*(BOOLEANS.get(key, np.nan) for key in _keys(labels, False)), np.nan])[codes]
        elif self.clock:
            values = hours(cells)
        else:
            examined = Dates(cells) if self.kind == "date" else Numerals(cells, self.unit)
            learned = self.convention if self.convention == "ymd" else examined.convention or self.convention
            values = examined.read(learned or _settle(self.name, examined))
        if len(bad := strays(cells, values)):
            message = (
                f"The column {self.name!r} held {'times' if self.clock else self.kind + 's'} in training, but has "
                f"{counted(len(bad), 'other cell')}, such as {listed(cells.take(bad[:50]).unique().to_pylist()[:3])}."
            )
            if len(bad) >= max(10, len(cells) / 2):
                raise ValueError(f"{message} Check that it is the right column.")
            warnings.warn(f"{message} They are taken as missing.", TableWarning, stacklevel=2)
        return values

    def _labels(self, series: pd.Series, spelling: Spelling) -> pd.Categorical:
        if spelling.lost:
            lost = series.index.to_series().map(dict(spelling.lost)).to_numpy()
            series = series.astype(object).mask(series.isna().to_numpy(), lost)
        codes, labels = _factorize(series)
        keys = _keys(labels, self.cased)
        gaps = {*GAPS, *GAPS_OR_LABELS, *self.gap_words}
        kept = [
            key if label not in gaps or key in self.words else None
            for label, key in zip(labels, keys, strict=True)
        ]
        merged, levels = pd.factorize(pd.Series(kept, dtype="str"), sort=True)
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], levels, validate=False)


def learn_column(name: Hashable, series: pd.Series, origin: Origin) -> tuple[Column, str | None]:
    """Return what a training column is, and the reason to leave it out if there is one."""
    spelling = origin.spelling(name)
    if spelling.doubt and not (_holds_numbers(series) or _holds_dates(series)):
        raise ValueError(spelling.doubt)
    mark, order = (spelling.convention if spelling.convention in known else None for known in (MARKS, ORDERS))
    column = Column(name, "number", mark, spelling.unit, gap_words=tuple(origin.missing))
    chosen = spelling.chosen or isinstance(series.dtype, pd.CategoricalDtype)
    if not isinstance(series.dtype, pd.CategoricalDtype):
        series = _plain(series)
    if types.is_bool_dtype(series.dtype):
        return Column(name, "boolean"), _sameness(series.nunique(), series.hasnans)
    if _holds_dates(series):
        return Column(name, "date", order, gap_words=column.gap_words), _date_sameness(to_naive(series))
    if _holds_numbers(series):
        return _learn_numbers(column, _floats(series), series.index, origin)

    codes, labels = _factorize(series)
    if not chosen and any(_has_digit(label) for label in labels[:100]):
        cells = without(text_cells(series), {*GAPS_AMONG_NUMBERS, *origin.missing})
        if examined := examine(cells):
            convention = examined.convention or _settle(name, examined)
            if isinstance(examined, Dates):
                return replace(column, kind="date", convention=convention), _date_sameness(
                    examined.read(convention)
                )
            column = replace(column, convention=convention, unit=examined.unit)
            return _learn_numbers(column, examined.read(convention), series.index, origin)
        if np.isfinite(hours(cells.drop_null()[:1000])).mean() > 0.95:
            return replace(column, convention=None, clock=True), _sameness(len(labels), cells.null_count > 0)
    return _learn_labels(name, codes, labels, chosen, origin)


def _has_digit(label: str) -> bool:
    return any(map(str.isdigit, label))


def _learn_numbers(
    column: Column, values: np.ndarray, index: pd.Index, origin: Origin
) -> tuple[Column, str | None]:
    gaps = np.isnan(values)
    distinct, counts = np.unique(values[~gaps], return_counts=True)
    stand_ins = {*find_stand_ins(distinct, counts), *_numbers(origin.missing)} - {
        *_numbers(origin.not_missing)
    }
    flaw = _sameness(len(distinct), gaps.any())
    if (
        not flaw
        and not origin.spelling(column.name).chosen
        and number_is_id(column.name, values, distinct, index)
    ):
        flaw = "an id"
    return replace(column, stand_ins=tuple(sorted(stand_ins))), flaw


def _learn_labels(
    name: Hashable, codes: np.ndarray, labels: pd.Index, chosen: bool, origin: Origin
) -> tuple[Column, str | None]:
    real = ~labels.isin([*GAPS, *GAPS_OR_LABELS, *origin.missing])
    rows = np.append(real, False)[codes].sum()
    column = Column(name, "category", gap_words=tuple(origin.missing))
    if not chosen and (flaw := text_flaw(name, labels[real], rows)):
        return column, flaw
    cased = origin.spelling(name).cased or case_matters(labels[real][:1000])
    # A word such as "NA" is a level of its own only beside another kind of gap. Otherwise the gap is that
    # level, which gives the same result whether or not the reader of a new file keeps the word.
    words = {label_key(word, cased) for word in labels[labels.isin(GAPS_OR_LABELS)]}
    blank = (codes < 0).any() or labels.isin(GAPS).any()
    words = words if len(words) + blank > 1 else set()
    levels = {label_key(label, cased) for label in labels[real][:1000]} | words
    if not chosen and are_booleans(levels):
        return replace(column, kind="boolean"), None
    return replace(column, words=tuple(sorted(words)), cased=cased), _sameness(len(levels), rows < len(codes))


def _sameness(distinct: int, gaps: bool) -> str | None:
    return "empty" if not distinct else "constant" if distinct == 1 and not gaps else None


def _date_sameness(dates: np.ndarray) -> str | None:
    return _sameness(len(pd.unique(dates[~np.isnat(dates)])), bool(np.isnat(dates).any()))


def _settle(name: Hashable, examined: Numerals | Dates) -> str | None:
    """Return the customary convention of a column that shows none, refusing it if there is no custom."""
    if not examined.ambiguous:
        return None
    if convention := customary(examined, separator=","):
        return convention
    raise ValueError(doubt(name, examined))


def _plain(series: pd.Series) -> pd.Series:
    """Give numbers and dates their own dtype, where they are held as objects or as categories."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if series.dtype == object and types.infer_dtype(series) in (
        "floating",
        "integer",
        "mixed-integer-float",
        "decimal",
    ):
        return pd.to_numeric(series).astype(np.float64)
    if series.dtype.kind == "m":
        return series.dt.total_seconds()
    if series.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: the column {series.name!r} holds complex numbers.")
    return series


def _holds_numbers(series: pd.Series) -> bool:
    return series.dtype.kind in "biuf"


def _holds_dates(series: pd.Series) -> bool:
    return series.dtype.kind == "M"


def _floats(series: pd.Series) -> np.ndarray:
    values = series.to_numpy(np.float64, na_value=np.nan)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _numbers(words: Sequence[str]) -> list[float]:
    values = Numerals(pa.array(words, pa.string())).read(".") if words else np.empty(0)
    return values[~np.isnan(values)].tolist()


def _factorize(series: pd.Series) -> tuple[np.ndarray, pd.Index]:
    codes, labels = pd.factorize(series.astype("str") if series.dtype == object else series)
    return codes, pd.Index(labels).astype("str").str.strip()


def _keys(labels: pd.Index, cased: bool) -> list[str]:
    """Return each label's key. "007", 7 and 7.0 share one, as a reader may make any of them from one cell."""
    keys = [label_key(label, cased) for label in labels.tolist()]
    if any(map(_has_digit, keys)):
        numbers = Numerals(pa.array(labels.tolist(), pa.string()), unit="").read(".")
        for i in np.flatnonzero(np.abs(numbers) < 2**53):
            keys[i] = repr(float(numbers[i])).removesuffix(".0")
    return keys
