"""Checks the data for a network before compiled code sees it. Large inputs are neither copied nor converted."""

import sys
from typing import Any, NamedTuple

import numpy as np

from downslope.network.data.scanning import is_surely_finite

_CHUNK = 1 << 17  # elements checked at a time


class Data(NamedTuple):
    """Matrices with a row for each row of X, of which `rows` are used: those in `subset`, or all."""

    X: Any
    y: np.ndarray | None
    weights: np.ndarray | None  # averaging 1 over the rows used
    subset: np.ndarray | None
    rows: int


def checked_inputs(X: Any, inputs: int, name: str = "X") -> Data:
    """Check the form of X. Its values are left to `require_finite`."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse and type(X) is not np.ndarray and sparse.issparse(X):
        X = sparse.csr_array(X)
        X.check_format()
        X.data, X.indices = np.ascontiguousarray(_numeric(X.data, name)), np.ascontiguousarray(X.indices)
    else:
        X = _numeric(X, name)
    if X.ndim != 2:
        raise ValueError(f"{name} must be 2-D, with shape (rows, {inputs}), got shape {X.shape}. Reshape it.")
    if X.shape[1] != inputs:
        raise ValueError(f"{name} has {X.shape[1]} columns, but the network takes {inputs} inputs.")
    return Data(X, None, None, None, X.shape[0])


def checked_examples(
    X: Any,
    y: Any,
    sample_weight: Any,
    sizes: tuple[int, ...],
    loss: str,
    precision: np.dtype,
    rows: Any = None,
    role: str = "",
    threads: int | None = None,
) -> Data:
    X = checked_inputs(X, sizes[0], f"{role}X").X
    require_finite(X, f"{role}X", precision, threads)
    count, y = X.shape[0], _numeric(y, f"{role}y")
    if y.ndim not in (1, 2) or len(y) != count:
        raise ValueError(f"{role}X has {count} rows, but {role}y has shape {y.shape}. Give one target for each row.")
    subset = None if rows is None else checked_indices(rows, count, "rows")
    used = count if subset is None else len(subset)
    if not used:
        raise ValueError(f"{role}X has no rows.")
    y = y.reshape(count, 1) if y.ndim == 1 else y
    require_finite(y, f"{role}y", precision)
    _require_targets(y, f"{role}y", sizes[-1], loss)
    weights = None if sample_weight is None else _checked_weights(sample_weight, count, subset)
    return Data(X, y, weights, subset, used)


def checked_indices(indices: Any, count: int, name: str) -> np.ndarray:
    array = np.array(indices)
    if array.ndim != 1 or array.dtype.kind not in "iu" or ((array < 0) | (array >= count)).any():
        raise ValueError(f"{name} must be a list of row numbers from 0 to {count - 1}.")
    return array.astype(np.int64, copy=False)


def _numeric(values: Any, name: str) -> np.ndarray:
    """Return the values as an array that compiled code can read where it lies."""
    try:
        is_masked = hasattr(type(values), "filled")
        array = np.asarray(np.ma.filled(values.astype(float), np.nan) if is_masked else values)
        if array.dtype == object:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers ({error}). {_ESTIMATORS}") from error
    kind = array.dtype.kind
    if kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}. {_ESTIMATORS}")
    if kind == "b":
        return array.view(np.uint8)
    if array.flags.aligned and array.dtype.isnative and (kind != "f" or array.itemsize in (4, 8)):
        return array
    return array.astype(np.float32 if array.itemsize <= 2 else np.float64)


_ESTIMATORS = "MLPClassifier and MLPRegressor take text and gaps."


def _chunks(matrix: np.ndarray) -> Any:
    step = max(1, _CHUNK // max(1, matrix.shape[1]))
    return ((start, matrix[start : start + step]) for start in range(0, len(matrix), step))


def require_finite(matrix: Any, name: str, precision: np.dtype, threads: int | None = 1) -> None:
    dense = isinstance(matrix, np.ndarray)
    matrix = matrix if dense else matrix.data[:, None]
    if matrix.dtype.kind != "f" or not matrix.size or is_surely_finite(matrix, precision, threads):
        return
    largest = float(np.finfo(precision).max)
    for start, chunk in _chunks(matrix):
        if not -largest <= float(chunk.min()) <= float(chunk.max()) <= largest:
            row, column = np.argwhere(~(np.abs(chunk.astype(float)) <= largest))[0]
            value = chunk[row, column]
            place = f" at row {start + row}, column {column}" if dense else ""
            if np.isfinite(value):
                raise ValueError(f"{name} holds {value}{place}, which is too large for {precision}. Scale it down.")
            what = "NaN" if np.isnan(value) else "infinity"
            raise ValueError(f"{name} holds {what}{place}. Fill or drop such values; {_ESTIMATORS}")


def _require_targets(y: np.ndarray, name: str, outputs: int, loss: str) -> None:
    labels = loss == "cross_entropy"
    if y.shape[1] != (1 if labels else outputs):
        wanted = "one integer label for each row, not one-hot columns" if labels else "one for each output"
        raise ValueError(f"{name} has {y.shape[1]} columns and the network {outputs} outputs; it needs {wanted}.")
    if loss == "squared_error":
        return
    if loss == "poisson":
        if (least := y.min()) < 0:
            raise ValueError(f"{name} holds {least}, but poisson takes no negative targets.")
        return
    top = max(outputs - 1, 1) if labels else 1
    for _, chunk in _chunks(y):
        wrong = (chunk < 0) | (chunk > top)
        if labels and y.dtype.kind == "f":
            wrong |= chunk != np.floor(chunk)
        if np.count_nonzero(wrong):
            wanted = f"whole-number labels from 0 to {top}" if labels else "targets from 0 to 1"
            raise ValueError(f"{name} holds {chunk[wrong][0]}, but {loss} with {outputs} outputs takes {wanted}.")


def _checked_weights(sample_weight: Any, count: int, subset: np.ndarray | None) -> np.ndarray:
    weights = _numeric(sample_weight, "sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have one value for each of {count} rows, got shape {weights.shape}.")
    mean = (weights if subset is None else weights[subset]).mean(dtype=float)
    if not (weights.min() >= 0 and weights.max() < np.inf and 0 < mean < np.inf):
        raise ValueError("sample_weight must be finite and not negative, and must not be all zero.")
    return (weights / mean)[:, None]
