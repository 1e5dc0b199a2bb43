"""Stand-ins for arrays and numbers, which record the NumPy arithmetic done to them."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

Shape = tuple[int, ...]
ANY_SHAPE: Shape = (-1,)

# Every backend implements these, with NumPy's meaning. A comparison gives 1 or 0.
ELEMENTWISE = frozenset({
    "add", "subtract", "multiply", "divide", "negative", "power", "sqrt", "absolute", "sign", "floor",
    "exp", "log", "tanh", "sin", "cos", "maximum", "minimum", "less", "less_equal", "equal", "where",
})  # fmt: skip


class Node(NamedTuple):
    """One operation on earlier nodes, given by position.

    `op` is in `ELEMENTWISE`, or is "matmul", "transpose" or "sum"; or it is "input", whose argument is a name,
    or "constant", whose argument is a position among the constants. A single number has no `shape`.
    """

    op: str
    args: tuple[Any, ...]
    shape: Shape | None


class NeedsShape(Exception):
    """The arithmetic depends on whole arrays, so it must be recorded for one particular shape."""


class Tape:
    """The operations recorded so far."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: list[float] = []

    def record(self, op: str, args: tuple[Any, ...], shape: Shape | None) -> "Symbol":
        self.nodes.append(Node(op, args, shape))
        return Symbol(self, len(self.nodes) - 1)

    def symbol(self, value: Any) -> "Symbol":
        if isinstance(value, Symbol):
            return value
        if not isinstance(value, Real | np.bool_) and getattr(value, "shape", None) != ():
            raise TypeError(f"only numbers can be mixed with a rule's arrays, not {type(value).__name__}")
        self.constants.append(float(value))
        return self.record("constant", (len(self.constants) - 1,), None)

    def elementwise(self, op: str, *operands: Any) -> "Symbol":
        symbols = [self.symbol(operand) for operand in operands]
        shapes = {symbol.extent for symbol in symbols} - {None}
        if len(shapes) > 1:
            raise TypeError(f"arrays must have the same shape, but these are {' and '.join(map(str, shapes))}")
        return self.record(op, tuple(symbol.index for symbol in symbols), shapes.pop() if shapes else None)


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """An array or a number that is not known yet."""

    __slots__ = ("index", "tape")

    def __init__(self, tape: Tape, index: int) -> None:
        self.tape, self.index = tape, index

    @property
    def extent(self) -> Shape | None:
        return self.tape.nodes[self.index].shape

    @property
    def shape(self) -> Shape:
        if self.extent == ANY_SHAPE:
            raise NeedsShape
        return self.extent or ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def T(self) -> "Symbol":
        if self.ndim > 2:
            raise TypeError(f".T needs a matrix, but this array has shape {self.shape}")
        return self.tape.record("transpose", (self.index,), self.shape[::-1]) if self.ndim == 2 else self

    def sum(self) -> "Symbol":
        return self.tape.record("sum", (self.index,), None) if self.ndim else self

    def mean(self) -> "Symbol":
        return self.sum() / self.size

    def copy(self) -> "Symbol":
        return Symbol(self.tape, self.index)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        result = self._apply(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", operands)
        if out is None or out[0].extent is None:
            return result
        out[0].index = result.index  # as in NumPy, `m *= beta` changes the array under all its names
        return out[0]

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if options:
            raise TypeError(f"np.{function.__name__} takes no keyword arguments in a rule")
        return self._apply(function.__name__, operands)

    def _apply(self, name: str, operands: tuple[Any, ...]) -> Any:
        if name in _DERIVED:
            return _DERIVED[name](self.tape, *operands)
        if name in ELEMENTWISE:
            return self.tape.elementwise(name, *operands)
        known = ", ".join(sorted(ELEMENTWISE | _DERIVED.keys()))
        raise TypeError(f"np.{name} is not available in a rule; these are: {known}")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f".{name} is not available in a rule; arrays have shape, ndim, size, T, sum, mean and copy"
        )

    def __getitem__(self, *index: Any) -> NoReturn:
        raise TypeError("a rule's arrays cannot be indexed; use np.where to treat some elements differently")

    __setitem__ = __getitem__

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "`if`, `and`, `or`, `max` and `min` can look at settings, but not at weights, gradients, state, "
            "lr or t; use np.where, np.maximum or np.minimum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError("this value changes from update to update; use NumPy's functions on it, such as np.sqrt")

    __index__ = __float__

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("a rule's arrays hold no data yet; use arithmetic and NumPy's functions on them")


def _divide(tape: Tape, x: Any, y: Any) -> Symbol:
    x, y = tape.symbol(x), tape.symbol(y)
    if x.extent is not None and y.extent is None:
        return x * (1 / y)  # one division an update, instead of one an element
    return tape.elementwise("divide", x, y)


def _power(tape: Tape, x: Any, p: Any) -> Symbol:
    if isinstance(p, Symbol) or x.extent is None or abs(p) not in (0.25, 0.5, 1, 1.5, 2, 3, 4):
        return tape.elementwise("power", x, p)
    if p < 0:
        return 1 / x**-p
    if p % 1:
        return np.sqrt(x) ** (2 * p)
    return x.copy() if p == 1 else x * x ** (p - 1)


def _clip(tape: Tape, x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _matmul(tape: Tape, x: Any, y: Any) -> Symbol:
    x, y = tape.symbol(x), tape.symbol(y)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[0]:
        raise TypeError(f"@ needs two matrices that fit, but these have shapes {x.shape} and {y.shape}")
    return tape.record("matmul", (x.index, y.index), (x.shape[0], y.shape[1]))


_DERIVED: dict[str, Callable[..., Any]] = {
    "divide": _divide,
    "power": _power,
    "matmul": _matmul,
    "positive": lambda tape, x: x.copy(),
    "square": lambda tape, x: x * x,
    "reciprocal": lambda tape, x: 1 / x,
    "floor_divide": lambda tape, x, y: np.floor(tape.elementwise("divide", x, y)),
    "remainder": lambda tape, x, y: x - y * (x // y),
    "clip": _clip,
    "greater": lambda tape, x, y: tape.elementwise("less", y, x),
    "greater_equal": lambda tape, x, y: tape.elementwise("less_equal", y, x),
    "not_equal": lambda tape, x, y: ~(x == y),
    "invert": lambda tape, x: x == 0,
    "bitwise_and": lambda tape, x, y: np.where(x, y, 0),
    "bitwise_or": lambda tape, x, y: np.where(x, 1, y),
    "zeros_like": lambda tape, x: np.where(x, 0, 0),
    "ones_like": lambda tape, x: np.where(x, 1, 1),
    "sum": lambda tape, x: x.sum(),
    "mean": lambda tape, x: x.mean(),
    "norm": lambda tape, x: np.sqrt((x * x).sum()),
}
