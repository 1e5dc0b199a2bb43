"""The target: its usable values, and whether they are classes or amounts."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from downslope.notes import Fix, Note, refusal
from downslope.tables.cells.column_types import typed
from downslope.tables.cells.labels import is_as_common
from downslope.tables.cells.series import kind_of, plain
from downslope.tables.guesses import Log, Origin
from downslope.tables.limits import MAX_CLASSES
from downslope.tables.schema.column import Column
from downslope.tables.schema.learning import find_stand_ins, is_nines, learn_column
from downslope.tables.schema.schema import Schema
from downslope.tables.wording import counted, listed

TASKS = ("classification", "regression")


class TargetColumn(NamedTuple):
    """A target's values with NaN for gaps, its task and the reason for it, and the stand-ins found."""

    values: pd.Series
    task: str
    reason: str
    stand_ins: tuple[float, ...]


def read_target(name: Hashable, y: pd.Series, task: str | None, X: pd.DataFrame, log: Log) -> TargetColumn:
    """Clean the target of the inputs `X`, and choose its task unless `task` is given."""
    if task not in (None, *TASKS):
        raise ValueError(f"task must be one of {listed(TASKS)}, not {task!r}.")
    frame = y.to_frame(name)
    Origin.of(X).attach(frame)
    frame = typed(frame, log)
    log.refuse("ambiguous")
    values, origin = frame[name], Origin.of(frame)
    column, _ = learn_column(name, values, origin)
    if column.kind == "date":
        raise ValueError(f"The target {name!r} holds dates. Turn them into numbers, such as days since a start.")
    found, reason = "classification", "its values are labels"
    if column.kind == "number" or task == "regression":
        stand_ins = tuple(code for code in column.stand_ins if _stands_in(code, values, task, X))
        column = replace(column, kind="number", percent=0.01, stand_ins=stand_ins)
        numbers = _numbers(frame, column, log)
        found, reason = _choose_task(numbers.dropna().to_numpy())
        # Classes such as "1.10" that come as text stay the user's own.
        as_given = (task or found) == "classification" and kind_of(plain(y)) == "text"
        values = y.where(numbers.notna()) if as_given else numbers
    target = TargetColumn(values.rename(name), task or found, "as asked" if task else reason, column.stand_ins)
    _check(name, target)
    return target


def _stands_in(code: float, y: pd.Series, task: str | None, X: pd.DataFrame) -> bool:
    """Whether rows may be set aside for this far value, which might be a total loss or a class of its own."""
    others = y[y != code].value_counts().tolist()
    if task == "classification" and is_as_common((y == code).sum(), others):
        return False
    return _is_known_code(code, Schema.learn(X))


def _is_known_code(code: float, schema: Schema | None) -> bool:
    return is_nines(code) or any(code in column.stand_ins for column in (schema.columns if schema else ()))


def note_stand_ins(y: np.ndarray, schema: Schema | None) -> list[Note]:
    """Point out the values that a file's target would have had set aside, among those that a caller gives as true."""
    codes = [code for code in find_stand_ins(*np.unique(y, return_counts=True)) if _is_known_code(code, schema)]
    advice = "If it stands in for a missing value, leave those rows out."
    return [Note("stand-in", f"y holds {code:.15g} again and again, far from the rest. {advice}") for code in codes]


def _numbers(frame: pd.DataFrame, column: Column, log: Log) -> pd.Series:
    with suppress(ValueError):
        numbers = Schema((column,), inputs=(column.name,)).apply(frame, log)[column.name]
        if numbers.notna().any() or frame.isna().all(axis=None):
            return numbers
    cells = frame[column.name].dropna().unique()[:3].tolist()
    raise ValueError(f"Regression needs numbers, but the target {column.name!r} holds {listed(cells)}.")


def _choose_task(values: np.ndarray) -> tuple[str, str]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return "classification", "it has only two values"
    if (distinct % 1).any():
        return "regression", "its values have fractions"
    codes = np.ptp(distinct) < 1.5 * len(distinct)
    few = len(distinct) <= (12 if codes else 5)
    numbered = codes and len(distinct) <= 50 and distinct[0] in (0, 1)
    balanced = numbered and counts.max() <= 2 * counts.min()
    if (few or balanced) and len(values) >= 3 * len(distinct):
        return "classification", f"it has only {len(distinct)} values, all whole numbers"
    return "regression", f"it has {len(distinct):,} different numbers"


def _check(name: Hashable, target: TargetColumn) -> None:
    rows, distinct = target.values.count(), target.values.nunique()
    if not rows:
        raise ValueError(f"The target {name!r} has no values.")
    if distinct == 1:
        raise ValueError(f"The target {name!r} is {target.values.dropna().iloc[0]} in every row: nothing to learn.")
    if target.task == "classification" and (distinct > MAX_CLASSES or distinct > max(20, 0.9 * rows)):
        text = f"The target {name!r} has {distinct:,} classes in {counted(rows, 'row')}."
        limit = f"The limit is {MAX_CLASSES:,}, and each needs several rows."
        raise refusal(f"{text} {limit}", Fix("If it holds amounts", "task", "regression"))
