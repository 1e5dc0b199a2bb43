"""The target: its usable values, and whether they are classes or amounts."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from downslope.tables.cells.labels import GAPS, is_as_common
from downslope.tables.cells.numbers import numbers_among
from downslope.tables.guesses import Origin, Spelling
from downslope.tables.limits import MAX_CLASSES
from downslope.tables.schema.column import Column
from downslope.tables.schema.learning import learn_column
from downslope.tables.wording import counted, listed

TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Target:
    """A target's values with NaN for gaps, its task and the reason for it, and the stand-ins found."""

    values: pd.Series
    task: str
    reason: str
    stand_ins: tuple[float, ...] = ()


def read_target(name: Hashable, y: pd.Series, task: str | None, origin: Origin) -> Target:
    """Clean a target and choose its task, unless `task` is given."""
    if task not in (None, *TASKS):
        raise ValueError(f"task must be one of {listed(TASKS)}, not {task!r}.")
    if task == "regression":
        y, origin = y.astype(object).infer_objects(), replace(origin, spellings=_unchosen(name, origin))
    column, _ = learn_column(name, y, origin)
    if column.kind == "date":
        raise ValueError(f"The target {name!r} holds dates. Turn them into numbers, such as days since a start.")
    if task == "classification" and column.stand_ins:
        column = replace(column, stand_ins=_rare_stand_ins(column, y, origin))
    # Labels such as "1" and "2" that come as text stay the user's own, unless they are clearly amounts.
    if column.kind == "number" or task == "regression":
        try:
            numbers = replace(column, kind="number", words=()).read(y, Spelling())
        except ValueError:
            numbers = np.full(len(y), np.nan)
        if np.isnan(numbers).all() and y.notna().any():
            raise ValueError(
                f"Regression needs numbers, but the target {name!r} holds {listed(y.dropna().unique()[:3].tolist())}."
            )
        values = pd.Series(numbers, y.index, name=name)
        found, reason = _choose_task(values.dropna().to_numpy())
        if (task or found) == "classification":
            if not pd.api.types.is_float_dtype(y):
                values = y.astype(object).where(values.notna()).rename(name)
            values = _with_class_none(values, y, origin)
    else:
        values = y.mask(y.isin([*GAPS, *origin.missing]) & ~y.isin(origin.not_missing)).rename(name)
        found, reason = "classification", "its values are labels"
    target = Target(values, task or found, "as asked" if task else reason, column.stand_ins)
    _check(name, target)
    return target


def _rare_stand_ins(column: Column, y: pd.Series, origin: Origin) -> tuple[float, ...]:
    """Return the stand-ins that stay gaps among classes: those too rare to be one, and those the user named."""
    counts = pd.Series(replace(column, stand_ins=()).read(y, Spelling())).value_counts()
    peers, named = counts[~counts.index.isin(column.stand_ins)].tolist(), numbers_among(origin.missing)
    return tuple(code for code in column.stand_ins if code in named or not is_as_common(counts.get(code, 0), peers))


def _with_class_none(classes: pd.Series, y: pd.Series, origin: Origin) -> pd.Series:
    """Give "None" back to classes that are numbers, if it is as common as they are. There "NA" is always a gap."""
    if classes.notna().all():
        return classes
    words = y.astype("str").fillna(origin.spelling(classes.name).gap_word or "")
    none = words.str.lower().eq("none") & ~words.isin(origin.missing)
    if not is_as_common(none.sum(), classes.value_counts().tolist()):
        return classes
    return classes.astype("str").str.removesuffix(".0").mask(none, words)


def _unchosen(name: Hashable, origin: Origin) -> dict[str, Spelling]:
    return {str(name): replace(origin.spelling(name), chosen=False)}


def _choose_task(values: np.ndarray) -> tuple[str, str]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return "classification", "it has only two values"
    if (distinct % 1).any():
        return "regression", "its values have fractions"
    codes = np.ptp(distinct) < 1.5 * len(distinct)
    few = len(distinct) <= (12 if codes else 5)
    balanced = codes and len(distinct) <= 50 and distinct[0] in (0, 1) and counts.max() <= 2 * counts.min()
    if (few or balanced) and len(values) >= 3 * len(distinct):
        return "classification", f"it has only {len(distinct)} values, all whole numbers"
    return "regression", f"it has {len(distinct):,} different numbers"


def _check(name: Hashable, target: Target) -> None:
    rows, distinct = target.values.count(), target.values.nunique()
    if not rows:
        raise ValueError(f"The target {name!r} has no values.")
    if distinct == 1:
        only = listed(target.values.dropna()[:1].tolist())
        raise ValueError(f"The target {name!r} is {only} in every row, so there is nothing to learn.")
    if target.task == "classification" and (distinct > MAX_CLASSES or distinct > max(20, 0.9 * rows)):
        raise ValueError(
            f"The target {name!r} has {distinct:,} classes in {counted(rows, 'row')}. The limit is "
            f"{MAX_CLASSES:,}, and each needs several rows. If it holds amounts, pass --task regression."
        )
