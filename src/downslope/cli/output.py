"""What the commands print: rows, notes, and how a table was read."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from downslope.notes import Note

if TYPE_CHECKING:
    from rich.console import Console

    from downslope.tables import Guess, Problem


def worded(message: object) -> str:
    """Return a note, or a warning or an error that may hold one, with its remedy as a flag."""
    if isinstance(message, Exception) and len(message.args) == 1:
        message = message.args[0]
    return message.in_command() if isinstance(message, Note) else str(message)


def shell_line(*words: object) -> str:
    """Return a command that can be pasted into this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])


def console(stderr: bool = False) -> "Console":
    """Return a console that prints users' text as it is, never as markup."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else 1000  # a log or a pipe gets whole lines
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def printable(value: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def show_rows(header: Sequence[str], rows: Iterable[Iterable[object]], right: Sequence[str] = ()) -> None:
    """Print a plain table, with the columns named in `right` aligned to the right."""
    from rich.table import Column, Table

    columns = (Column(name, justify="right" if name in right else "left", overflow="fold") for name in header)
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table, "")


def show_reading(name: str, shape: tuple[int, int], guesses: Sequence["Guess"]) -> None:
    """Print a table's size, and each guess with the flag that corrects it."""
    console().print(f"{printable(name)}: {shape[0]:,} rows, {shape[1]:,} columns\n", style="bold")
    if guesses:
        show_rows(["Guess", "", "To correct it"], [(guess.what, guess.value, guess.flag) for guess in guesses])


def show_columns(columns: Iterable[Mapping[str, Any]]) -> None:
    """Print the result of `describe`."""
    rows = [(c["name"], c["kind"], f"{c['gaps']:,}", f"{c['distinct']:,}", c["example"], c["remark"]) for c in columns]
    show_rows(["Column", "Kind", "Missing", "Distinct", "Values", ""], rows, right=["Missing", "Distinct"])


def show_notes(notes: Iterable[object], stderr: bool = False) -> None:
    """Print each note or warning once, on a line of its own."""
    for note in dict.fromkeys(map(worded, notes)):
        console(stderr).print(f"- {printable(note)}")


def show_task(problem: "Problem") -> None:
    """Print the task and its reason, then the notes."""
    if problem.task == "classification":
        task, other = f"classification of {problem.y.nunique():,} classes", "regression"
    else:
        task, other = "regression", "classification"
    if click.get_current_context().params["task"]:
        reason = "as asked"
    else:
        hint = f" (or pass --task {other})" if problem.y.dtype.kind in "iuf" else ""
        reason = f"since {problem.reason}{hint}"
    console().print(f"Target {problem.target!r}: {task}, {reason}.")
    show_notes(problem.notes)
    console().print()


def show_problem(problem: "Problem") -> None:
    """Print how the table was read, the task, and what to know before training."""
    if table := problem.table:
        show_reading(table.name, table.frame.shape, table.guesses)
    show_task(problem)
