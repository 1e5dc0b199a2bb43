"""What the reader guesses, how a user corrects it, and what a frame remembers of it."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from downslope.notes import Fix, Note
from downslope.tables.wording import listed

KINDS = ("number", "category", "date")
MARKS = (".", ",")
ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True, kw_only=True)
class Corrections:
    """Answers that replace the reader's guesses. Each is also a flag of the commands.

    Attributes:
        sheet: A workbook's sheet, by name or by position from 0.
        encoding: The text encoding, such as "cp1252".
        separator: One character, "tab", or "space" for any run of spaces and tabs.
        quote: The character around cells that hold a separator, or "none".
        skip: Rows above the header, or above the data if there is no header. Blank rows count.
        header: Whether one row of column names comes first.
        footer: Rows to leave out at the end. Blank rows do not count.
        decimal: The decimal mark, "." or ",".
        dates: The order of day, month and year: "dmy", "mdy" or "ymd".
        missing: More words or numbers that mean a missing value.
        not_missing: Words or numbers that are real values, such as "NA" or 999.
        keep_case: Whether labels that differ only in letter case stay apart.
        kinds: "number", "category" or "date" by column. It is never taken for an id, and its labels never merged.
    """

    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    quote: str = '"'
    skip: int | None = None
    header: bool | None = None
    footer: int | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[Any] = ()
    not_missing: Sequence[Any] = ()
    keep_case: bool = False
    kinds: Mapping[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        choices: list[Any] = [("header", self.header, (True, False)), ("decimal", self.decimal, MARKS)]
        choices += [("dates", self.dates, ORDERS), *(("A kind", kind, KINDS) for kind in self.kinds.values())]
        for name, value, allowed in choices:
            if value is not None and repr(value) not in map(repr, allowed):  # 0 is not False
                raise ValueError(f"{name} must be one of {listed(allowed)}, not {value!r}.")
        for name, words in {"separator": ("tab", "space"), "quote": ("none",)}.items():
            value = getattr(self, name)
            if value is not None and len(value) != 1 and value not in words:
                raise ValueError(f"{name} must be one character or {listed(words)}, not {value!r}.")
        if min(self.skip or 0, self.footer or 0) < 0:
            raise ValueError("skip and footer count rows, so they cannot be negative.")
        for name in ("missing", "not_missing"):
            given = getattr(self, name)
            words = tuple(map(str, [given] if pd.api.types.is_scalar(given) else given))
            object.__setattr__(self, name, words)


@dataclass(frozen=True)
class Guess:
    """One decision of the reader, and what overrules it."""

    what: str
    value: str
    fix: Fix | None

    @property
    def flag(self) -> str:
        """The command's flag for that."""
        return self.fix.flag if self.fix else ""


@dataclass
class Log:
    """What reading a table has to tell: its guesses, and notes on cells and rows that were changed."""

    guesses: list[Guess] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def guess(self, what: str, value: str, keyword: str | None = None, other: object = None) -> None:
        """Record a decision, with the keyword of `Corrections` that overrules it and perhaps its `other` value."""
        self.guesses.append(Guess(what, value, Fix("To correct it", keyword, other) if keyword else None))

    def note(self, kind: str, text: str, *columns: Hashable, fix: Fix | None = None) -> None:
        self.notes.append(Note(kind, text, columns, fix))

    def refuse(self, *kinds: str) -> None:
        """Raise the first note of these kinds as an error."""
        for note in self.notes:
            if note.kind in kinds:
                raise ValueError(note)


@dataclass
class Spelling:
    """How one column is written."""

    kind: str | None = None  # if the user or a model says so
    convention: str | None = None  # the decimal mark of numbers, or the order of dates
    assumed: bool = False  # the column left that open, so other columns or custom supplied it
    all_marked: bool = False  # every number had a mark, so that 12.0 was written 12.000
    as_thousands: bool | None = None  # whether the assumption made the mark one of thousands, where it mattered
    unit: str | None = None  # the word, currency or percent sign beside the numbers
    percent: float = 0.01  # what 1% is read as
    lost: Sequence[tuple[int, str]] = ()  # the first rows whose cells became gaps but might be labels


@dataclass
class Origin:
    """How a table is written, so that a model can overrule guesses. It travels in `frame.attrs`, as JSON."""

    spellings: dict[str, Spelling] = field(default_factory=dict)
    separator: str | None = ","
    encoding: str | None = None  # unless Unicode
    subheader: Sequence[str] = ()  # the cells of header rows below the first
    sections: bool = False  # titles divided its rows
    width: int | None = None  # of a file with no header
    target: int | None = None  # its position in such a file
    spans: Sequence[list[float]] = ()  # of the numbers in each column of such a file
    # The user's corrections, which hold for cells that are still text.
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    keep_case: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        content = json.loads(frame.attrs.get("downslope.origin", "{}"))
        spellings = {name: Spelling(**item) for name, item in content.pop("spellings", {}).items()}
        return cls(spellings, **content)

    def attach(self, frame: pd.DataFrame) -> None:
        frame.attrs["downslope.origin"] = json.dumps(self, default=vars)

    def spelling(self, name: object) -> Spelling:
        return self.spellings.get(str(name)) or Spelling()
