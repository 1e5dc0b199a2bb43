"""NumPy's functions, in terms of the few operations that back ends implement."""

import functools
import inspect
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

# From `symbols`, which imports this module.
Tape = Any
Symbol = Any

NO_INDEXING = (
    "a rule's arrays cannot be indexed, except to add an axis, as in x[:, None], or to read them in an order from "
    "np.argsort; use np.where to treat some elements differently"
)
_MOST_SORTED = 2**24  # float32 holds no more positions


class Misfit(TypeError):
    """An operand has a shape that the operation cannot take."""


class Eigh(NamedTuple):
    eigenvalues: Symbol
    eigenvectors: Symbol


class QR(NamedTuple):
    Q: Symbol
    R: Symbol


def call(name: str, tape: Tape, /, *operands: Any, **options: Any) -> Any:
    """Record one of the `DERIVED` functions."""
    signature = _signature(DERIVED[name])
    if unknown := options.keys() - signature.parameters.keys():
        raise TypeError(f"np.{name} takes no argument {min(unknown)!r} in a rule")
    try:
        signature.bind(tape, *operands, **options)
    except TypeError:
        raise TypeError(f"in a rule, np.{name} takes ({', '.join(list(signature.parameters)[1:])})") from None
    return DERIVED[name](tape, *operands, **options)


_signature = functools.cache(inspect.signature)


def fixed_array(tape: Tape, array: np.ndarray) -> Symbol:
    """Record a real array that one number describes, such as `np.zeros(n)` or `eps * np.eye(n)`."""
    first = array.flat[0]
    if (array == first).all():
        return tape.broadcast(first, array.shape)
    is_square = array.ndim == 2 and array.shape[0] == array.shape[1]
    if is_square and (array.diagonal() == first).all() and np.count_nonzero(array) == len(array):
        return first * tape.record("eye", (), array.shape)
    raise TypeError(
        "only numbers, and multiples of np.ones and of a square np.eye, can be mixed with a rule's arrays; for "
        "random numbers, use ds.noise"
    )


def hollow(x: Symbol) -> np.ndarray:
    """An array of the same shape that takes no memory, for NumPy to work out shapes on."""
    return np.broadcast_to(False, x.shape)


def _fitting(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        raise Misfit(error) from None


def _divide(tape: Tape, x: Any, y: Any) -> Symbol:
    x, y = tape.symbol(x), tape.symbol(y)
    if x.extent is not None and y.extent is None:
        return x * (1 / y)  # one division an update, instead of one an element
    return tape.elementwise("divide", x, y)


def _power(tape: Tape, x: Any, p: Any) -> Symbol:
    if not isinstance(p, Real) or x.extent is None or abs(p) not in (0.25, 0.5, 1, 1.5, 2, 3, 4):
        return tape.elementwise("power", x, p)
    if p < 0:
        return 1 / x**-p
    if p % 1:
        return np.sqrt(x) ** (2 * p)
    return x.copy() if p == 1 else x * x ** (p - 1)


def _log1p(tape: Tape, x: Symbol) -> Symbol:
    """What is lost in adding 1 is made up for by the same loss in the divisor."""
    kept = (1 + x) - 1
    return np.where(kept == 0, x, np.log(1 + x) * np.where(kept == x, 1, x / kept))


def _expm1(tape: Tape, x: Symbol) -> Symbol:
    half = np.tanh(x / 2)
    return np.where(abs(x) < 1, 2 * half / (1 - half), np.exp(x) - 1)


def _clip(tape: Tape, x: Any, min: Any = None, max: Any = None) -> Symbol:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _axes(x: Symbol, axis: Any) -> tuple[int, ...]:
    return _fitting(np.lib.array_utils.normalize_axis_tuple, range(x.ndim) if axis is None else axis, x.ndim)


def _reduce(op: str, tape: Tape, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    axes = _axes(x, axis)
    kept = tuple(1 if i in axes else length for i, length in enumerate(x.shape))
    shape = kept if keepdims else tuple(length for i, length in enumerate(x.shape) if i not in axes)
    if x.extent is None:
        result = x.copy()
    elif len(axes) == x.ndim:
        result = tape.record(op, (x.index,), None)
    else:
        result = x if kept == x.shape else tape.record(op, (x.index,), kept)
    return tape.reshape(result, shape) if shape else result


def _mean(tape: Tape, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    count = math.prod(x.shape[i] for i in _axes(x, axis))
    return x.sum(axis, keepdims=keepdims) / count


def _var(tape: Tape, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return np.mean((x - x.mean(axis, keepdims=True)) ** 2, axis, keepdims=keepdims)


def _std(tape: Tape, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    return np.sqrt(x.var(axis, keepdims=keepdims))


def _norm(tape: Tape, x: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Symbol:
    of_vectors = len(_axes(x, axis)) <= 1
    if ord in (None, "fro") or (ord == 2 and of_vectors):
        return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    if ord in (1, math.inf) and of_vectors:
        return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)
    raise TypeError(f"np.linalg.norm with ord={ord!r} is not available in a rule for an array of shape {x.shape}")


def _reshaped(function: Callable[..., Any], tape: Tape, x: Symbol, *arguments: Any) -> Symbol:
    shape = _fitting(function, hollow(x), *arguments).shape
    return tape.reshape(x, shape) if shape else x.sum()


def _transposed(function: Callable[..., Any], tape: Tape, x: Symbol, *arguments: Any) -> Symbol:
    numbered = np.broadcast_to(False, range(x.ndim))  # the length of each axis is its number
    return tape.transpose(x, _fitting(function, numbered, *arguments).shape)


def _matmul(tape: Tape, x: Any, y: Any) -> Symbol:
    x, y = tape.symbol(x), tape.symbol(y)
    if not {x.ndim, y.ndim} <= {1, 2} or x.shape[-1] != y.shape[0]:
        raise Misfit(f"@ needs matrices or vectors that fit, but these have shapes {x.shape} and {y.shape}")
    if y.ndim == 1:
        return np.sum(x * y, axis=-1)
    if x.ndim == 1:
        return np.sum(x[:, None] * y, axis=0)
    return tape.record("rough_matmul" if tape.is_rough else "matmul", (x.index, y.index), (x.shape[0], y.shape[1]))


def _eye(name: str, tape: Tape, x: Symbol) -> Symbol:
    if x.ndim != 2 or x.shape[0] != x.shape[1]:
        raise Misfit(f"np.{name} needs a square matrix, but this array has shape {x.shape}")
    return tape.record("eye", (), x.shape)


def _diag(tape: Tape, x: Symbol) -> Symbol:
    if x.ndim == 1:
        return np.where(tape.record("eye", (), (x.size, x.size)), x, 0)
    return np.where(_eye("diag", tape, x), x, 0).sum(axis=0)


def _eigh(tape: Tape, a: Symbol) -> Eigh:
    _eye("linalg.eigh", tape, a)
    q = tape.record("eigh", (a.index,), a.shape)
    return Eigh(np.sum(q * (a @ q), axis=0), q)


def _qr(tape: Tape, a: Symbol, mode: str = "reduced") -> QR:
    if mode != "reduced":
        raise TypeError(f"np.linalg.qr with mode={mode!r} is not available in a rule")
    if a.ndim != 2:
        raise Misfit(f"np.linalg.qr needs a matrix, but this array has shape {a.shape}")
    q = tape.record("qr", (a.index,), (a.shape[0], min(a.shape)))
    return QR(q, q.T @ a)


def _argsort(tape: Tape, x: Symbol) -> Symbol:
    if x.ndim != 1 or x.size > _MOST_SORTED:
        raise Misfit(f"sorting needs a vector of at most {_MOST_SORTED:,} elements, but this has shape {x.shape}")
    return tape.record("argsort", (x[None].index,), (1, x.size)).ravel()


def _take(tape: Tape, x: Symbol, indices: Any, axis: int = 0) -> Symbol:
    order = tape.symbol(indices)
    if order.extent is None and tape.guessing:
        raise Misfit
    if order.ndim != 1 or tape.nodes[order[None].index].op != "argsort":  # nothing else is sure to be in range
        raise TypeError(NO_INDEXING)
    (axis,) = _axes(x, axis)
    if x.ndim > 2 or x.shape[axis] != order.size:
        raise Misfit(f"an order of {order.size} elements does not fit axis {axis} of a matrix of shape {x.shape}")
    if order.size == 1:
        return x.copy()
    matrix, line = x.reshape(len(x), -1), order[None] if axis else order[:, None]
    return tape.record("take", (matrix.index, line.index), matrix.shape).reshape(x.shape)


DERIVED: dict[str, Callable[..., Any]] = {
    "divide": _divide,
    "power": _power,
    "square": lambda tape, x: x * x,
    "reciprocal": lambda tape, x: 1 / x,
    "floor_divide": lambda tape, x, y: np.floor(tape.elementwise("divide", x, y)),
    "remainder": lambda tape, x, y: x - y * (x // y),
    "log1p": _log1p,
    "expm1": _expm1,
    "arctan": lambda tape, x: np.arctan2(x, 1),
    "clip": _clip,
    "isnan": lambda tape, x: x != x,
    "isfinite": lambda tape, x: abs(x) < math.inf,
    "greater": lambda tape, x, y: tape.elementwise("less", y, x),
    "greater_equal": lambda tape, x, y: tape.elementwise("less_equal", y, x),
    "not_equal": lambda tape, x, y: ~(x == y),
    "invert": lambda tape, x: x == 0,
    "bitwise_and": lambda tape, x, y: np.where(x, y, 0),
    "bitwise_or": lambda tape, x, y: np.where(x, 1, y),
    "logical_not": lambda tape, x: x == 0,
    "logical_and": lambda tape, x, y: np.where(x, y != 0, 0),
    "logical_or": lambda tape, x, y: np.where(x, 1, y != 0),
    "zeros_like": lambda tape, x: np.where(x, 0, 0),
    "ones_like": lambda tape, x: np.where(x, 1, 1),
    "full_like": lambda tape, x, fill_value: np.where(x, fill_value, fill_value),
    # Reductions
    "sum": functools.partial(_reduce, "sum"),
    "max": functools.partial(_reduce, "max"),
    "min": functools.partial(_reduce, "min"),
    "amax": functools.partial(_reduce, "max"),
    "amin": functools.partial(_reduce, "min"),
    "any": lambda tape, x, axis=None, *, keepdims=False: np.max(x != 0, axis, keepdims=keepdims),
    "all": lambda tape, x, axis=None, *, keepdims=False: np.min(x != 0, axis, keepdims=keepdims),
    "mean": _mean,
    "var": _var,
    "std": _std,
    "linalg.norm": _norm,
    # Shapes
    "shape": lambda tape, x: x.shape,
    "ndim": lambda tape, x: x.ndim,
    "size": lambda tape, x: x.size,
    "reshape": lambda tape, x, shape: _reshaped(np.reshape, tape, x, shape),
    "expand_dims": lambda tape, x, axis: _reshaped(np.expand_dims, tape, x, axis),
    "squeeze": lambda tape, x, axis=None: _reshaped(np.squeeze, tape, x, axis),
    "ravel": lambda tape, x: x.reshape(-1),
    "broadcast_to": lambda tape, x, shape: tape.broadcast(x, _fitting(np.broadcast_to, hollow(x), shape).shape),
    "transpose": lambda tape, x, axes=None: _transposed(np.transpose, tape, x, axes),
    "swapaxes": lambda tape, x, axis1, axis2: _transposed(np.swapaxes, tape, x, axis1, axis2),
    "moveaxis": lambda tape, x, source, destination: _transposed(np.moveaxis, tape, x, source, destination),
    # Matrices
    "matmul": _matmul,
    "dot": _matmul,
    "vdot": lambda tape, x, y: np.ravel(x) @ np.ravel(y),
    "outer": lambda tape, x, y: np.ravel(x)[:, None] * np.ravel(y),
    "identity": lambda tape, n, dtype=None: tape.record("eye", (), (n, n)),  # with `like=`, no real one is made
    "diag": _diag,
    "trace": lambda tape, x: np.where(_eye("trace", tape, x), x, 0).sum(),
    "linalg.eigh": _eigh,
    "linalg.eigvalsh": lambda tape, a: _eigh(tape, a).eigenvalues,
    "linalg.qr": _qr,
    # Order
    "argsort": _argsort,
    "sort": lambda tape, x: x[np.argsort(x)],
    "take": _take,
}
METHODS = (
    *("sum", "mean", "max", "min", "var", "std", "any", "all"),
    *("clip", "ravel", "squeeze", "swapaxes", "dot", "trace"),
)
# In NumPy, the results of these share their operand's memory.
VIEWING = {"reshape", "expand_dims", "squeeze", "ravel", "broadcast_to", "transpose", "swapaxes", "moveaxis"}
PAIRS: dict[str, Callable[..., Any]] = {"linalg.eigh": Eigh, "linalg.qr": QR}
