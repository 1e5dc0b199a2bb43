"""Reading a table: the steps from a path to a typed frame, joined."""

import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from downslope.notes import Note, warn
from downslope.storage import StrPath
from downslope.tables.cells.column_types import typed
from downslope.tables.cells.series import TEXT, kind_of, plain, whole_if_possible
from downslope.tables.guesses import Corrections, Guess, Log, Origin, Spelling
from downslope.tables.names import find_column
from downslope.tables.reading.examples import EXAMPLES, TARGET
from downslope.tables.reading.files import open_file
from downslope.tables.reading.grid import Grid
from downslope.tables.reading.layout import Layout
from downslope.tables.schema.schema import Schema

_DIGITS = re.compile(r"(\d+(\.\d+)?([eE]\d+)?)?")


@dataclass(frozen=True)
class Table:
    """A frame, and how it was read."""

    frame: pd.DataFrame
    name: str  # of the file or the example
    log: Log
    written: pd.DataFrame  # as the file has it, by the file's row numbers
    target: str | None = None  # of a built-in example

    @property
    def guesses(self) -> list[Guess]:
        """Each guess, with the flag that corrects it."""
        return self.log.guesses

    @property
    def notes(self) -> list[str]:
        """Sentences on cells and rows that could not be taken as they were."""
        return list(map(str, self.log.notes))


def read_table(path: StrPath, **corrections: Any) -> pd.DataFrame:
    """Read a CSV or TSV file (compressed too), a workbook, a Parquet file or a built-in example.

    The layout is guessed, and so is each column's type unless the file declares it. The keywords of `Corrections`
    overrule the guesses. With no header, the columns are 0, 1, 2, ... Whatever is left out or merged gives a
    `TableWarning`, and so does an ambiguous column, which stays text.
    """
    table = read(path, **corrections)
    warn(table.log.notes)
    return table.frame


def read(path: StrPath, **corrections: Any) -> Table:
    """Read as `read_table` does, and return the guesses and notes beside the frame."""
    log = Log()
    written, declared = read_as_written(path, Corrections(**corrections), log)
    frame = typed(written, log, declared).reset_index(drop=True)
    return Table(frame, Path(path).name, log, written, TARGET if _is_example(path) else None)


def read_as_written(
    path: StrPath, corrections: Corrections, log: Log, trained: Schema | None = None
) -> tuple[pd.DataFrame, Collection[Hashable]]:
    """Return a table as its file holds it, and the columns whose types the file declares. The others are text."""
    file = Path(path).expanduser()
    if not file.exists() and not _is_example(path):
        raise FileNotFoundError(f"There is no file {path}. The built-in examples are {', '.join(EXAMPLES)}.")
    for_cells = ("decimal", "dates", "missing", "not_missing", "keep_case")
    origin = Origin(**{name: getattr(corrections, name) for name in for_cells})
    try:
        encoding = trained.encoding if trained else None
        content = EXAMPLES[str(path)]() if _is_example(path) else open_file(file, corrections, log, encoding)
        if isinstance(content, Grid):
            frame, declared = _cut_out(content, Layout(content.cells, corrections, log, trained), origin)
        elif content.empty:
            raise ValueError("it has no rows.")
        else:
            frame, declared = content.set_axis(pd.RangeIndex(len(content)) + 1), set(content.columns)
    except ValueError as error:
        cause = error.args[0] if isinstance(error.args[0], Note) else Note("refusal", str(error))
        raise ValueError(Note("refusal", f"Cannot read {path}: {cause.text}", fix=cause.fix)) from error
    origin.spellings = {str(find_column(frame.columns, name)): Spelling(k) for name, k in corrections.kinds.items()}
    origin.attach(frame)
    return frame, declared


def _is_example(path: StrPath) -> bool:
    return str(path) in EXAMPLES and not Path(path).is_file()


def _cut_out(grid: Grid, layout: Layout, origin: Origin) -> tuple[pd.DataFrame, Collection[Hashable]]:
    origin.separator, origin.encoding, origin.subheader = grid.separator, grid.encoding, layout.subheader
    origin.sections = len(layout.dividers.titles) > 0
    origin.width = None if layout.has_header else len(layout.positions)
    table = layout.table
    columns = {name: pd.array(table.column(position), TEXT) for name, position in layout.positions.items()}
    declared: dict[Hashable, pd.Series] = {}
    for name, position in layout.positions.items() if grid.values else ():
        if (values := _as_declared(np.array(grid.values[position], object)[table.rows])) is not None:
            declared[name] = values
    frame = pd.DataFrame(columns | declared, copy=False).set_axis(table.rows + 1)
    # Some programs write every cell as text, which declares nothing.
    return frame, declared.keys() if any(kind_of(values) != "text" for values in declared.values()) else ()


def _as_declared(cells: np.ndarray) -> pd.Series | None:
    """Return a sheet's column in the type that its cells share, or None if it is text that has yet to be read."""
    values = plain(pd.Series(cells, dtype=object).where(cells != "", None))
    if kind_of(values) == "number":
        return whole_if_possible(values)
    # A spreadsheet makes a number of plain digits, unless it is told to keep them as text.
    kept_as_text = all(isinstance(cell, str) and _DIGITS.fullmatch(cell) for cell in cells)
    return values.infer_objects() if kept_as_text or kind_of(values) != "text" else None
