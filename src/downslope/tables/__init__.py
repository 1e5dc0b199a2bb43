"""Real tables: from a file to a frame, and from a frame to clean, typed columns."""

from downslope.tables.guesses import Corrections, Guess, TableWarning
from downslope.tables.limits import MAX_CLASSES, MAX_COLUMNS
from downslope.tables.names import find_column
from downslope.tables.notes import Fix, Note, warn
from downslope.tables.predictions import read_for, write_predictions
from downslope.tables.reading.examples import EXAMPLES
from downslope.tables.reading.source import Table, read, read_table
from downslope.tables.schema.column import Column
from downslope.tables.schema.schema import Schema
from downslope.tables.task.problem import Problem, describe, pose, prepare

__all__ = [
    "EXAMPLES",
    "MAX_CLASSES",
    "MAX_COLUMNS",
    "Column",
    "Corrections",
    "Fix",
    "Guess",
    "Note",
    "Problem",
    "Schema",
    "Table",
    "TableWarning",
    "describe",
    "find_column",
    "pose",
    "prepare",
    "read",
    "read_for",
    "read_table",
    "warn",
    "write_predictions",
]
