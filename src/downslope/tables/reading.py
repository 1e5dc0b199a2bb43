"""From a file to a frame."""

import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from downslope.storage import StrPath
from downslope.tables.cells import text_cells
from downslope.tables.typist import Typist
from downslope.tables.examples import EXAMPLES, TARGET
from downslope.tables.files import Grid, open_file
from downslope.tables.guesses import Corrections, Guess, Log, Origin, TableWarning
from downslope.tables.layout import find_body
from downslope.tables.names import find_column


@dataclass(frozen=True)
class Table:
    """A frame, and how it was read.

    Attributes:
        frame: The table.
        name: The name of the file or the example.
        guesses: Each guess, with the flag that corrects it.
        notes: Sentences on cells and rows that could not be taken as they were.
        target: The target column of a built-in example.
    """

    frame: pd.DataFrame
    name: str
    guesses: list[Guess]
    notes: list[str]
    target: str | None = None


def read_table(path: StrPath, **corrections: Any) -> pd.DataFrame:
    """Read a CSV or TSV file (compressed too), a workbook, a Parquet file or a built-in example.

    The layout and each column's type are guessed, and the keywords of `Corrections` overrule the guesses.
    With no header, the columns are 0, 1, 2, ... Stray cells, rows left out and ambiguous columns, which stay
    text, each give a `TableWarning`.
    """
    table = read(path, **corrections)
    for note in table.notes:
        warnings.warn(note, TableWarning, stacklevel=2)
    return table.frame


def read(path: StrPath, **corrections: Any) -> Table:
    """Read as `read_table` does, and return the guesses and notes beside the frame."""
    source = Source(path, Corrections(**corrections))
    return Table(source.typed(), source.name, source.log.guesses, source.log.notes, source.target)


class Source:
    """A table's columns as its file holds them: text, unless the format has types.

    `names` are the columns that a model expects, if one is waiting for the table.
    """

    def __init__(self, path: StrPath, corrections: Corrections, names: Sequence[Hashable] = ()) -> None:
        file = Path(path).expanduser()
        self.name, self.corrections, self.log = file.name, corrections, Log()
        self.target: str | None = None
        self.separator: str | None = None
        self.width: int | None = None
        self.columns: dict[Hashable, Any]
        try:
            content = self._open(file, str(path))
            if isinstance(content, Grid):
                body = find_body(content.cells, corrections, self.log, names)
                self.columns, self.rows, self.width = body.columns, body.rows, body.width
                self.separator = content.separator
            elif content.empty:
                raise ValueError("it has no rows.")
            else:
                self.columns, self.rows = dict(content.items()), np.arange(len(content)) + 1
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}") from error

    def _open(self, file: Path, given: str) -> Grid | pd.DataFrame:
        if given in EXAMPLES and not file.is_file():
            self.target = TARGET
            return EXAMPLES[given]()
        if not file.exists():
            raise FileNotFoundError(
                f"There is no file {given}. The built-in examples are {', '.join(EXAMPLES)}."
            )
        if file.is_dir():
            raise IsADirectoryError(f"{given} is a folder. Name the file that holds the table.")
        return open_file(file, self.corrections, self.log)

    def typed(self) -> pd.DataFrame:
        """Return the columns as numbers, dates and labels, letting go of their text one by one."""
        names, corrections = list(self.columns), self.corrections
        kinds = {find_column(names, name): kind for name, kind in corrections.kinds.items()}
        typist = Typist(corrections, self.log, self.rows, self.separator)
        typed = typist.type_columns(self._take_text(kinds), kinds) | self.columns
        frame = pd.DataFrame({name: typed[name] for name in names}, copy=False)
        if self.width:
            frame.columns = pd.RangeIndex(len(names))
        missing, not_missing = (
            list(map(str, words)) for words in (corrections.missing, corrections.not_missing)
        )
        Origin(dict(typist.spellings), self.width, None, missing, not_missing).attach(frame)
        return frame

    def _take_text(self, kinds: dict[Hashable, str]) -> Iterator[tuple[Hashable, pa.Array]]:
        for name in list(self.columns):
            column = self.columns[name]
            if isinstance(column, pa.ChunkedArray):
                yield name, self.columns.pop(name).combine_chunks()
            elif name in kinds or pd.api.types.is_string_dtype(column.dtype):
                yield name, text_cells(self.columns.pop(name))
