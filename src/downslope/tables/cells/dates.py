"""Dates in any common order and spelling, times of day and durations."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.cells.series import TEXT
from downslope.tables.cells.text import as_mask

_MONTH = "(?:JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]*"
_AND = r"(?:/|-|\. ?|年|月)"
_IN_ANY_ORDER = rf"^(?P<first>\d\d?){_AND}(?P<second>\d\d?){_AND}(?P<third>\d+)\.?"
_YEAR_FIRST = {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2", "ymd": r"\1-\2-\3"}
_ZONES = {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "CET": 1, "CEST": 2}
_RESPELLINGS = {
    r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\W+|\b(UTC|GMT)|\(.*\)|\[.*\]": "",
    rf"^(\d{{4}}){_AND}(\d\d?){_AND}(\d\d?)[.日]?": r"\1-\2-\3",
    r"(\d,? \d\d?)\.(\d\d)\b": r"\1:\2",  # 18.30
    r"( \d\d?:\d\d)\.(\d\d)$": r"\1:\2",  # 18.30.00
    r"(/\d{4}):": r"\1 ",  # as in web servers' logs
}
# Two-digit years run from 1950 to 2049. This is fixed, so that a saved model reads them alike every year.
_CENTURIES = {
    rf"^(\d\d?\W?{_MONTH}\W*|{_MONTH}\W+\d\d?\W+)(\d\d)([, ]|$)": r"\1'\2\3",
    r"^(\d\d-\d)": r"'\1",
    r"'([5-9]\d)": r"19\1",
    r"'([0-4]\d)": r"20\1",
}
# dateutil finds a date in almost any text, so it is shown only what has a month and a year.
_IS_DATE = rf"\d{{4}}\W(0?[1-9]-|1[0-2]-|{_MONTH}\W+)\d|(\d\w*\W*(OF )?)?{_MONTH}(.*\D)?\d{{4}}\b"
# Every cell that can be read as a date has one of these.
LIKE_A_DATE = rf"(?i)\d{_AND}\d+{_AND}\d|\d{{4}}[- ]\d|{_MONTH}.*\d|^\d{{5}}([.,]|$)|^\d{{8}}"
_DATE_NAME = re.compile(r"(?i)\b(date|datetime|timestamp|datum|fecha)\b|^day$|日期")
_RECENT_SERIALS = 18_264, 54_789  # 1950 to 2049
_NEAR = np.timedelta64(10 * 365, "D")
_FORMATS = "ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed"  # the last is slow
_DURATION = (
    r"^(?:(?P<days>-?\d+) DAYS?,? )?(?P<sign>[+-])?(?P<h>\d+)"
    r"(?::(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?|\.(?P<m2>[0-5]\d)\.00) ?(?P<half>[AP]M)?$"
)


class Dates:
    """A column of text, examined as dates. Times with a zone become UTC."""

    valid: np.ndarray  # which cells are dates
    convention: str | None  # the order of day, month and year, if the column shows it
    ambiguous: str | None  # one of the cells that depend on the order, if there are any
    serials: np.ndarray  # the distinct dates that are written as a spreadsheet's count of days

    def __init__(self, cells: pa.Array) -> None:
        self._codes, distinct = pd.factorize(pd.Series(cells, dtype=TEXT))
        text = pd.Series(distinct).str.removesuffix(".0")
        self._plain = _parse(text.where(text.str.match(r"\d{4}-\d\d($|-)|\d{8}($|T)")), "ISO8601")
        serials = text[text.str.fullmatch(r"\d{5}([.,]\d+)?")]
        seconds = np.round(serials.str.replace(",", ".").to_numpy(float) * 86_400)
        self.serials = np.datetime64("1899-12-30") + seconds.astype("timedelta64[s]")
        self._plain[serials.index], self._is_serial = self.serials, np.isin(self._codes, serials.index)
        self._by_order: dict[str, np.ndarray] = {}
        self._rest = text[np.isnat(self._plain)]
        self.convention, self.ambiguous, self.firm, self.short_years = None, None, True, False
        if len(self._rest):
            self._rest = _respelled(_upper(self._rest), _RESPELLINGS)
            self._find_order(text)
        self.valid = ~np.isnat(self.read(self.convention))

    def _find_order(self, text: pd.Series) -> None:
        parts = _parts(self._rest, _IN_ANY_ORDER)
        first, second = _number(parts["first"]), _number(parts["second"])
        differ = np.abs(first - second) > 0
        self.convention = _evident_order(first[differ], second[differ])
        self.firm = 4 * (np.maximum(first, second) > 12).sum() >= differ.sum()  # more than an odd cell shows the order
        self.ambiguous = text[self._rest.index[differ.argmax()]] if differ.any() else None
        self.short_years = not self._rest.str.contains(r"\d{4}").all()

    def are_plausible(self) -> bool:
        """Whether any serial numbers lie near the written dates. Otherwise a date has strayed among amounts."""
        written = self.read(self.convention)[self.valid & ~self._is_serial]
        if len(written) >= len(self.serials) or not len(written):
            return len(written) > 0
        near = (self.serials > written.min() - _NEAR) & (self.serials < written.max() + _NEAR)
        return bool(near.mean() > 0.9)

    def assume(self, agreed: str | None, separator: str | None) -> str | None:
        """Return an ambiguous column's order: that which other columns agree on, or day first if it has dots."""
        return agreed or ("dmy" if "." in str(self.ambiguous)[:3] else None)

    def read(self, order: str | None) -> np.ndarray:
        """Return the dates, with NaT for every other cell."""
        order = order or "dmy"
        if order not in self._by_order:
            dates = self._by_order[order] = np.append(self._plain, np.array("NaT", self._plain.dtype))
            text = self._year_first(order) if len(self._rest) else self._rest
            for format in _FORMATS:
                if len(text):
                    dates[text.index] = _parse(text, format)
                    text = text[np.isnat(dates[text.index])]
        return self._by_order[order][self._codes]

    def _year_first(self, order: str) -> pd.Series:
        """Return the cells that have yet to be read and may be dates, spelled so that no parser need guess."""
        text = _respelled(self._rest, {_IN_ANY_ORDER: _YEAR_FIRST[order], **_CENTURIES})
        text = text[text.str.match(_IS_DATE)]
        zones = "|".join(_ZONES)
        if not text.str.contains(zones).any():  # replacing goes cell by cell, in Python
            return text
        return text.str.replace(zones, lambda name: f"{_ZONES[name[0]]:+03}00", regex=True)


def look_like_serials(name: object, numbers: np.ndarray) -> bool:
    """Whether a column's name speaks of dates, and a spreadsheet would take all its numbers for recent ones."""
    if not _DATE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", str(name))):
        return False
    return bool(_RECENT_SERIALS[0] <= np.fmin.reduce(numbers) and np.fmax.reduce(numbers) < _RECENT_SERIALS[1])


def durations(cells: pa.Array) -> np.ndarray:
    """Return cells such as 6:30 pm, 26:30:00 or "1 day, 2:30:00" as hours, with NaN for every other cell."""
    parts = _parts(_upper(pd.Series(cells, dtype=TEXT)), _DURATION)
    days, h, m, m2, s = (_number(parts[name]) for name in ("days", "h", "m", "m2", "s"))
    am, pm = (as_mask(pc.equal(parts["half"], half)) for half in ("AM", "PM"))
    hours = np.where(am | pm, h % 12 + 12 * pm, h) + (m + m2) / 60 + s / 3600
    return 24 * days + np.where(as_mask(pc.equal(parts["sign"], "-")), -hours, hours)


def _upper(text: pd.Series) -> pd.Series:
    return text.str.upper().str.replace("[\u00a0\u202f]", " ", regex=True)


def _respelled(text: pd.Series, respellings: dict[str, str]) -> pd.Series:
    cells = pa.array(text)
    for spelling, usual in respellings.items():
        cells = pc.replace_substring_regex(cells, spelling, usual)
    return pd.Series(cells, text.index, TEXT).str.strip()


def _parts(text: pd.Series, pattern: str) -> dict[str, pa.Array]:
    found = pc.extract_regex(pa.array(text), pattern)
    return dict(zip(found.type.names, found.flatten(), strict=True))


def _number(digits: pa.Array) -> np.ndarray:
    return pc.utf8_lpad(digits, 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)


def _parse(text: pd.Series, format: str) -> np.ndarray:
    dates = pd.to_datetime(text, format=format, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)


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
