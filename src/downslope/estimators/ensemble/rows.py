"""Encoded rows, and which of them each network holds out."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length, column_or_1d

from downslope.tables.task.duplicates import related_rows, row_hashes
from downslope.tables.task.splits import deal

# With fewer rows than this, those held out would say less than they would have taught.
FEWEST_TO_HOLD_OUT = 20
_TINY_CELLS = 10_000


class Rows(NamedTuple):
    """Inputs, targets and weights, in the order that `train` takes for validation."""

    X: Any
    y: np.ndarray
    weight: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "Rows":
        """Return the rows with these numbers."""
        X = self.X.take(chosen) if isinstance(self.X, pd.DataFrame) else self.X[chosen]
        return self.targets(chosen)._replace(X=X)

    def targets(self, chosen: np.ndarray) -> "Rows":
        """Return the same, without the inputs."""
        return Rows(None, self.y[chosen], None if self.weight is None else self.weight[chosen])


class Fold(NamedTuple):
    """What one network learns from. The training rows are given by number, which saves copying them."""

    rows: Rows
    training: np.ndarray
    validation: Rows | None

    def sample(self) -> Any:
        """Return the inputs of at most about a thousand training rows."""
        return self.rows.X[self.training[:: 1 + len(self.training) // 1024]]


def hold_out(y: np.ndarray, folds: int, fraction: float, groups: Any, seed: int) -> list[np.ndarray]:
    """Return for each fold the numbers of the rows that it holds out, or no folds if none can be spared."""
    if pd.Series(groups).nunique(dropna=False) < 2:
        raise ValueError("groups has one value, so no group can be held out. Leave groups out.")
    classify = y.ndim == 1
    return deal(y if classify else y[:, 0], classify, groups, fraction, folds, np.random.default_rng(seed))


def copies(X: Any) -> np.ndarray:
    """Number the rows so that copies of one record share a number, and can be held out together.

    Where the same few inputs come again and again, new rows will repeat them too, so each row counts as its own.
    """
    numbers = related_rows(X)
    return numbers if numbers.max() >= max(FEWEST_TO_HOLD_OUT, len(numbers) / 6) else np.arange(len(numbers))


def without_weightless(rows: Rows, groups: Any) -> tuple[Rows, np.ndarray | None]:
    """Leave out the rows of weight zero, and their groups, so that they shape neither the encoding nor the folds."""
    if groups is not None:
        groups = column_or_1d(groups, input_name="groups")
        check_consistent_length(rows.y, groups)
    if rows.weight is None or rows.weight.all():
        return rows, groups
    kept = np.flatnonzero(rows.weight)
    if not len(kept):
        raise ValueError("class_weight gives every row a weight of zero.")
    return rows.take(kept), None if groups is None else groups[kept]


def condensed(rows: Rows) -> Rows:
    """Return a table of very few distinct rows with each row once, weighted by its copies. Others are unchanged."""
    if np.prod(rows.X.shape) > _TINY_CELLS:
        return rows
    hashes = np.column_stack([row_hashes(rows.X), row_hashes(rows.y)])
    _, first, inverse = np.unique(hashes, axis=0, return_index=True, return_inverse=True)
    if len(first) >= FEWEST_TO_HOLD_OUT:
        return rows
    return rows.take(first)._replace(weight=np.bincount(inverse, rows.weight).astype(np.float64))
