"""Checking the targets and weights that `fit` is given, with scikit-learn's usual errors."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from downslope.tables.cells.series import are_whole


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
    y = y if y.ndim == 1 and y.dtype.kind != "c" else column_or_1d(y, warn=True)
    if y.dtype.kind in "OM" and (gaps := pd.isna(y)).any():
        raise ValueError(f"Input y contains NaN: {gaps.sum():,} rows have no label. Leave them out.")
    if y.dtype == object and pd.api.types.infer_dtype(y) in ("boolean", "integer", "floating"):
        y = np.array(y.tolist())
    if y.dtype.kind == "f" and not (np.isfinite(y).all() and are_whole(y)):
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
    return y


def checked_values(y: Any) -> np.ndarray:
    """Return a vector of finite numbers, or a matrix with a column for each output."""
    y = _array(y)
    if y.ndim == 1 and len(y) and y.dtype.kind in "iuf" and np.isfinite(y).all():
        return y.astype(np.float64)  # scikit-learn's check takes longer than learning a small batch does
    if y.dtype.kind in "mM" and np.isnat(y).any():  # as a number, it would be the least there is
        raise ValueError(f"Input y contains NaT: {np.isnat(y).sum():,} rows have no value. Leave them out.")
    y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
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


def checked_groups(groups: Any, rows: int) -> np.ndarray | None:
    """Return a label for each row."""
    if groups is not None:
        groups = column_or_1d(groups)
        check_rows(rows, len(groups))
    return groups


def check_rows(expected: int, found: int) -> None:
    """Refuse a target or groups with another number of rows than the table."""
    if found != expected:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {[expected, found]}")


def _array(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return y.toarray() if sparse.issparse(y) else np.asarray(y)
