"""Reading a table for a trained model, and writing its predictions."""

import codecs
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from downslope.notes import Note
from downslope.storage import StrPath, replacing
from downslope.tables.cells.column_types import typed
from downslope.tables.cells.labels import GAPS_AMONG_NUMBERS
from downslope.tables.cells.series import TEXT, as_text, kind_of
from downslope.tables.guesses import Corrections, Log
from downslope.tables.names import find_column
from downslope.tables.reading.source import read_as_written
from downslope.tables.schema.schema import Schema

# A spreadsheet runs text that starts with one of these signs. A lone sign or a negative number is harmless.
_FORMULA = r"(?s)\s*[=+\-@＝＋－＠].|[\t\r]"
_PLAIN_NUMBER = r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


def read_for(
    schema: Schema, path: StrPath, carry: Iterable[Hashable] = (), **corrections: Any
) -> tuple[pd.DataFrame, pd.DataFrame, list[Note]]:
    """Return a file's columns as written, for the model to parse; those to `carry` over; and notes on its rows.

    A carried column is exactly as the file has it, unless it holds numbers in another spelling, such as 1.234,5.
    """
    log = Log()
    frame, declared = read_as_written(path, Corrections(**corrections), log, schema)
    names = [find_column(frame.columns, name) for name in carry]
    as_written = {*frame.columns}.difference(names).union(declared)
    values = typed(frame, Log(), as_written) if names else frame
    written = {name: frame[name] if name in declared else frame[name].str.strip() for name in names}
    return frame, pd.DataFrame({name: _number_or_text(values[name], written[name]) for name in names}), log.notes


def _number_or_text(typed: pd.Series, written: pd.Series) -> pd.Series:
    if written.dtype != TEXT or kind_of(typed) != "number":
        return written
    lossless = written[typed.isna()].dropna().isin(GAPS_AMONG_NUMBERS).all()
    if not lossless or written.str.match(r"0\d|\+\d{7}").any():
        return written
    # 1.10 and 12E3 may be keys, so a cell that already spells its number is not respelled.
    plain = written.where(written.str.fullmatch(_PLAIN_NUMBER))
    spelled = plain.astype(float) == typed
    return plain.where(spelled) if (spelled | typed.isna()).all() else typed


def write_predictions(path: StrPath, results: Mapping[str, np.ndarray], carried: pd.DataFrame) -> None:
    """Write the carried columns, then the results, as a CSV file whose text no spreadsheet takes for a formula."""
    columns = {}
    for name, column in carried.items():
        name = str(name)
        while name in results or name in columns:
            name += "_input"
        columns[name] = column
    columns |= {name: pd.Series(values).infer_objects() for name, values in results.items()}
    cells = [inert(column) if kind_of(column) not in ("number", "date") else column for column in columns.values()]
    names = inert(pd.Series(list(columns)))
    table = pa.table([pa.array(column) for column in cells], names.tolist())
    with replacing(path) as draft, draft.open("wb") as file:
        if any(text.str.contains(r"[^\x00-\x7f]").any() for text in [names, *cells] if text.dtype == TEXT):
            file.write(codecs.BOM_UTF8)  # or Excel assumes a local encoding
        pyarrow.csv.write_csv(table, file)


def inert(column: pd.Series) -> pd.Series:
    """Return a column as text, with an apostrophe before each cell that a spreadsheet would run as a formula."""
    text = as_text(column)
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_PLAIN_NUMBER), "'" + text)
