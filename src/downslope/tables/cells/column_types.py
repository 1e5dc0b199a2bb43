"""Giving each column of text its type, with the other columns as evidence."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from downslope.notes import Fix
from downslope.tables.cells.dates import Dates, look_like_serials
from downslope.tables.cells.kinds import examine
from downslope.tables.cells.labels import GAPS, GAPS_AMONG_NUMBERS, GAPS_OR_LABELS, is_label, usual_spellings
from downslope.tables.cells.numbers import Numerals, numbers_among
from downslope.tables.cells.series import TEXT, kind_of, plain, text_cells, whole_if_possible
from downslope.tables.cells.text import as_mask, is_in, may_have_digits, without
from downslope.tables.guesses import MARKS, ORDERS, Log, Origin, Spelling
from downslope.tables.threads import map_on_threads, readers_for
from downslope.tables.wording import counted, listed, shorten

# Each convention's name, and the keyword and value for its likeliest rival.
_CONVENTIONS: dict[str | None, tuple[str, str, str]] = {
    ".": ("decimal point", "decimal", ","),
    ",": ("decimal comma", "decimal", "."),
    "dmy": ("day first", "dates", "mdy"),
    "mdy": ("month first", "dates", "dmy"),
    "ymd": ("year first", "dates", "dmy"),
}
_MOST_LOST = 100


def typed(frame: pd.DataFrame, log: Log, declared: Collection[Hashable] = ()) -> pd.DataFrame:
    """Return the frame with its text as numbers, dates and tidy labels, but leave `declared` types unless asked."""
    origin = Origin.of(frame)
    columns, text = {name: plain(series) for name, series in frame.items()}, []
    for name, series in columns.items():
        found, asked = kind_of(series), origin.spelling(name).kind
        overruled = asked not in (None, found)
        if overruled if name in declared else found == "text":
            origin.spellings[str(name)] = Spelling(asked, lost=origin.spelling(name).lost)
            text.append(series)
    columns |= Typist(origin, log).type_columns(text)
    if missing := numbers_among(origin.missing):
        numbers = {name: series for name, series in columns.items() if kind_of(series) == "number"}
        columns |= {name: series.mask(series.isin(missing)) for name, series in numbers.items()}
    result = pd.DataFrame(columns, copy=False)
    origin.attach(result)
    return result


def note_strays(series: pd.Series, kind: str, cells: pa.Array, values: np.ndarray, log: Log) -> None:
    """Report the cells that held something, but gave no value."""
    unread = pd.isna(values)
    if np.count_nonzero(unread) <= cells.null_count:
        return
    bad = np.flatnonzero(unread & as_mask(cells.is_valid()))
    shown = ", ".join(f"{shorten(cells[i].as_py())!r} in row {series.index[i]}" for i in bad[:3].tolist())
    text = f"The column {series.name!r} is read as {kind}s, but has {counted(len(bad), 'stray cell')}: {shown}."
    if len(bad) >= max(10, len(cells) / 2):
        log.note("unreadable", f"{text} Check that it is the right column.", series.name)
    else:
        log.note("stray", f"{text} Such cells are taken as missing.", series.name)


class _Text:
    """A column of text, examined: its `values` are numerals or dates, or None for labels."""

    def __init__(self, series: pd.Series, spelling: Spelling, gaps: set[str]) -> None:
        self.series, self.name, self.spelling = series, series.name, spelling
        self.written = text_cells(series)
        self.values: Any = None
        if spelling.kind != "category" and (spelling.kind or may_have_digits(self.written)):
            self.cells = without(self.written, gaps)
            self.values = self._as_told() if spelling.kind else self._as_found(gaps)
        if self.values is None:
            self.encoded = self.written.dictionary_encode()

    def _as_told(self) -> Numerals | Dates:
        kind, learned = self.spelling.kind, self.spelling.convention
        values = Dates(self.cells) if kind == "date" else Numerals(self.cells, self.spelling.unit)
        if learned == "ymd" or (learned and not values.firm):
            values.convention = None  # what a model learned stands
        return values

    def _as_found(self, gaps: set[str]) -> Numerals | Dates | None:
        nones = is_in(self.gap_cells(), gaps & {"None", "none", "NONE"}).sum() if self.cells.null_count else 0
        return examine(self.cells, nones)

    def gap_cells(self) -> pa.Array:
        """Return the words that were taken for gaps, one for each such cell."""
        return self.written.filter(self.cells.is_null()).drop_null()

    def remember(self, lost: np.ndarray) -> None:
        positions = np.flatnonzero(lost)[:_MOST_LOST].tolist()
        self.spelling.lost = [(i, shorten(self.written[i].as_py())) for i in positions]


class Typist:
    """Reads columns of text. It starts from what their spellings in `origin` say, and completes those."""

    def __init__(self, origin: Origin, log: Log) -> None:
        self._origin, self._log = origin, log
        self._gap_words: set[str] = set()
        self._decisions: dict[str, tuple[list[Hashable], tuple[Any, ...]]] = {}

    def type_columns(self, columns: Sequence[pd.Series]) -> dict[Hashable, pd.Series]:
        """Return each column as numbers, dates or labels."""
        gaps, workers = self._gaps(GAPS_AMONG_NUMBERS), readers_for(max(map(len, columns), default=0))
        spellings = self._origin.spellings
        texts = map_on_threads(lambda series: _Text(series, spellings[str(series.name)], gaps), columns, workers)
        valued = [text for text in texts if text.values]
        pairs = {(text.spelling.convention, text.values.convention) for text in valued}
        self._learned, self._shown = {learned for learned, _ in pairs}, {shown for _, shown in pairs}
        # Where a column contradicts what a model learned, the file was saved under another convention.
        self._resaved = {shown for learned, shown in pairs if learned not in (None, shown)}
        if self._origin.separator != "," and not self._shown.intersection(MARKS):
            self._shown |= {text.values.likely_mark() for text in valued if isinstance(text.values, Numerals)}

        arrays = {text.name: self._values(text) for text in valued}
        arrays |= {text.name: self._labels(text) for text in texts if not text.values}
        for what, (names, correction) in self._decisions.items():
            self._log.guess(what, "in " + listed(names, 4), *correction)
        return {series.name: pd.Series(arrays[series.name], series.index, copy=False) for series in columns}

    def _decide(self, name: Hashable, what: str, *correction: object) -> None:
        """Record a guess about a column, to be shown once for all the columns that share it."""
        self._decisions.setdefault(what, ([], correction))[0].append(name)

    def _gaps(self, words: frozenset[str]) -> set[str]:
        return {*words, *self._origin.missing} - {*self._origin.not_missing}

    def _convention(self, values: Numerals | Dates, learned: str | None) -> tuple[str | None, bool]:
        """Return a column's decimal mark or date order, and whether it had to be assumed."""
        given, choices = (self._origin.dates, ORDERS) if isinstance(values, Dates) else (self._origin.decimal, MARKS)
        if known := given or values.convention:
            return known, False
        if learned and not self._resaved.intersection(choices):
            return learned, False
        others = self._shown.intersection(choices) or self._learned.intersection(choices)
        agreed = others.pop() if len(others) == 1 else None
        return values.assume(agreed, self._origin.separator) if values.ambiguous else agreed, True

    def _values(self, text: _Text) -> Any:
        name, spelling, values = text.name, text.spelling, text.values
        learned, dated = spelling.convention, isinstance(values, Dates)
        spelling.convention, spelling.assumed = self._convention(values, learned)
        if values.ambiguous and not spelling.convention:
            cause, keyword = ("day first or month first", "dates") if dated else ("thousands or decimals", "decimal")
            doubt = f"The column {name!r} is ambiguous: {values.ambiguous!r} could be {cause}."
            self._log.note("ambiguous", doubt, name, fix=Fix("To say which", keyword))
            return pd.array(text.cells, TEXT)
        if not dated and len(values.units) > 1:
            doubt = f"The column {name!r} mixes the currencies {listed(values.units)}."
            fix = None if spelling.kind else Fix("To take them for one", "kinds", {name: "number"})
            self._log.note("ambiguous" if fix else "mixed", doubt, name, fix=fix)
            if fix:
                return pd.array(text.cells, TEXT)
        if values.convention in (",", *ORDERS) or (values.ambiguous and spelling.assumed):
            self._decide(name, *_CONVENTIONS[spelling.convention])

        result = self._dates(text, learned) if dated else self._numbers(text)
        note_strays(text.series, "date" if dated else "number", text.cells, result, self._log)
        if (gaps := pd.isna(result)).any():
            words = set(text.gap_cells().unique().to_pylist())
            self._gap_words |= words
            self._log_gaps(name, words)
            text.remember(gaps & ~is_in(text.written, GAPS) & as_mask(text.written.is_valid()))
        return result

    def _dates(self, text: _Text, learned: str | None) -> np.ndarray:
        order = text.spelling.convention
        if text.values.ambiguous and learned not in (None, order):
            change = f"{_CONVENTIONS[order][0]}, and were {_CONVENTIONS[learned][0]} in training"
            self._log.note("order", f"The dates in {text.name!r} are read {change}.", text.name)
        if text.values.short_years:
            self._decide(text.name, "two-digit years are 1950 to 2049")
        if len(text.values.serials):
            self._decide(text.name, "44562 is 2022-01-01, as in a spreadsheet", "kinds", {text.name: "number"})
        return text.values.read(order)

    def _numbers(self, text: _Text) -> np.ndarray:
        name, spelling, numerals = text.name, text.spelling, text.values
        spelling.unit = next(iter(numerals.units), None)
        if numerals.ambiguous and spelling.assumed:
            spelling.all_marked = numerals.all_marked
            spelling.as_thousands = numerals.ambiguous[-4] != spelling.convention
        if spelling.unit:
            what = "12% is 0.12" if spelling.unit == "%" else f"unit {spelling.unit!r} taken off"
            self._decide(name, what, "kinds", {name: "category"})
        if numerals.mixed:
            self._log.note("mixed", f"The column {name!r} has decimal points and commas. Both are decimals.", name)
        numbers = numerals.read(spelling.convention, spelling.percent)
        if not spelling.kind and look_like_serials(name, numbers):
            doubt = f"The column {name!r} is read as numbers, but may be a spreadsheet's dates: 44562 is 2022-01-01."
            self._log.note("serials", doubt, name, fix=Fix("If it is", "kinds", {name: "date"}))
        return whole_if_possible(numbers)

    def _labels(self, text: _Text) -> Any:
        name, encoded, gaps = text.name, text.encoded, self._gaps(GAPS | GAPS_OR_LABELS)
        if len(encoded.dictionary) > max(1000, len(encoded) // 2):  # ids and free text have no usual spelling
            return pd.array(without(text.written, gaps), TEXT)
        labels = encoded.dictionary.to_pylist()
        counts = dict(zip(labels, np.bincount(encoded.indices.drop_null()).tolist(), strict=True))
        gaps &= counts.keys()
        for word in sorted(gaps & GAPS_OR_LABELS - {*self._origin.missing}):
            if is_label(word, counts, self._gap_words):
                gaps.remove(word)
                self._decide(name, f"{word!r} is a label", "missing", word)
            else:
                text.remember(is_in(text.written, gaps & GAPS_OR_LABELS))
        self._log_gaps(name, gaps)

        kept = {label: count for label, count in counts.items() if label not in gaps}
        respelled = {} if text.spelling.kind else usual_spellings(kept, self._origin.keep_case)
        if respelled:
            label, usual = map(shorten, next(iter(respelled.items())))
            merged = f"Merged {counted(len(respelled), 'spelling')} in {name!r}, such as {label!r} into {usual!r}."
            self._log.note("merged", merged, name, fix=Fix("To keep them apart", "kinds", {name: "category"}))
        tidy = [respelled.get(label, label) if label in kept else None for label in labels]
        cells = text.written if tidy == labels else pa.array(tidy, text.written.type).take(encoded.indices)
        return pd.array(cells, TEXT)

    def _log_gaps(self, name: Hashable, words: set[str]) -> None:
        for word in sorted(words - {""}):
            self._decide(name, f"{word!r} means missing", "not_missing", word)
