"""What a user is told about a table. Python words a remedy as a keyword, and the command as a flag."""

import shlex
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class TableWarning(UserWarning):
    """Something in a table was left out, merged or set aside, or deserves a look. Its argument is the `Note`."""


class Fix(NamedTuple):
    """A remedy: the keyword and value that serve a purpose. Without a value, the user must choose one."""

    purpose: str
    keyword: str
    value: Any = None

    def in_python(self) -> str:
        if self.keyword == "drop":
            return f"{self.purpose}, leave it out of X."
        function = "compare" if self.keyword in ("task", "time") else "read_table"
        value = "..." if self.value is None else repr(self.value)
        return f"{self.purpose}, pass {self.keyword}={value} to {function}."

    def in_command(self) -> str:
        return f"{self.purpose}, pass {self.flag}."

    @property
    def flag(self) -> str:
        keyword, value = self.keyword.replace("_", "-"), self.value
        if isinstance(value, dict):
            [(value, keyword)] = value.items()
        if value is None or isinstance(value, bool):
            return f"--{'no-' if value is False else ''}{keyword}"
        return f"--{keyword} {shlex.quote(str(value))}"


@dataclass(frozen=True)
class Note:
    """A sentence of some kind, such as "left out" or "leak", on some columns or else on the rows.

    A ValueError may have one as its argument too.
    """

    kind: str
    text: str
    columns: tuple[Hashable, ...] = ()
    fix: Fix | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.text} {self.fix.in_python()}" if self.fix else self.text

    def in_command(self) -> str:
        return f"{self.text} {self.fix.in_command()}" if self.fix else self.text


def refusal(text: str, fix: Fix) -> ValueError:
    """Return an error whose remedy each interface words in its own way."""
    return ValueError(Note("refusal", text, fix=fix))


def warn(notes: Iterable[Note], stacklevel: int = 2) -> None:
    """Give each note as a `TableWarning`."""
    for note in notes:
        warnings.warn(TableWarning(note), stacklevel=stacklevel + 1)
