"""Numbers as people write them: 1,234.5 or 1.234,5 or (12) or $5 or 7% or 3 kg."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?|,\d+)([eE][+-]?\d+)?$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACED = r"^[+-]?\d{1,3}([ '’]\d{3})+([.,]\d+)?$"
_SYMBOL = r"\s*([A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł|Kč|元|円)\s*"
_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\d\s.,%][^\d]{0,11}[23]?)")


class Numerals:
    """A column of text, examined as numbers. Only a cell such as 1,234 depends on the decimal mark.

    Attributes:
        valid: Which cells are numbers.
        convention: The decimal mark, if the column shows it.
        ambiguous: One of the cells that depend on the mark, if there are any.
        mixed: Whether some cells have decimal points and others decimal commas.
        unit: The word that follows the numbers.
    """

    def __init__(self, cells: pa.Array, unit: str | None = None) -> None:
        self._plain = _cast(cells)
        self.unit = unit
        if self._plain is not None:
            self._cells, self.valid = cells, np.isfinite(self._plain)
            self._either = _matches(cells, _EITHER) if _has_three_decimals(self._plain) else None
            marked = pc.sum(pc.match_substring(cells, ".")).as_py() or 0
            points, commas = marked - (0 if self._either is None else self._either.sum()), 0
        else:
            self.unit = _common_unit(cells) if unit is None else unit
            self._cells = _undress(cells, self.unit)
            self._point, self._comma = _matches(self._cells, _WITH_POINT), _matches(self._cells, _WITH_COMMA)
            self.valid, self._either = self._point | self._comma, _matches(self._cells, _EITHER)
            points, commas = (self._point & ~self._comma).sum(), (self._comma & ~self._point).sum()
            points += not commas and _matches(cells[:100], r"^\W*[$£¥]").any()
        self.mixed = bool(points and commas)
        self.ambiguous: str | None = None
        self.convention = None if points == commas else "." if points > commas else ","
        if self._either is not None and self._either.any():
            self.ambiguous = self._cells[int(self._either.argmax())].as_py()
            self.all_marked = bool((self._either == self.valid).all())

    def likely_mark(self) -> str | None:
        """Return the decimal mark that an ambiguous column's mix of 987 and 1,234 points to, if it does."""
        assert self.ambiguous is not None and self._either is not None
        mark, bare = self.ambiguous[-4], np.abs(self.read(".")[self.valid & ~self._either])
        if (bare >= 1000).any():
            return mark  # whoever marks thousands marks them all
        # A writer that shortens 12.000 to 12 also shortens 1.230, which would have settled the question.
        if bare.any() and _matches(self._cells.filter(self._either), "0$").any():
            return "," if mark == "." else "."
        return None

    def read(self, mark: str | None) -> np.ndarray:
        """Return the numbers, with NaN for every other cell."""
        if self._plain is not None:
            values = np.where(self.valid, self._plain, np.nan)
            if mark == "," and self._either is not None:
                values[self._either] = np.round(values[self._either] * 1000)
            return values
        values = np.full(len(self._cells), np.nan)
        comma = self._comma if mark == "," else self._comma & ~self._point
        for rows, thousands in ((comma, "."), (self._point & ~comma, ",")):
            digits = pc.replace_substring(self._cells.filter(rows), thousands, "")
            values[rows] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
        return np.where(np.isfinite(values), values, np.nan)


def are_codes(cells: pa.Array) -> bool:
    """Whether digits would lose something as numbers: zeros in front, or digits past the fifteenth."""
    shortest, longest = (length.as_py() for length in pc.min_max(pc.binary_length(cells)).values())
    padded = shortest == longest and _matches(cells, r"^0\d+$").any()
    return bool((padded or longest > 15) and _matches(cells[:1000].drop_null(), r"^\d+$").all())


def reread(values: np.ndarray, all_marked: bool, as_thousands: bool) -> np.ndarray:
    """Return the numbers that cells such as 1,234 would have given under the other decimal mark."""
    if as_thousands:
        return np.where(np.abs(values) >= 1000, values / 1000, values)
    return np.where(all_marked | (values % 1 != 0), np.round(values * 1000), values)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        cells[:100].cast(pa.float64())  # a failing cast does not stop early
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _has_three_decimals(values: np.ndarray) -> bool:
    """A quick test that spares most columns the search for ambiguous cells."""
    with np.errstate(invalid="ignore", over="ignore"):
        thousandths = values[:1000] * 1000
        return not (np.abs(thousandths - np.round(thousandths)) > 1e-3).any()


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
