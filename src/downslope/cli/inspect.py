"""`downslope inspect`: how a file is read, column by column."""

from typing import Any

import click

from downslope.cli.options import table_options, target_options
from downslope.cli.output import show_columns, show_notes, show_reading, show_task


@click.command()
@target_options
@table_options
def command(table: str, target: str | None, drop: tuple[str, ...], task: str | None, **corrections: Any) -> None:
    """Show how TABLE is read, column by column.

    With --target, show the rows and columns that training would get, the task, and what to know before training.
    """
    from downslope.tables import describe, prepare, read

    reading = read(table, **corrections)
    show_reading(reading.name, reading.frame.shape, reading.guesses)
    if target is None and reading.target is None:
        show_columns(describe(reading.frame))
        show_notes(reading.log.notes)
        return
    problem = prepare(reading, target, drop, task)
    trained_on = [name for name in reading.frame if name in problem.X or name == problem.target]
    show_columns(describe(reading.frame.iloc[problem.rows][trained_on], problem.target))
    show_task(problem)
