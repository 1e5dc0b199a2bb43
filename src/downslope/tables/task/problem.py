"""From a table to a learning problem: inputs, a target, a task, and what to know before training."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from downslope.storage import StrPath
from downslope.tables.guesses import Origin, TableWarning
from downslope.tables.names import find_column
from downslope.tables.notes import Note
from downslope.tables.reading.source import Table, read
from downslope.tables.schema.alignment import span
from downslope.tables.schema.column import Column
from downslope.tables.schema.learning import learn_column
from downslope.tables.schema.schema import Schema
from downslope.tables.task.findings import find
from downslope.tables.task.target_column import read_target
from downslope.tables.wording import counted, listed, shorten


@dataclass(frozen=True)
class Problem:
    """A table made ready for training.

    Attributes:
        X: Every column but the target and those dropped, for the rows that have a target.
        y: Their targets.
        rows: Their positions in the table.
        task: "classification" or "regression".
        reason: Why it is that task.
        schema: The types of all of `X`, for describing it. A model learns its own from its training rows.
        notes: Sentences on what was left out, and on what deserves a look.
        table: How the file was read, if there was one.
    """

    X: pd.DataFrame
    y: pd.Series
    rows: np.ndarray
    task: str
    reason: str
    schema: Schema
    notes: list[Note]
    table: Table | None = None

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
            column = self.schema.apply(self.X)[note.columns[0]]
            return column.dtype != "category" and np.array_equal(column.rank(), ranks, equal_nan=True)

        return replace(self, notes=[note for note in self.notes if not answered(note)])

    def to_dict(self) -> dict[str, Any]:
        """Return a description in plain JSON values."""
        return {
            "name": self.table.name if self.table else None,
            "rows": len(self.y),
            "target": str(self.target),
            "task": self.task,
            "reason": self.reason,
            "guesses": [asdict(guess) for guess in self.table.guesses] if self.table else [],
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
        raise ValueError(f"Name the column to predict with --target. The columns are {listed(frame.columns, 20)}.")
    name = find_column(frame.columns, target)
    dropped = {find_column(frame.columns, column) for column in drop}
    if name in dropped:
        raise ValueError(f"The column {name!r} is the target, so it cannot be dropped.")
    X = frame.drop(columns=[name, *dropped])
    if X.columns.empty:
        raise ValueError(
            "The table has no column but the target to learn from. If it should have, check --separator and --drop."
        )
    origin = Origin.of(frame)
    if origin.width and isinstance(name, int):
        origin = replace(origin, target=name, spans=[span(series) for _, series in frame.items()])
    origin.attach(X)
    problem = pose(X, frame[name], task)
    return replace(
        problem,
        table=table,
        notes=[Note("reading", text) for text in table.log.about({name, *X.columns})] + problem.notes,
    )


def pose(X: Any, y: Any, task: str | None = None) -> Problem:
    """Make a problem of inputs and a target that are already in memory, as frames or arrays."""
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if np.shape(y) not in ((len(X),), (len(X), 1)):
        raise ValueError(f"y must hold one value for each of the {len(X):,} rows, but has the shape {np.shape(y)}.")
    y = (y if isinstance(y, pd.Series) else pd.Series(np.ravel(np.asarray(y, object))).infer_objects()).set_axis(
        X.index
    )
    name, origin = "target" if y.name is None else y.name, Origin.of(X)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TableWarning)
        target = read_target(name, y, task, origin)
        rows = np.flatnonzero(target.values.notna())
        notes = []
        if len(rows) < len(y):
            codes = [f"{number:g}" for number in target.stand_ins] + [text for _, text in origin.spelling(name).lost]
            how = f" ({listed(dict.fromkeys(codes))} counts as none; if it is a value, pass --not-missing)"
            notes.append(f"Set aside {counted(len(y) - len(rows), 'row')} with no target{how if codes else ''}.")
            X = X.iloc[rows]
        y = _tightest(target.values.iloc[rows], target.task)
        schema = Schema.learn(X)
        notes += _schema_notes(schema)
        findings = find(schema.apply(X), y, target.task == "classification")
    notes += [str(warning.message) for warning in caught if warning.category is TableWarning]
    return Problem(X, y, rows, target.task, target.reason, schema, [Note("reading", text) for text in notes] + findings)


def _tightest(y: pd.Series, task: str) -> pd.Series:
    """Give classes that are numbers a type that scikit-learn takes for classes."""
    y = y.infer_objects()
    if task == "regression" or y.dtype.kind != "f":
        return y
    return y.astype("str") if (y % 1).any() or y.abs().max() > 2**53 else y.astype(np.int64)


def _schema_notes(schema: Schema) -> list[str]:
    flaws, stand_ins = defaultdict(list), defaultdict(list)
    for name, flaw in schema.left_out.items():
        flaws[flaw].append(name)
    for column in schema.columns:
        for number in column.stand_ins:
            stand_ins[number].append(column.name)
    notes = [
        f"Left out as {flaw}: {listed(names, 10)}."
        + ("" if flaw in ("constant", "empty") else " To use one, name it with --number or --category.")
        for flaw, names in flaws.items()
    ]
    return notes + [
        f"{number:g} stands in for a missing value in {listed(names)}. If it is a value, pass --not-missing {number:g}."
        for number, names in stand_ins.items()
    ]


def describe(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each column's name, kind, counts of gaps and distinct values, an example and a remark."""
    origin = Origin.of(frame)
    return [_describe(name, series, origin) for name, series in frame.items()]


def _describe(name: Hashable, series: pd.Series, origin: Origin) -> dict[str, Any]:
    if origin.spelling(name).doubt:
        column, remark = Column(name, "category"), "ambiguous"
    else:
        column, flaw = learn_column(name, series, origin)
        remark = f"left out: {flaw}" if flaw else ", ".join(f"{number:g} is a gap" for number in column.stand_ins)
    present = series[series.notna() & ~series.isin(column.stand_ins)]
    if present.dtype.kind in "iufM" and len(present):
        ends = [
            f"{end:.6g}" if present.dtype.kind != "M" else f"{end:%Y-%m-%d}" for end in (present.min(), present.max())
        ]
        example = " to ".join(dict.fromkeys(ends))
    else:
        present = present.astype("str")
        example = shorten(", ".join(present.value_counts().index[:3]), 40)
    return {
        "name": str(name),
        "kind": "time" if column.clock else column.kind,
        "gaps": len(series) - len(present),
        "distinct": present.nunique(),
        "example": example,
        "remark": remark,
    }
