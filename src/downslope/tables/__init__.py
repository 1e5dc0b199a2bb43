"""Real tables: from a file to a frame, and from a frame to clean, typed columns."""
# ruff: noqa: F401

from downslope.notes import Fix, Note, TableWarning, warn
from downslope.tables.cells.series import as_frame
from downslope.tables.guesses import Corrections, Guess, Log
from downslope.tables.limits import MAX_CLASSES, MAX_COLUMNS
from downslope.tables.names import find_column
from downslope.tables.predictions import read_for, write_predictions
from downslope.tables.reading.examples import EXAMPLES
from downslope.tables.reading.source import Table, read, read_table
from downslope.tables.schema.column import Column
from downslope.tables.schema.schema import Schema
from downslope.tables.task.problem import Problem, describe, pose, prepare
