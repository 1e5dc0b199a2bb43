"""Dates in any common order and spelling, and times of day."""

from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.guesses import ORDERS

DATE = np.dtype("datetime64[us]")

_ISO = r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?"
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
    """

    def __init__(self, cells: pa.Array) -> None:
        self._codes, distinct = pd.factorize(pd.Series(cells, dtype="str"))
        text = pd.Series(distinct)
        iso = text.str.fullmatch(_ISO)
        self._iso = _parse(text.where(iso).str.replace(" UTC", "Z"), "ISO8601")
        rest = text[~iso]
        self._rest = rest[rest.str.fullmatch(_OTHER)].str.replace(r"[^A-Za-z\d]+", " ", regex=True).str.strip()

        day, month = self._read_distinct("dmy"), self._read_distinct("mdy")
        differ = (day != month) & ~(np.isnat(day) & np.isnat(month))
        self.convention = _evident_order(day[differ], month[differ]) if differ.any() else None
        self.ambiguous: str | None = text[differ].iloc[0] if differ.any() else None
        self.valid = np.append(~np.isnat(month if self.convention == "mdy" else day), False)[self._codes]

    def read(self, order: str | None) -> np.ndarray:
        """Return the dates, with NaT for every other cell."""
        return np.append(self._read_distinct(order or "dmy"), np.array("NaT", DATE))[self._codes]

    def _read_distinct(self, order: str) -> np.ndarray:
        dates = self._iso.copy()
        if len(self._rest):
            for format, cells in self._rest.groupby(_shapes(self._rest).map(_FORMATS[order])):
                dates[cells.index] = _parse(cells, str(format))
        return dates


def _parse(text: pd.Series, format: str) -> np.ndarray:
    return to_naive(pd.to_datetime(text, format=format, errors="coerce", utc=True))


def to_naive(dates: pd.Series) -> np.ndarray:
    """Return dates as `datetime64[us]`, in UTC if they have a zone."""
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy(DATE, copy=True)


def _evident_order(day_first: np.ndarray, month_first: np.ndarray) -> str | None:
    failures = np.isnat(day_first).sum(), np.isnat(month_first).sum()
    if failures[0] != failures[1]:
        return "dmy" if failures[0] < failures[1] else "mdy"
    # Monthly figures: the first of each month, rather than the first twelve days of each January.
    for order, dates in (("dmy", day_first), ("mdy", month_first)):
        if len(dates) > 12 and (pd.DatetimeIndex(dates).day == 1).all():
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
