"""Encoded rows, and which of them each network holds out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from downslope.tables.encoding.typed import Typed
from downslope.tables.task.duplicates import related_rows
from downslope.tables.task.splits import deal
from downslope.tables.task.targets import Target

# With fewer rows than this, those held out would say less than they would have taught.
FEWEST_TO_HOLD_OUT = 20


class Rows(NamedTuple):
    """Inputs, targets and weights. A table's rows may have groups, and encoded ones the effects of a trend."""

    X: Any
    y: np.ndarray
    weight: np.ndarray | None = None
    effects: np.ndarray | None = None
    groups: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "Rows":
        """Return the rows with these numbers."""
        X = self.X.take(chosen) if isinstance(self.X, Typed) else self.X[chosen]
        return self.targets(chosen)._replace(X=X)

    def targets(self, chosen: np.ndarray) -> "Rows":
        """Return the same, without the inputs."""
        weight, effects, groups = (None if part is None else part[chosen] for part in self[2:])
        return Rows(None, self.y[chosen], weight, effects, groups)

    def weighted(self, factors: np.ndarray | None) -> "Rows":
        """Return the rows with their weights multiplied by these."""
        if factors is None:
            return self
        return self._replace(weight=factors if self.weight is None else factors * self.weight)


class Fold(NamedTuple):
    """What one network learns from. The training rows are given by number, which saves copying them."""

    rows: Rows
    training: np.ndarray
    validation: Rows | None

    def sample(self) -> Any:
        """Return the inputs of at most about a thousand training rows."""
        return self.rows.X[self.training[:: 1 + len(self.training) // 1024]]


@dataclass(frozen=True)
class Division:
    """The rows that each fold trains and validates on.

    Attributes:
        held_out: For each fold, the numbers of the rows that it validates on, if it holds any out.
        validation: Rows that every fold validates on instead.
    """

    rows: Rows
    folds: int
    held_out: Sequence[np.ndarray] = ()
    validation: Rows | None = None

    @property
    def validates(self) -> bool:
        return bool(self.held_out or self.validation)

    @property
    def training_rows(self) -> int:
        """The most that any fold has."""
        return len(self.rows.y) - min(map(len, self.held_out), default=0)

    def fold(self, number: int) -> Fold:
        """Return what one fold's networks learn from."""
        everything = np.arange(len(self.rows.y))
        if not self.held_out:
            return Fold(self.rows, everything, self.validation)
        held = self.held_out[number]
        return Fold(self.rows, np.delete(everything, held), self.rows.take(held))

    def encoded(self, inputs: Any, validation_inputs: Any, target: Target) -> "Division":
        """Return the same division of `examples`."""
        validation = self.validation and examples(self.validation, validation_inputs, target)
        return replace(self, rows=examples(self.rows, inputs, target), validation=validation)

    def truth(self) -> Rows:
        """Return the targets of each fold's validation rows in turn."""
        if self.validation:
            return self.validation.targets(np.tile(np.arange(len(self.validation.y)), self.folds))
        return self.rows.targets(np.concatenate(self.held_out))


def examples(rows: Rows, inputs: Any, target: Target) -> Rows:
    """Return a table's rows as networks learn from them, given their encoded inputs."""
    effects = target.trend.effects(rows.X)
    return Rows(inputs, target.encode(rows.y, effects), rows.weight, effects).weighted(target.exposure(effects))


def given_weights(rows: Rows, target: Target) -> np.ndarray | None:
    """Return the weights that `examples` began with."""
    exposure = target.exposure(rows.effects)
    return rows.weight if exposure is None else rows.weighted(1 / exposure).weight


def hold_out(y: np.ndarray, folds: int, fraction: float, groups: Any, seed: int) -> list[np.ndarray]:
    """Return for each fold the numbers of the rows that it holds out, or no folds if none can be spared."""
    if pd.Series(groups).nunique(dropna=False) < 2:
        raise ValueError("groups has one value, so no group can be held out. Leave groups out.")
    classify = y.ndim == 1
    return deal(y if classify else y[:, 0], classify, groups, fraction, folds, np.random.default_rng(seed))


def copies(table: Typed) -> np.ndarray:
    """Number the rows so that copies of one record share a number, and can be held out together.

    Where the same few inputs come again and again, new rows will repeat them too, so each row counts as its own.
    """
    numbers = related_rows(table.comparable())
    are_many = numbers.max() >= max(FEWEST_TO_HOLD_OUT, len(numbers) / 6)
    return numbers if are_many else np.arange(len(numbers))


def without_weightless(rows: Rows) -> Rows:
    """Leave out the rows of weight zero, so that they shape neither the encoding nor the folds."""
    if rows.weight is None or rows.weight.all():
        return rows
    kept = np.flatnonzero(rows.weight)
    if not len(kept):
        raise ValueError("class_weight gives every row a weight of zero.")
    return rows.take(kept)
