"""Numbers as people write them: 1,234.5 or 1.234,5 or (12) or $5 or 7% or 3 kg."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_OTHER = {".": ",", ",": "."}
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?|,\d+)([eE][+-]?\d+)?$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACED = r"^[+-]?\d{1,3}([ '’]\d{3})+([.,]\d+)?$"
_SYMBOL = r"\s*([A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł|Kč|元|円)\s*"
_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*((?:[^\W\d]|[°/])\D{0,11}[23]?)")


class Numerals:
    """A column of text, examined as numbers. Only a cell such as 1,234 depends on the decimal mark.

    Attributes:
        valid: Which cells are numbers.
        convention: The decimal mark, if the column shows it.
        ambiguous: One of the cells that depend on the mark, if there are any.
        all_marked: Whether every number is such a cell.
        mixed: Whether some cells have decimal points and others decimal commas.
        unit: The word that follows the numbers.
    """

    def __init__(self, cells: pa.Array, unit: str | None = None) -> None:
        self.unit = unit
        parsed = _parse_plain(cells)
        if parsed is None:
            self.unit = _common_unit(cells) if unit is None else unit
            dollars = bool(_matches(cells[:100], r"^\W*[$£¥]").any())
            cells = _undress(cells, self.unit)
            parsed = _parse_plain(cells) or _parse_grouped(cells)
            parsed.shows["."] += dollars and not parsed.shows[","]
        self._cells, self._values, self._either = cells, parsed.values, parsed.either
        points, commas = parsed.shows["."], parsed.shows[","]
        self.valid = np.isfinite(self._values)
        self.convention = None if points == commas else "." if points > commas else ","
        self.mixed = bool(points and commas)
        self.ambiguous: str | None = cells[int(self._either.argmax())].as_py() if self._either.any() else None
        self.all_marked = bool(self.ambiguous and (self._either == self.valid).all())

    def likely_mark(self) -> str | None:
        """Return the decimal mark that an ambiguous column's mix of 987 and 1,234 points to, if it does."""
        assert self.ambiguous is not None
        mark, bare = self.ambiguous[-4], np.abs(self._values[self.valid & ~self._either])
        if (bare >= 1000).any():
            return mark  # whoever marks thousands marks them all
        # A writer that shortens 12.000 to 12 also shortens 1.230, which would have settled the question.
        if bare.any() and _matches(self._cells.filter(self._either), "0$").any():
            return _OTHER[mark]
        return None

    def read(self, mark: str | None) -> np.ndarray:
        """Return the numbers, with NaN for every other cell."""
        values = np.where(self.valid, self._values, np.nan)
        if self.ambiguous:
            thousands = self._either & _contain(self._cells, _OTHER[mark or "."])
            values[thousands] = np.round(values[thousands] * 1000)
        return values


class _Parsed(NamedTuple):
    values: np.ndarray  # taking the mark of an ambiguous cell for a decimal mark
    either: np.ndarray  # which cells are ambiguous
    shows: dict[str, int]  # how many cells show each decimal mark


def _parse_plain(cells: pa.Array) -> _Parsed | None:
    """Parse a column whose cells are all digits with at most one mark, which is several times quicker."""
    for mark in _OTHER:
        try:
            for part in (cells[:100], cells):  # a failing cast does not stop early
                values = _to_floats(part, mark)
        except pa.ArrowInvalid:
            continue
        if mark == "," and _contain(cells, ".").any():
            return None
        marked = _contain(cells, mark)
        either = marked & (np.abs(values) >= 1) & (np.abs(values) < 1000)
        either &= _as_mask(pc.equal(pc.binary_slice(cells.cast(pa.large_binary()), -4, -3), mark.encode()))
        either[either] = _matches(cells.filter(either), _EITHER)
        return _Parsed(values, either, {mark: marked.sum() - either.sum(), _OTHER[mark]: 0})
    return None


def _parse_grouped(cells: pa.Array) -> _Parsed:
    fits = {".": _matches(cells, _WITH_POINT), ",": _matches(cells, _WITH_COMMA)}
    values, both = np.full(len(cells), np.nan), fits["."] & fits[","]
    for mark, other in _OTHER.items():
        rows = fits[mark] & ~(both & _contain(cells, other))
        values[rows] = _to_floats(pc.replace_substring(cells.filter(rows), other, ""), mark)
    return _Parsed(values, _matches(cells, _EITHER), {mark: (fits[mark] & ~both).sum() for mark in fits})


def _to_floats(cells: pa.Array, mark: str) -> np.ndarray:
    cells = cells if mark == "." else pc.replace_substring(cells, mark, ".")
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def are_codes(cells: pa.Array) -> bool:
    """Whether digits would lose something as numbers: zeros in front, or digits past the fifteenth."""
    head = cells[:1000]
    if not _matches(head, r"^\d+$").all():
        return False
    shortest, longest = (length.as_py() for length in pc.min_max(pc.binary_length(cells)).values())
    padded = _matches(cells if shortest == longest else head, r"^0\d").mean()
    return bool(longest > 15 or padded > (0 if shortest == longest else 0.05))


def numbers_among(words: Sequence[str]) -> list[float]:
    """Return those of a user's words that are numbers."""
    values = Numerals(pa.array(words, pa.string())).read(".") if words else np.empty(0)
    return values[~np.isnan(values)].tolist()


def reread(values: np.ndarray, all_marked: bool, as_thousands: bool) -> np.ndarray:
    """Return the numbers that cells such as 1,234 would have given under the other decimal mark."""
    if as_thousands:
        return np.where(np.abs(values) >= 1000, values / 1000, values)
    return np.where(all_marked | (values % 1 != 0), np.round(values * 1000), values)


def _as_mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return _as_mask(pc.match_substring_regex(cells, pattern))


def _contain(cells: pa.Array, mark: str) -> np.ndarray:
    return _as_mask(pc.match_substring(cells, mark))


def _common_unit(cells: pa.Array) -> str | None:
    """Return the word after nearly every number. A few levels such as "2 rooms" are better left as labels."""
    sample = pc.utf8_normalize(cells[:1000].drop_null().unique(), "NFKC").to_pylist()
    units = Counter(match[1] for cell in sample if (match := _UNIT.fullmatch(cell)))
    return next((unit for unit, count in units.most_common(1) if count >= max(10, 0.8 * len(sample))), None)


def _undress(cells: pa.Array, unit: str | None) -> pa.Array:
    """Strip cells down to a sign, digits and marks."""
    dressed = _matches(cells, r"[^\d.,eE+-]|-$")
    if not dressed.any():
        return cells
    text = pc.utf8_normalize(cells.filter(dressed), "NFKC")
    if unit:
        text = pc.replace_substring_regex(text, rf"\s*\Q{unit}\E$", "")
    for pattern, replacement in [(_SYMBOL, ""), (r"^[−–]", "-"), (r"^\((.+)\)$|^(.+)-$", r"-\1\2")]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = pc.if_else(_matches(text, _SPACED), pc.replace_substring_regex(text, "[ '’]", ""), text)
    return pc.replace_with_mask(cells, pa.array(dressed), text)
