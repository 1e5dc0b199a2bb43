"""Encoded rows, and which of them each network holds out."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_consistent_length, column_or_1d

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


def hold_out(y: np.ndarray, folds: int, fraction: float, groups: np.ndarray | None, seed: int) -> list[np.ndarray]:
    """Return for each fold the numbers of the rows that it holds out: a fraction of each class, or of each range.

    Folds overlap only once every row has had its turn. A group stays together, and a class's only row is never
    held out. If that leaves any fold with nothing to validate on, or to train on, no fold holds anything out.
    """
    random = np.random.default_rng(seed)
    if groups is None:
        order = random.permutation(len(y))
        order = order[np.argsort(y.reshape(len(y), -1)[order, 0], kind="stable")]
        turns = np.argsort(order)
    else:
        codes, names = pd.factorize(groups, use_na_sentinel=False)
        if len(names) < 2:
            raise ValueError("groups has one value, so no group can be held out. Leave groups out.")
        turns = random.permutation(len(names))[codes]
    units = int(turns.max()) + 1
    part, whole = Fraction(min(max(fraction, 1 / units), 1 - 1 / units)).limit_denominator(units).as_integer_ratio()
    spare = np.bincount(y)[y] > 1 if y.ndim == 1 else True
    held = [np.flatnonzero(((turns + fold) * part % whole < part) & spare) for fold in range(folds)]
    return held if all(0 < len(rows) < len(y) for rows in held) else []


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
    table = pd.DataFrame(rows.X.toarray() if sparse.issparse(rows.X) else rows.X)
    hashes = [pd.util.hash_pandas_object(part, index=False) for part in (table, pd.DataFrame(rows.y))]
    _, first, copies = np.unique(np.column_stack(hashes), axis=0, return_index=True, return_inverse=True)
    if len(first) >= FEWEST_TO_HOLD_OUT:
        return rows
    return rows.take(first)._replace(weight=np.bincount(copies, rows.weight).astype(np.float64))
