"""Dates in any common order and spelling, and times of day."""

from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.guesses import ORDERS

DATE = np.dtype("datetime64[us]")
FIRST_YEAR = 1950  # of those written with two digits. It is fixed, so that a saved model reads them alike every year.

_ISO = r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?|\d{8}T\d{4}.*"
_OTHER = r"(\d{1,4}(/\d\d?/|-\d\d?-|\. ?\d\d?\. ?|年\d\d?月)\d+|\d{1,4}\W?[A-Za-z]{3,9}\W+\d|[A-Za-z]{3,9}\W+\d).*"
_CLOCK = (
    r"^(?P<h>[01]?\d|2[0-4])(?::(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?|\.(?P<m2>[0-5]\d)\.00)"
    r" ?(?P<half>[AaPp][Mm])?$"
)
_BY_ORDER = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}
_IN_ANY_ORDER = [
    "%Y %m %d",
    "%Y %b %d",
    "%d %b %Y",
    "%d %b %y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%b %Y",
    "%B %Y",
]
_TIMES = ["", " %H %M", " %H %M %S", " %H %M %S %f", " %I %M %p", " %I %M %S %p"]


def _shapes(text: pd.Series) -> pd.Series:
    """Reduce "31 Jan 2024" to "n w N"."""
    for pattern, sign in [("[A-Za-z]{4,}", "_"), ("[A-Za-z]+", "w"), (r"\d{3,}", "N"), (r"\d+", "n")]:
        text = text.str.replace(pattern, sign, regex=True)
    return text


def _formats_by_shape(order: str) -> dict[str, str]:
    formats = [day + time for day, time in product(_BY_ORDER[order] + _IN_ANY_ORDER, _TIMES)]
    examples = pd.Series([datetime(2000, 9, 1).strftime(format) for format in formats])
    return dict(zip(_shapes(examples), formats, strict=True))


_FORMATS = {order: _formats_by_shape(order) for order in ORDERS}


class Dates:
    """A column of text, examined as dates. Times with a zone become UTC.

    Attributes:
        valid: Which cells are dates.
        convention: The order of day, month and year, if the column shows it.
        ambiguous: One of the cells that depend on the order, if there are any.
        short_years: Whether any year has only two digits.
    """

    def __init__(self, cells: pa.Array) -> None:
        self._codes, distinct = pd.factorize(pd.Series(cells, dtype="str"))
        text = pd.Series(distinct)
        iso = text.str.fullmatch(_ISO)
        self._iso = _parse(text.where(iso).str.replace(" UTC", "Z"), "ISO8601")
        rest = text[~iso]
        self._rest = rest[rest.str.fullmatch(_OTHER)].str.replace(r"[^A-Za-z\d]+", " ", regex=True).str.strip()
        self._shapes = _shapes(self._rest)
        self._by_order: dict[str, np.ndarray] = {}

        open_ended = self._rest[self._shapes.str.startswith("n n ")]
        fields = pc.split_pattern(pa.array(open_ended, pa.string()), " ", max_splits=2)
        first, second = (pc.list_element(fields, i).cast(pa.int8()).to_numpy() for i in (0, 1))
        differ = first != second
        self.convention = _evident_order(first[differ], second[differ])
        self.ambiguous: str | None = text[open_ended.index[differ.argmax()]] if differ.any() else None
        self.short_years = any("%y" in _FORMATS["dmy"].get(shape, "") for shape in self._shapes.unique())
        self.valid = ~np.isnat(self.read(self.convention))

    def read(self, order: str | None) -> np.ndarray:
        """Return the dates, with NaT for every other cell."""
        order = order or "dmy"
        if order not in self._by_order:
            dates = self._by_order[order] = np.append(self._iso, np.array("NaT", DATE))
            for format, cells in self._rest.groupby(self._shapes.map(_FORMATS[order])):
                dates[cells.index] = _parse(cells, str(format))
        return self._by_order[order][self._codes]


def _parse(text: pd.Series, format: str) -> np.ndarray:
    dates = pd.to_datetime(text, format=format, errors="coerce", utc=True)
    if "%y" in format:
        dates = dates.mask(dates.dt.year >= FIRST_YEAR + 100, dates - pd.DateOffset(years=100))
    return to_naive(dates)


def to_naive(dates: pd.Series) -> np.ndarray:
    """Return dates as `datetime64[us]`, in UTC if they have a zone."""
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy(DATE, copy=True)


def _evident_order(first: np.ndarray, second: np.ndarray) -> str | None:
    """Return the order that the first two fields of distinct dates show, if they do."""
    if (first > 31).sum() > len(first) / 10:
        return "ymd"
    if (first > 12).sum() != (second > 12).sum():
        return "dmy" if (first > 12).sum() > (second > 12).sum() else "mdy"
    # Monthly figures: the first of each month, rather than the first twelve days of each January.
    for order, days in (("dmy", first), ("mdy", second)):
        if len(days) > 12 and (days == 1).all():
            return order
    return None


def hours(cells: pa.Array) -> np.ndarray:
    """Return times of day such as 18:30 or 6:30 pm as hours, with NaN for every other cell."""
    parts = dict(zip(["h", "m", "s", "m2", "half"], pc.extract_regex(cells, _CLOCK).flatten(), strict=True))
    h, m, s, m2 = (
        pc.utf8_lpad(parts[name], 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for name in ("h", "m", "s", "m2")
    )
    half = pc.utf8_lower(parts["half"]).fill_null("").to_numpy(zero_copy_only=False)
    return np.where(half == "", h, h % 12 + 12 * (half == "pm")) + (m + m2) / 60 + s / 3600
