"""Reading a frame of one row, for which taking out each column would cost more than predicting."""

import math
from functools import lru_cache

import numpy as np
import pandas as pd

from downslope.tables import Column, Schema
from downslope.tables.cells.labels import Labels
from downslope.tables.cells.series import EXACT
from downslope.tables.guesses import Origin, Spelling


def read_lone_row(schema: Schema, frame: pd.DataFrame) -> list[np.ndarray | Labels] | None:
    """Return what `schema.read` would, or None unless the frame is one row of plain cells."""
    if len(frame) != 1:
        return None
    origin, names, row = Origin.of(frame), frame.columns.tolist(), frame.iloc[0].tolist()
    if origin.encoding or origin.width:  # these may call for a note
        return None
    clean = []
    for column, position in zip(schema.columns, schema.locate(names), strict=True):
        cell = _read_cell(column, row[position], origin.spelling(names[position]))
        if cell is None:
            return None
        clean.append(cell)
    return clean


def _read_cell(column: Column, cell: object, spelling: Spelling) -> np.ndarray | Labels | None:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if column.unit or spelling.unit or spelling.lost or spelling.as_thousands is not None:
        return None
    if column.kind == "category" and isinstance(cell, str):
        return _level(column, cell.strip())
    if column.kind == "date":
        return np.array([cell.asm8], "datetime64[us]") if isinstance(cell, pd.Timestamp) else None
    if isinstance(cell, float) and math.isnan(cell):
        return Labels(np.array([-1]), []) if column.kind == "category" else np.array([cell])
    if column.kind != "category" and isinstance(cell, int | float) and abs(cell) < EXACT:
        return np.array([np.nan if cell in column.stand_ins else cell], np.float64)
    return None


@lru_cache(4096)
def _level(column: Column, label: str) -> Labels:
    return column.levels(np.zeros(1, int), [label])
