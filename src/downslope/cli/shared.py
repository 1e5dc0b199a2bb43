"""Flags and terminal output that the commands on tables share."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from downslope.cli import worded

if TYPE_CHECKING:
    from rich.console import Console

    from downslope.tables import Guess, Problem

Command = Callable[..., Any]

_KINDS = ("number", "category", "date")
_READING = [
    click.argument("table"),
    click.option("--sheet", help="The workbook's sheet, by name or position.  [default: the largest]"),
    click.option("--encoding", help="The text encoding, such as cp1252."),
    click.option("--separator", metavar="CHAR", help="One character, tab or space."),
    click.option("--quote", metavar="CHAR", default='"', help="The character around cells, or none."),
    click.option("--skip", type=click.IntRange(0), metavar="N", help="Rows to skip above the table."),
    click.option("--header/--no-header", default=None, help="Whether one row of column names comes first."),
    click.option("--footer", type=click.IntRange(0), metavar="N", help="Rows to leave out at the end."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--dates", type=click.Choice(["dmy", "mdy", "ymd"]), help="The order of day, month and year."),
    click.option("--missing", multiple=True, metavar="VALUE", help="A word or number that means a gap."),
    click.option("--not-missing", multiple=True, metavar="VALUE", help="A word or number that is a real value."),
    click.option("--keep-case", is_flag=True, help="Keep labels apart that differ only in letter case."),
    *(
        click.option(f"--{kind}", multiple=True, metavar="COL", help=f"Take this column as a {kind}.")
        for kind in _KINDS
    ),
]
_TARGET = [
    click.option("--target", metavar="COL", help="The column to predict, by name or by position from 0."),
    click.option("--drop", multiple=True, metavar="COL", help="A column to leave out. May be repeated."),
    click.option("--task", type=click.Choice(["classification", "regression"]), help="[default: from the target]"),
]


def _decorate(command: Command, decorators: Sequence[Callable[[Command], Command]]) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def table_options(command: Command) -> Command:
    """Add TABLE and the flags that correct its reading, which arrive as the keywords of `read_table`."""

    @wraps(command)
    def with_kinds(**options: Any) -> Any:
        kinds = {name: kind for kind in _KINDS for name in options.pop(kind)}
        return command(kinds=kinds, **options)

    return _decorate(with_kinds, _READING)


def target_options(command: Command) -> Command:
    """Add --target, --drop and --task."""
    return _decorate(command, _TARGET)


def check_output(out: str | Path, *inputs: str | Path) -> None:
    """Refuse, before any work, an output file that cannot be written or that is one of the inputs.

    If it is the standard output, the command's messages go to the standard error.
    """
    from downslope.storage import descriptor_of

    out = Path(out)
    if descriptor_of(out) == 1:
        click.get_current_context().with_resource(redirect_stdout(sys.stderr))
    if out.is_dir():
        raise ValueError(f"Cannot write {out}: it is a folder. Give --out a file name.")
    if not out.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {out}: the folder {out.parent} does not exist.")
    for source in map(Path, inputs):
        if out.exists() and source.expanduser().exists() and out.samefile(source.expanduser()):
            raise ValueError(f"Writing {out} would overwrite the input {source}. Choose another --out.")


def shell_line(*words: object) -> str:
    """Return a command that can be pasted into this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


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
    show_rows(["Column", "Kind", "Gaps", "Distinct", "Values", ""], rows, right=["Gaps", "Distinct"])


def show_notes(notes: Iterable[object], stderr: bool = False) -> None:
    """Print each note or warning once, on a line of its own."""
    for note in dict.fromkeys(map(worded, notes)):
        console(stderr).print(f"- {printable(note)}")


def show_task(problem: "Problem") -> None:
    """Print the task and its reason, then the notes."""
    classes = f" of {problem.y.nunique():,} classes" if problem.task == "classification" else ""
    other = "regression" if classes else "classification"
    hint = f" (or pass --task {other})" if problem.y.dtype.kind in "iuf" and problem.reason != "as asked" else ""
    console().print(f"Target {problem.target!r}: {problem.task}{classes}, {_because(problem.reason)}{hint}.")
    show_notes(problem.notes)
    console().print()


def _because(reason: str) -> str:
    return reason if reason == "as asked" else f"since {reason}"


def show_problem(problem: "Problem") -> None:
    """Print how the table was read, the task, and what to know before training."""
    if table := problem.table:
        show_reading(table.name, table.frame.shape, table.guesses)
    show_task(problem)
