"""Numbers as people write them: 1,234.5 or 1.234,5 or (12) or $5 or 7% or 3 kg."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.cells.text import as_mask, byte_from_end, count_of, matches, with_sign_replaced

_OTHER = {".": ",", ",": "."}
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?|,\d+)([eE][+-]?\d+)?$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACED = r"^[+-]?\d{1,3}([ '’]\d{3})+([.,]\d+)?$"
_SIGN = r"\s*(?P<sign>[A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł|Kč|元|円)\s*"
_SAME_SIGN = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "kr.": "kr"}
_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*((?:[^\W\d]|[°/])\D{0,11}[23]?)")


class Numerals:
    """A column of text, examined as numbers. Only a cell such as 1,234 depends on the decimal mark."""

    valid: np.ndarray  # which cells are numbers
    convention: str | None  # the decimal mark, if the column shows it
    ambiguous: str | None  # one of the cells that depend on the mark, if there are any
    units: list[str]  # the currency or percent signs beside the numbers, or else the word that follows them

    def __init__(self, cells: pa.Array, word: str | None = None) -> None:
        self.units, self._percents = [], np.zeros(len(cells), bool)
        parsed = _parse_plain(cells)
        if parsed is None:
            dollars = bool(matches(cells[:100], r"^\W*[$£¥]").any())
            cells = self._undress(cells, _common_word(cells) if word is None else word)
            parsed = _parse_plain(cells) or _parse_grouped(cells)
            parsed.shows["."] += dollars and not parsed.shows[","]
        self._cells, self._values, self._either = cells, parsed.values, parsed.either
        points, commas = parsed.shows["."], parsed.shows[","]
        self.valid = np.isfinite(self._values)
        self.convention = None if points == commas else "." if points > commas else ","
        self.firm = 4 * max(points, commas) >= self._either.sum()  # more than an odd cell shows the mark
        self.mixed = bool(points and commas)  # some cells have decimal points and others decimal commas
        self.ambiguous = cells[int(self._either.argmax())].as_py() if self._either.any() else None
        self.all_marked = bool(self.ambiguous and (self._either == self.valid).all())

    def likely_mark(self) -> str | None:
        """Return the decimal mark that an ambiguous column's mix of 987 and 1,234 points to, if it does."""
        if not self.ambiguous:
            return None
        mark, bare = self.ambiguous[-4], np.abs(self._values[self.valid & ~self._either])
        if (bare >= 1000).any():
            return mark  # whoever marks thousands marks them all
        # A writer that shortens 12.000 to 12 also shortens 1.230, which would have settled the question.
        if bare.any() and matches(self._cells.filter(self._either), "0$").any():
            return _OTHER[mark]
        return None

    def assume(self, agreed: str | None, separator: str | None) -> str | None:
        """Return an ambiguous column's decimal mark: that which other columns agree on, or else a firm custom's."""
        mark, likely = str(self.ambiguous)[-4], self.likely_mark()
        customary = "." if mark == "." and separator != ";" else None
        chosen = agreed or ("." if separator == "," else likely or customary)
        # 987 beside 12.000 speaks against decimals, whatever the other columns say.
        contradicted = chosen == mark and likely not in (None, mark)
        return None if contradicted else chosen

    def read(self, mark: str | None, percent: float = 0.01) -> np.ndarray:
        """Return the numbers, with NaN for every other cell. `percent` is what 1% is read as."""
        values = np.where(self.valid, self._values, np.nan)
        if self.ambiguous:
            thousands = self._either & _third_place_follows(self._cells, _OTHER[mark or "."])
            values[thousands] = np.round(values[thousands] * 1000)
        if percent != 1 and self._percents.any() and not are_points(values[~self._percents]):
            values[self._percents] = np.round(values[self._percents] * percent, 15)
        return values

    def _undress(self, cells: pa.Array, word: str | None) -> pa.Array:
        """Strip cells down to a minus, digits and marks, and keep what they wore."""
        dressed = matches(cells, r"[^\d.,eE+-]|-$")
        text = pc.utf8_normalize(cells.filter(dressed), "NFKC")
        signs = pc.extract_regex(text, _SIGN).flatten()[0]
        self._percents[dressed] = as_mask(pc.equal(signs, "%"))
        if self._percents.sum() > (len(cells) - cells.null_count) / 2:
            self._percents[:] = True  # the others lack only the sign
            self.units = ["%"]
        elif currencies := set(signs.drop_null().unique().to_pylist()) - {"%"}:
            self.units = sorted({_SAME_SIGN.get(sign, sign) for sign in currencies})
        elif word and pc.any(pc.ends_with(text, word)).as_py():
            self.units = [word]
        steps = [(rf"\s*\Q{word}\E$", "")] if word else []
        for pattern, replacement in [*steps, (_SIGN, ""), (r"^[−–]", "-"), (r"^\((.+)\)$|^(.+)-$", r"-\1\2")]:
            text = pc.replace_substring_regex(text, pattern, replacement)
        text = pc.if_else(matches(text, _SPACED), pc.replace_substring_regex(text, "[ '’]", ""), text)
        return pc.replace_with_mask(cells, pa.array(dressed), text)


class _Parsed(NamedTuple):
    values: np.ndarray  # taking the mark of an ambiguous cell for a decimal mark
    either: np.ndarray  # which cells are ambiguous
    shows: dict[str, int]  # how many cells show each decimal mark


def _parse_plain(cells: pa.Array) -> _Parsed | None:
    """Parse a column whose cells are all digits with at most one mark, which is several times quicker."""
    for mark in _OTHER:
        try:
            if len(cells) > 1000:
                _to_floats(cells[:100], mark)  # a failing cast does not stop early
            values = _to_floats(cells, mark)
        except pa.ArrowInvalid:
            continue
        if mark == "," and count_of(cells, "."):
            return None
        marks = count_of(cells, mark)
        either = _third_place_follows(cells, mark) if marks else np.zeros(len(cells), bool)
        if either.any():
            either[either] = matches(cells.filter(either), _EITHER)
        return _Parsed(values, either, {mark: marks - int(either.sum()), _OTHER[mark]: 0})
    return None


def _parse_grouped(cells: pa.Array) -> _Parsed:
    fits = {".": matches(cells, _WITH_POINT), ",": matches(cells, _WITH_COMMA)}
    values, both = np.full(len(cells), np.nan), fits["."] & fits[","]
    for mark, other in _OTHER.items():
        rows = fits[mark] & ~(both & _contain(cells, other))
        values[rows] = _to_floats(pc.replace_substring(cells.filter(rows), other, ""), mark)
    shows = {mark: (fits[mark] & ~both).sum() for mark in fits}
    return _Parsed(values, matches(cells, _EITHER), shows)


def _to_floats(cells: pa.Array, mark: str) -> np.ndarray:
    cells = cells if mark == "." else with_sign_replaced(cells, mark, ".")
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def are_points(values: np.ndarray) -> bool:
    """Whether a percentage among these numbers would be written as 12 rather than 0.12."""
    return bool(np.sum(np.abs(values) > 1.5) > np.sum(np.abs(values) > 0) / 2)


def numbers_among(words: Sequence[str]) -> list[float]:
    """Return those of a user's words that are numbers."""
    values = Numerals(pa.array(words, pa.string())).read(".") if words else np.empty(0)
    return values[~np.isnan(values)].tolist()


def reread(values: np.ndarray, all_marked: bool, as_thousands: bool) -> np.ndarray:
    """Return the numbers that cells such as 1,234 would have given under the other decimal mark."""
    if as_thousands:
        return np.where(np.abs(values) >= 1000, values / 1000, values)
    return np.where(all_marked | (values % 1 != 0), np.round(values * 1000), values)


def _third_place_follows(cells: pa.Array, mark: str) -> np.ndarray:
    """Return which cells end in the mark and three more signs."""
    return byte_from_end(cells, 4) == ord(mark)


def _contain(cells: pa.Array, mark: str) -> np.ndarray:
    return as_mask(pc.match_substring(cells, mark))


def _common_word(cells: pa.Array) -> str | None:
    """Return the word after nearly every number. A few levels such as "2 rooms" are better left as labels."""
    sample = pc.utf8_normalize(cells[:1000].drop_null().unique(), "NFKC").to_pylist()
    units = Counter(match[1] for cell in sample if (match := _UNIT.fullmatch(cell)))
    enough = max(10, 0.8 * len(sample))
    return next((unit for unit, count in units.items() if count >= enough), None)
