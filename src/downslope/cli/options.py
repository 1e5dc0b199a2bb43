"""The flags that the commands on tables share, and the check of where a command will write."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any

import click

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
    click.option("--missing", multiple=True, metavar="VALUE", help="A word or number that means a missing value."),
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
