"""Checking what `fit` and `predict` are given, with scikit-learn's usual errors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from downslope.tables import Log, Schema, as_frame, warn
from downslope.tables.encoding.typed import Labels, Typed


@dataclass(frozen=True)
class Columns:
    """The columns that a model was fitted on: how many, and if they were a frame's, their names and types."""

    count: int
    schema: Schema | None = None

    @classmethod
    def learn(cls, X: Any, estimator: BaseEstimator, keep_constant: bool = False) -> tuple[Self, Any]:
        """Return the columns of training rows, and those rows ready for the encoder. Warn of all that is left out."""
        X = as_frame(X)
        if isinstance(X, pd.DataFrame):
            log = Log()
            schema = Schema.learn(X, log, keep_constant)
            clean = schema.apply(X, log)
            warn(dict.fromkeys(log.notes), stacklevel=3)
            return cls(X.shape[1], schema), clean
        X = _numbers(X, estimator)
        return cls(X.shape[1]), X

    def read(self, X: Any, estimator: BaseEstimator) -> Any:
        """Return later rows ready for the encoder. A frame's columns go by name, and an array's by position."""
        if self.schema is None:
            X = _numbers(X, estimator)
            self._check_count(X, estimator)
            return X
        X = as_frame(X)
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X")
            self._check_count(X, estimator)
            X = pd.DataFrame(X, columns=list(self.schema.inputs))
        return self.schema.apply(X)

    def typed(self, X: Any, estimator: BaseEstimator) -> Typed:
        """Return what `read` does as plain arrays, which for a few rows costs far less than building a frame."""
        X = as_frame(X)
        if self.schema is None or not isinstance(X, pd.DataFrame):
            return Typed.of(self.read(X, estimator))
        columns = [Labels(*column) if isinstance(column, tuple) else column for column in self.schema.read(X)]
        return Typed((len(X), len(columns)), columns=columns)

    def _check_count(self, X: Any, estimator: BaseEstimator) -> None:
        if X.shape[1] != self.count:
            name = type(estimator).__name__
            raise ValueError(f"X has {X.shape[1]} features, but {name} is expecting {self.count} features as input.")


def checked_labels(y: Any) -> np.ndarray:
    """Return a vector of labels of any type, or a matrix of zeros and ones with a column for each label."""
    y = _array(y)
    if y.ndim == 2 and y.shape[1] > 1:
        y = check_array(y, input_name="y")
        if type_of_target(y) != "multilabel-indicator":
            raise ValueError(
                f"y has {y.shape[1]} columns, so it must hold a 0 or 1 for each label. "
                "For several targets of many classes, use sklearn.multioutput.MultiOutputClassifier."
            )
        return y
    y = column_or_1d(y, warn=True)
    if y.dtype.kind in "OM" and (gaps := pd.isna(y)).any():
        raise ValueError(f"Input y contains NaN: {gaps.sum():,} rows have no label. Leave them out.")
    if y.dtype == object and pd.api.types.infer_dtype(y) in ("boolean", "integer", "floating"):
        y = np.array(y.tolist())
    if y.dtype.kind in "fc":
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
    return y


def checked_values(y: Any) -> np.ndarray:
    """Return a vector of finite numbers, or a matrix with a column for each output."""
    y = check_array(_array(y), dtype=np.float64, ensure_2d=False, input_name="y")
    return column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y


def checked_weights(weight: Any, rows: int, name: str) -> np.ndarray | None:
    """Return a finite weight for each row, none negative and not all zero."""
    if weight is None:
        return None
    weight = np.full(rows, weight) if np.isscalar(weight) else weight
    weight = check_array(weight, dtype=np.float64, ensure_2d=False, ensure_non_negative=True, input_name=name)
    if weight.shape != (rows,):
        raise ValueError(f"{name}.shape == {weight.shape}, expected {(rows,)}!")
    if not weight.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weight


def _numbers(X: Any, estimator: BaseEstimator) -> Any:
    return check_array(X, accept_sparse="csr", ensure_all_finite="allow-nan", estimator=estimator, input_name="X")


def _array(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return y.toarray() if sparse.issparse(y) else np.asarray(y)
