"""The columns that `fit` and `predict` are given, as any kind of frame or as an array."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from downslope.estimators.lone_row import read_lone_row
from downslope.tables import Log, Schema, as_frame, warn
from downslope.tables.encoding.typed import Typed

_NUMBERS = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}


@dataclass(frozen=True)
class Columns:
    """The columns that a model was fitted on: how many, and if they were a frame's, their names and types."""

    count: int
    schema: Schema | None = None

    @classmethod
    def learn(cls, X: Any, estimator: object, keep_constant: bool = False) -> tuple[Self, Typed]:
        """Return the columns of training rows, and those rows ready for the encoder. Warn of all that is left out."""
        X = as_frame(X)
        if isinstance(X, pd.DataFrame):
            log = Log()
            schema = Schema.learn(X, log, keep_constant)
            clean = schema.apply(X, log)
            warn(dict.fromkeys(log.notes), stacklevel=3)
            return cls(X.shape[1], schema), Typed.of(clean)
        X = _checked(X, estimator, **_NUMBERS)
        return cls(X.shape[1]), Typed.of(X)

    def read(self, X: Any, estimator: object) -> Typed:
        """Return later rows ready for the encoder. A frame's columns go by name, and an array's by position."""
        if self.schema is None:
            X = X if _is_sound(X) else _checked(X, estimator, **_NUMBERS)
            self._check_count(X, estimator)
            return Typed.of(X)
        X = as_frame(X)
        if not isinstance(X, pd.DataFrame):
            X = _checked(X, estimator, dtype=None, ensure_all_finite=False)
            self._check_count(X, estimator)
            X = pd.DataFrame(X, columns=list(self.schema.inputs))
        clean = read_lone_row(self.schema, X) or self.schema.read(X)
        return Typed((len(X), len(clean)), columns=clean)

    def _check_count(self, X: Any, estimator: object) -> None:
        if X.shape[1] != self.count:
            name = type(estimator).__name__
            raise ValueError(f"X has {X.shape[1]} features, but {name} is expecting {self.count} features as input.")


def _is_sound(X: Any) -> bool:
    """Whether scikit-learn's check would pass an array as it is. It takes longer than predicting a few rows does."""
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size > 0
    return is_matrix and X.dtype in (np.float32, np.float64) and not np.isinf(X).any()


def _checked(X: Any, estimator: object, **rules: Any) -> Any:
    from sklearn.utils import check_array  # slow to import, and a frame has no need of it

    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf":
        X = np.ma.filled(X.astype(np.float64), np.nan)
    return check_array(X, estimator=estimator, input_name="X", **rules)
