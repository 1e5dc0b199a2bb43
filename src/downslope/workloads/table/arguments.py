"""From the arguments of `compare` to a problem, with each row's group or place in time."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from downslope.tables import Note, Problem, Schema, find_column, pose
from downslope.tables.wording import counted


class Posed(NamedTuple):
    """A problem, with the group or the rank in time of each row that it keeps."""

    problem: Problem
    groups: pd.Series | None
    times: np.ndarray | None


def posed(X: Any, y: Any, task: str | None, groups: Any, time: Any) -> Posed:
    """Check the arguments, and set aside the rows that cannot be used."""
    if isinstance(X, Posed):  # the command shows the problem first
        return X
    if groups is not None and time is not None:
        raise ValueError("Splits can follow groups or time, but not both. Choose the one that new rows will differ in.")
    if isinstance(X, Problem):  # from the command line
        problem = X
    else:
        X = _frame(X)
        if time is not None and types.is_scalar(time):
            time = X[find_column(X.columns, time)]
        if groups is not None and types.is_scalar(groups):
            name = find_column(X.columns, groups)
            X, groups = X.drop(columns=[name]), X[name]
        if y is None:
            raise ValueError("compare needs a target: pass y, with one value for each row of X.")
        problem = pose(X, y, task)
    size = len(problem.table.frame if problem.table else X)
    if groups is not None:
        groups = _per_row(groups, size, "groups").iloc[problem.rows]
    if time is None:
        return Posed(problem, groups, None)

    times = _ranks_in_time(_per_row(time, size, "time").iloc[problem.rows])
    if not (known := ~np.isnan(times)).any():
        raise ValueError("No row has a time. Give a column of dates or numbers.")
    if not known.all():
        notes = [*problem.notes, Note("set aside", f"Set aside {counted(np.sum(~known), 'row')} with no time.")]
        problem = replace(problem, X=problem.X[known], y=problem.y[known], rows=problem.rows[known], notes=notes)
    return Posed(problem.given_times(times[known]), None, times[known])


def _frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "toarray") or np.ndim(X) != 2:
        raise ValueError(f"X must be a data frame or a dense array of rows by columns, got {type(X).__name__}.")
    return pd.DataFrame(X)


def _per_row(values: Any, rows: int, name: str) -> pd.Series:
    if np.shape(values) != (rows,):
        raise ValueError(f"{name} must hold one value for each of the {rows:,} rows, but has shape {np.shape(values)}.")
    return pd.Series(values)


def _ranks_in_time(time: pd.Series) -> np.ndarray:
    if not (types.is_numeric_dtype(time) or time.dtype.kind in "Mm" or isinstance(time.dtype, pd.PeriodDtype)):
        frame = time.to_frame("time")
        schema = Schema.learn(frame)
        if schema.columns[0].kind not in ("date", "number"):
            raise ValueError(f"The time must be dates or numbers, but it holds {str(time.iloc[0])!r}.")
        time = schema.apply(frame)["time"]
    return time.rank(method="dense").to_numpy(float, na_value=np.nan)
