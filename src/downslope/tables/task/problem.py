"""From a table to a learning problem: inputs, a target, a task, and what to know before training."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from downslope.notes import Fix, Note, refusal
from downslope.storage import StrPath
from downslope.tables.cells.column_types import typed
from downslope.tables.cells.series import EXACT, as_frame, as_text, kind_of
from downslope.tables.guesses import Log, Origin
from downslope.tables.names import find_column
from downslope.tables.reading.source import Table, read
from downslope.tables.schema.alignment import span
from downslope.tables.schema.learning import learn_column
from downslope.tables.schema.schema import Schema
from downslope.tables.task.findings import find
from downslope.tables.task.target_column import read_target
from downslope.tables.wording import counted, listed, shorten


@dataclass(frozen=True)
class Problem:
    """A table made ready for training."""

    X: pd.DataFrame  # every column but the target and those dropped, for the rows that have a target
    y: pd.Series
    rows: np.ndarray  # their positions in the table
    task: str  # "classification" or "regression"
    reason: str  # why it is that task
    schema: Schema  # of all of X, for describing it; a model learns its own from its training rows
    notes: list[Note]  # on what was left out, and on what deserves a look
    table: Table | None = None  # how the file was read, if there was one

    @property
    def target(self) -> Hashable:
        """The name of the target."""
        return self.y.name

    def given_times(self, times: np.ndarray) -> Self:
        """Return the problem without the notes that splitting it by these times, one for each row, answers."""
        ranks = pd.Series(times).rank().to_numpy()

        def answered(note: Note) -> bool:
            if note.kind != "leak" or len(note.columns) > 1:
                return note.kind == "time order"
            column = self.schema.apply(self.X, Log())[note.columns[0]]
            return column.dtype != "category" and np.array_equal(column.rank(), ranks, equal_nan=True)

        return replace(self, notes=[note for note in self.notes if not answered(note)])

    def to_dict(self) -> dict[str, Any]:
        """Return a description in plain JSON values."""
        guesses = self.table.guesses if self.table else []
        return {
            "name": self.table.name if self.table else None,
            "rows": len(self.y),
            "target": str(self.target),
            "task": self.task,
            "reason": self.reason,
            "guesses": [{"what": guess.what, "value": guess.value, "flag": guess.flag} for guess in guesses],
            "columns": describe(self.X),
            "notes": [note.in_command() if self.table else str(note) for note in self.notes],
        }


def prepare(
    table: StrPath | Table,
    target: Hashable | None = None,
    drop: Iterable[Hashable] = (),
    task: str | None = None,
    **corrections: Any,
) -> Problem:
    """Read a file or a built-in example, and split it into inputs and a target.

    Columns go by name, in any letter case, or by position from 0. The keywords are those of `read_table`.
    """
    table = table if isinstance(table, Table) else read(table, **corrections)
    frame, target = table.frame, table.target if target is None else target
    if target is None:
        raise refusal(f"The columns are {listed(frame.columns, 20)}.", Fix("To name the one to predict", "target"))
    name = find_column(frame.columns, target)
    dropped = {find_column(frame.columns, column) for column in drop}
    if name in dropped:
        raise ValueError(f"The column {name!r} is the target, so it cannot be dropped.")
    X, y, origin = frame.drop(columns=[name, *dropped]), frame[name], Origin.of(frame)
    if X.columns.empty:
        raise refusal("The table has no column but the target to learn from.", Fix("If it should have", "separator"))
    if origin.width and isinstance(name, int):
        replace(origin, target=name, spans=[span(series) for _, series in frame.items()]).attach(X)
    if task == "classification" and kind_of(y) == "number" and (y % 1 > 0).any():
        y = as_text(table.written[name]).str.strip().set_axis(y.index).where(y.notna())  # the classes 1.1 and 1.10
    problem = pose(X, y, task)
    notes = [note for note in table.log.notes if not dropped.intersection(note.columns)]
    return replace(problem, table=table, notes=notes + problem.notes)


def pose(X: Any, y: Any, task: str | None = None) -> Problem:
    """Make a problem of inputs and a target that are already in memory, as any kind of frame or as arrays."""
    X, y = as_frame(X), as_frame(y)
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    if np.shape(y) not in ((len(X),), (len(X), 1)):
        raise ValueError(f"y must hold one value for each of the {len(X):,} rows, but has the shape {np.shape(y)}.")
    if isinstance(y, pd.DataFrame):
        y = y.iloc[:, 0]
    elif not isinstance(y, pd.Series):
        y = pd.Series(np.ravel(np.asarray(y, object)), name=getattr(y, "name", None) or None).infer_objects()
    name, log = "target" if y.name is None else y.name, Log()
    target = read_target(name, y.set_axis(X.index), task, X, log)
    rows = np.flatnonzero(target.values.notna())
    if len(rows) < len(y):
        codes = [f"{code:.15g}" for code in target.stand_ins]
        codes += [text for _, text in Origin.of(X).spelling(name).lost]
        fix = Fix(f"{codes[0]} counts as none. If it is a value", "not_missing", codes[0]) if codes else None
        log.note("set aside", f"Set aside {counted(len(y) - len(rows), 'row')} with no target.", fix=fix)
        X = X.iloc[rows]
    y, schema = _tightest(target.values.iloc[rows], target.task), Schema.learn(X, log)
    clean = schema.apply(X, log)
    if all(series.nunique(dropna=False) == 1 for _, series in clean.items()):
        raise ValueError(f"There is nothing to learn from: every column is constant or empty ({listed(X.columns)}).")
    findings = find(clean, y, target.task == "classification")
    return Problem(X, y, rows, target.task, target.reason, schema, list(dict.fromkeys(log.notes + findings)))


def _tightest(y: pd.Series, task: str) -> pd.Series:
    """Give classes a type that scikit-learn takes for classes."""
    if task == "regression":
        return y
    y = y.astype(object).infer_objects() if kind_of(y) in ("boolean", "category") else y
    if y.dtype.kind != "f":
        return y
    return as_text(y) if (y % 1).any() or y.abs().max() > EXACT else y.astype(np.int64)


def describe(frame: pd.DataFrame, target: Hashable = None) -> list[dict[str, Any]]:
    """Return each column's name, kind, counts of gaps and distinct values, an example and a remark."""
    log = Log()
    frame = typed(frame, log)
    origin = Origin.of(frame)
    roles = {note.columns[0]: "ambiguous" for note in log.notes if note.kind == "ambiguous"} | {target: "target"}
    return [_describe(name, series, origin, roles.get(name)) for name, series in frame.items()]


def _describe(name: Hashable, series: pd.Series, origin: Origin, role: str | None) -> dict[str, Any]:
    column, flaw = learn_column(name, series, origin)
    remark = f"left out: {flaw}" if flaw else ", ".join(f"{number:g} means missing" for number in column.stand_ins)
    present = series[series.notna() & ~series.isin(() if role else column.stand_ins)]
    if kind_of(present) in ("number", "date") and len(present):
        shown = "{:.6g}".format if column.kind == "number" else lambda date: str(date).split()[0]
        example = " to ".join(dict.fromkeys([shown(present.min()), shown(present.max())]))
    else:
        present = as_text(present)
        example = shorten(", ".join(present.value_counts().index[:3]), 40)
    return {
        "name": str(name),
        "kind": "time" if column.clock else column.kind,
        "gaps": len(series) - len(present),
        "distinct": present.nunique(),
        "example": example,
        "remark": role or remark,
    }
