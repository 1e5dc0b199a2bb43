"""What the reader guesses, how a user corrects it, and what a frame remembers of it."""

import json
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import pandas as pd

from downslope.tables.notes import TableWarning as TableWarning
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
        header: Whether a row of column names comes first.
        footer: Rows to leave out at the end. Blank rows do not count.
        decimal: The decimal mark, "." or ",".
        dates: The order of day, month and year: "dmy", "mdy" or "ymd".
        missing: More words or numbers that mean a gap.
        not_missing: Words or numbers that are real values, such as "NA" or 999.
        keep_case: Whether labels that differ only in letter case stay apart.
        kinds: "number", "category" or "date" by column. Such a column is never taken for an id.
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
        choices: list[tuple[str, object, tuple[object, ...]]] = [
            ("header", self.header, (True, False)),
            ("decimal", self.decimal, MARKS),
        ]
        choices += [("dates", self.dates, ORDERS), *(("A kind", kind, KINDS) for kind in self.kinds.values())]
        for name, value, allowed in choices:
            if value is not None and (value not in allowed or type(value) is not type(allowed[0])):
                raise ValueError(f"{name} must be one of {listed(allowed)}, not {value!r}.")
        for name, value, words in [
            ("separator", self.separator, ("tab", "space")),
            ("quote", self.quote, ("none",)),
        ]:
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
    """One decision of the reader, and the flag that overrules it."""

    what: str
    value: str
    flag: str


@dataclass
class Log:
    """What reading a file has to tell: its guesses, and notes on cells and rows that were changed."""

    guesses: list[Guess] = field(default_factory=list)
    notes: list[tuple[Hashable, str]] = field(default_factory=list)

    def guess(self, what: str, value: str, flag: str) -> None:
        self.guesses.append(Guess(what, value, flag))

    def note(self, text: str, column: Hashable = None) -> None:
        self.notes.append((column, text))

    def about(self, columns: Collection[Hashable]) -> list[str]:
        """Return the notes on the table's rows and on these columns."""
        return [text for column, text in self.notes if column is None or column in columns]


@dataclass
class Spelling:
    """How one column was written in its file.

    Attributes:
        convention: The decimal mark of numbers, or the order of dates.
        assumed: Whether the column left the convention open, so that other columns or custom supplied it.
        all_marked: Whether every number had a mark, so that 12.0 was written 12.000.
        as_thousands: Whether the assumption made the mark one of thousands.
        unit: The word after each number.
        doubt: Why the column was left as text although it holds numbers or dates.
        chosen: Whether the user gave the column's kind.
        cased: Whether letter case tells labels apart.
        lost: The first few cells, as (row, text), that became gaps but might be labels.
        gap_word: How the gaps among numbers were written, if all in one way.
    """

    convention: str | None = None
    assumed: bool = False
    all_marked: bool = False
    as_thousands: bool = False
    unit: str | None = None
    doubt: str | None = None
    chosen: bool = False
    cased: bool = False
    lost: list[tuple[int, str]] = field(default_factory=list)
    gap_word: str | None = None


@dataclass
class Origin:
    """What a frame remembers of its file, so that a model can overrule guesses made on a few rows.

    It travels in `frame.attrs` as one JSON string, which pandas copies for free and can save.
    """

    spellings: dict[str, Spelling] = field(default_factory=dict)
    width: int | None = None  # of a file with no header
    target: int | None = None  # its position in such a file
    spans: Sequence[list[float]] = ()  # of the numbers in each column of such a file
    encoding: str | None = None  # unless Unicode
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        content = json.loads(frame.attrs.get("downslope", "{}"))
        spellings = {name: Spelling(**item) for name, item in content.pop("spellings", {}).items()}
        return cls(spellings, **content)

    def attach(self, frame: pd.DataFrame) -> None:
        frame.attrs["downslope"] = json.dumps(self, default=_set_fields)

    def spelling(self, name: object) -> Spelling:
        return self.spellings.get(str(name)) or Spelling()

    def convention(self, name: object, among: Sequence[str]) -> str | None:
        """Return a column's decimal mark or date order or, if it showed none, the one its file agrees on."""
        own = self.spelling(name).convention
        if own in among:
            return own
        shown = self._conventions.intersection(among)
        return shown.pop() if len(shown) == 1 else None

    @cached_property
    def _conventions(self) -> set[str]:
        return {spelling.convention for spelling in self.spellings.values() if spelling.convention}


def _set_fields(record: Origin | Spelling) -> dict[str, Any]:
    return {item.name: value for item in fields(record) if (value := getattr(record, item.name)) not in (None, [], ())}
