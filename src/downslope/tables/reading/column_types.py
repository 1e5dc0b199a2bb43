"""Giving each column of a file its type, with the other columns as evidence."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from downslope.tables.cells.dates import FIRST_YEAR, Dates
from downslope.tables.cells.kinds import customary, doubt, examine, is_in, strays, without
from downslope.tables.cells.labels import (
    GAPS,
    GAPS_AMONG_NUMBERS,
    GAPS_OR_LABELS,
    case_matters,
    is_label,
    usual_spellings,
)
from downslope.tables.cells.numbers import Numerals, numbers_among
from downslope.tables.guesses import MARKS, ORDERS, Corrections, Log, Spelling
from downslope.tables.wording import counted, listed, shorten

_CONVENTIONS = {
    ".": ("decimal point", "--decimal ,"),
    ",": ("decimal comma", "--decimal ."),
    "dmy": ("day first", "--dates mdy"),
    "mdy": ("month first", "--dates dmy"),
    "ymd": ("year first", "--dates dmy"),
}
_READERS: dict[str | None, Callable[[pa.Array], Numerals | Dates | None]] = {
    None: examine,
    "number": Numerals,
    "date": Dates,
    "category": lambda _: None,
}
_MOST_LOST = 100


@dataclass
class Typist:
    """Turns a file's columns of text into numbers, dates and tidy labels, and logs what that took."""

    corrections: Corrections
    log: Log
    rows: np.ndarray
    separator: str | None
    spellings: dict[str, Spelling] = field(default_factory=lambda: defaultdict(Spelling))
    _evident: set[str] = field(default_factory=set)
    _gap_words: set[str] = field(default_factory=set)
    _decisions: dict[tuple[str, str], list[Hashable]] = field(default_factory=lambda: defaultdict(list))

    def type_columns(
        self, columns: Iterable[tuple[Hashable, pa.Array]], kinds: dict[Hashable, str]
    ) -> dict[Hashable, pd.Series]:
        """Return each column typed. Those that settle their own type go first, and inform the rest."""
        typed, waiting = {}, []
        with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow releases the GIL
            for name, cells, values, examined in pool.map(partial(self._examine, kinds), columns):
                self.spellings[str(name)].chosen = name in kinds
                if examined is None or (examined.ambiguous and not examined.convention):
                    waiting.append((name, cells, values, examined))
                else:
                    self._evident.add(examined.convention or "")
                    typed[name] = self._values(name, cells, values, examined)
        if self.separator != "," and not self._evident.intersection(MARKS):
            self._evident |= {item.likely_mark() or "" for *_, item in waiting if isinstance(item, Numerals)}
        for name, cells, values, examined in waiting:
            typed[name] = self._values(name, cells, values, examined) if examined else self._labels(name, cells)
        for (what, flag), names in self._decisions.items():
            self.log.guess(what, "in " + listed(names, 4), flag)
        return typed

    def _examine(
        self, kinds: dict[Hashable, str], column: tuple[Hashable, pa.Array]
    ) -> tuple[Hashable, pa.Array, pa.Array, Numerals | Dates | None]:
        name, cells = column
        values = without(cells, self._gaps(GAPS_AMONG_NUMBERS))
        return name, cells, values, _READERS[kinds.get(name)](values)

    def _gaps(self, words: frozenset[str]) -> set[str]:
        return {*words, *self.corrections.missing} - {*self.corrections.not_missing}

    def _convention(self, examined: Numerals | Dates) -> tuple[str | None, bool]:
        """Return the column's decimal mark or date order, and whether it had to be assumed."""
        dated = isinstance(examined, Dates)
        known = (self.corrections.dates if dated else self.corrections.decimal) or examined.convention
        if known or not examined.ambiguous:
            return known, False
        others = self._evident & (set(ORDERS if dated else MARKS))
        assumed = others.pop() if len(others) == 1 else customary(examined, self.separator)
        # 987 beside 12.000 speaks against decimals, whatever the other columns say.
        if isinstance(examined, Numerals) and assumed == examined.ambiguous[-4]:
            return assumed if examined.likely_mark() in (None, assumed) else None, True
        return assumed, True

    def _values(self, name: Hashable, raw: pa.Array, cells: pa.Array, examined: Numerals | Dates) -> pd.Series:
        spelling = self.spellings[str(name)]
        convention, assumed = self._convention(examined)
        if examined.ambiguous and not convention:
            spelling.doubt = doubt(name, examined)
            self.log.note(f"{spelling.doubt} It is left as text.", name)
            return pd.Series(cells, dtype="str")
        spelling.convention, spelling.assumed = convention, assumed
        if convention and (convention != "." or "," in (examined.ambiguous or "")):
            self._decisions[_CONVENTIONS[convention]].append(name)

        values = examined.read(convention)
        if isinstance(examined, Dates) and examined.short_years:
            self._decisions[f"two-digit years are {FIRST_YEAR} to {FIRST_YEAR + 99}", ""].append(name)
        bad = strays(cells, values)
        if len(bad):
            shown = ", ".join(f"{shorten(cells[i].as_py())!r} in row {self.rows[i]}" for i in bad[:3].tolist())
            self.log.note(
                f"The column {name!r} holds {'dates' if isinstance(examined, Dates) else 'numbers'} but for "
                f"{counted(len(bad), 'stray cell')}, taken as missing: {shown}. "
                "If these are labels, pass --category.",
                name,
            )
        if cells.null_count:
            words = set(raw.filter(cells.is_null()).unique().drop_null().to_pylist())
            self._gap_words |= words
            spelling.gap_word = min(words) if len(words) == 1 and not len(bad) else None
            self._log_gaps(name, words)
        if len(bad) or cells.null_count:
            self._remember(name, raw, np.flatnonzero(pd.isna(values) & ~is_in(raw.fill_null(""), GAPS)))
        if isinstance(examined, Numerals):
            values = self._finish_numbers(name, values, examined)
        return pd.Series(values, copy=False)

    def _finish_numbers(self, name: Hashable, values: np.ndarray, numerals: Numerals) -> np.ndarray:
        spelling = self.spellings[str(name)]
        spelling.unit = numerals.unit
        if numerals.ambiguous and spelling.assumed:
            spelling.all_marked = numerals.all_marked
            spelling.as_thousands = numerals.ambiguous[-4] != spelling.convention
        if numerals.unit:
            self._decisions[f"unit {numerals.unit!r} taken off", "--category"].append(name)
        if numerals.mixed:
            self.log.note(f"The column {name!r} mixes decimal points and commas. Both are read as decimals.", name)
        if self.corrections.missing:
            values[np.isin(values, numbers_among(self.corrections.missing))] = np.nan
        whole = np.abs(values).max() < 2**53 and (values == np.trunc(values)).all()
        return values.astype(np.int64) if whole else values

    def _labels(self, name: Hashable, cells: pa.Array) -> pd.Series:
        encoded = cells.dictionary_encode()
        gaps = self._gaps(GAPS | GAPS_OR_LABELS)
        if len(encoded.dictionary) > max(1000, len(cells) // 2):  # ids and free text have no usual spelling
            return pd.Series(without(cells, gaps), dtype="str")
        labels = encoded.dictionary.to_pylist()
        counts = dict(zip(labels, np.bincount(encoded.indices.drop_null()).tolist(), strict=True))
        gaps &= counts.keys()
        for word in sorted(gaps & GAPS_OR_LABELS - {*self.corrections.missing}):
            if is_label(word, counts, self._gap_words):
                gaps.remove(word)
                self._decisions[f"{word!r} is a label", f"--missing {word}"].append(name)
        self._log_gaps(name, gaps)
        self._remember(name, cells, np.flatnonzero(is_in(cells, gaps & GAPS_OR_LABELS)))

        kept = {label: count for label, count in counts.items() if label not in gaps}
        cased = self.spellings[str(name)].cased = self.corrections.keep_case or case_matters(kept)
        respelled = usual_spellings(kept, cased)
        if respelled:
            label, usual = next(iter(respelled.items()))
            what = f"{counted(len(respelled), 'spelling')} merged, such as {shorten(label)!r} into {shorten(usual)!r}"
            self.log.guess("labels", f"in {name!r}, {what}", "--keep-case")
        tidy = pa.array([respelled.get(label, label) if label in kept else None for label in labels], cells.type)
        return pd.Series(pc.take(tidy, encoded.indices), dtype="str")

    def _log_gaps(self, name: Hashable, words: set[str]) -> None:
        for word in sorted(words - {""}):
            self._decisions[f"{word!r} is a gap", "--not-missing"].append(name)

    def _remember(self, name: Hashable, cells: pa.Array, positions: np.ndarray) -> None:
        self.spellings[str(name)].lost = [(i, shorten(cells[i].as_py())) for i in positions[:_MOST_LOST].tolist()]
