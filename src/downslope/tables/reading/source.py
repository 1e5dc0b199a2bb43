"""Reading a table: the steps from a path to a typed frame, joined."""

import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from downslope.storage import StrPath
from downslope.tables.cells.series import text_cells
from downslope.tables.guesses import Corrections, Guess, Log, Origin, TableWarning
from downslope.tables.names import find_column
from downslope.tables.reading.column_types import Typist
from downslope.tables.reading.examples import EXAMPLES, TARGET
from downslope.tables.reading.files import Grid, open_file
from downslope.tables.reading.layout import find_body


@dataclass(frozen=True)
class Table:
    """A frame, and how it was read.

    Attributes:
        frame: The table.
        name: The name of the file or the example.
        log: The guesses and notes, by column.
        target: The target column of a built-in example.
    """

    frame: pd.DataFrame
    name: str
    log: Log
    target: str | None = None

    @property
    def guesses(self) -> list[Guess]:
        """Each guess, with the flag that corrects it."""
        return self.log.guesses

    @property
    def notes(self) -> list[str]:
        """Sentences on cells and rows that could not be taken as they were."""
        return self.log.about(self.frame.columns)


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
    return Table(source.typed(), source.name, source.log, source.target)


class Source:
    """A table's columns as its file holds them: text, unless the format has types.

    `names` and `encoding` are those of the training file, if a model is waiting for the table.
    """

    def __init__(
        self, path: StrPath, corrections: Corrections, names: Sequence[Hashable] = (), encoding: str | None = None
    ) -> None:
        file = Path(path).expanduser()
        self.name, self.corrections, self.log = file.name, corrections, Log()
        self.target: str | None = None
        self.separator: str | None = None
        self.origin = Origin(missing=corrections.missing, not_missing=corrections.not_missing)
        self.columns: dict[Hashable, Any]
        try:
            content = self._open(file, str(path), encoding)
            if isinstance(content, Grid):
                body = find_body(content.cells, corrections, self.log, names)
                self.columns, self.rows, self.origin.width = body.columns, body.rows, body.width
                self.separator = content.separator
                if content.encoding and not content.encoding.lower().startswith(("utf", "ascii")):
                    self.origin.encoding = content.encoding
            elif content.empty:
                raise ValueError("it has no rows.")
            else:
                self.columns, self.rows = dict(content.items()), np.arange(len(content)) + 1
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}") from error

    def _open(self, file: Path, given: str, encoding: str | None) -> Grid | pd.DataFrame:
        if given in EXAMPLES and not file.is_file():
            self.target = TARGET
            return EXAMPLES[given]()
        if not file.exists():
            raise FileNotFoundError(f"There is no file {given}. The built-in examples are {', '.join(EXAMPLES)}.")
        if file.is_dir():
            raise IsADirectoryError(f"{given} is a folder. Name the file that holds the table.")
        return open_file(file, self.corrections, self.log, encoding)

    def written(self, name: Hashable) -> pd.Series:
        """Return a column as the file has it."""
        column = self.columns[name]
        return column if isinstance(column, pd.Series) else pd.Series(column, dtype="str")

    def typed(self, only: Collection[Hashable] | None = None) -> pd.DataFrame:
        """Return the frame, with all columns or `only` these made numbers, dates and tidy labels.

        This uses the source up: each column's text is let go as soon as it is typed.
        """
        names, corrections = list(self.columns), self.corrections
        kinds = {find_column(names, name): kind for name, kind in corrections.kinds.items()}
        typist = Typist(corrections, self.log, self.rows, self.separator)
        typed = typist.type_columns(self._take_text(names if only is None else only, kinds), kinds)
        columns = {name: typed[name] if name in typed else self.written(name) for name in names}
        frame = pd.DataFrame(columns, copy=False)
        self.origin.spellings = dict(typist.spellings)
        self.origin.attach(frame)
        return frame

    def _take_text(self, names: Iterable[Hashable], kinds: Collection[Hashable]) -> Iterator[tuple[Hashable, pa.Array]]:
        for name in names:
            if isinstance(self.columns[name], pa.ChunkedArray):
                yield name, self.columns.pop(name).combine_chunks()
            elif name in kinds or pd.api.types.is_string_dtype(self.columns[name].dtype):
                yield name, text_cells(self.columns.pop(name))
