"""Stand-ins for arrays and numbers, which record the NumPy arithmetic done to them."""

import functools
import math
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from downslope.formula import functions
from downslope.formula.functions import Misfit

Shape = tuple[int, ...]
ANY_SHAPE: Shape = (-1,)

# Every back end implements these, with NumPy's meaning. A comparison gives 1 or 0. Operands that are arrays have
# as many axes as the result, and are broadcast to it.
ELEMENTWISE = frozenset({
    "add", "subtract", "multiply", "divide", "negative", "positive", "power", "sqrt", "absolute", "sign", "floor",
    "exp", "log", "tanh", "sin", "cos", "arctan2", "maximum", "minimum", "less", "less_equal", "equal", "where",
})  # fmt: skip
TRANSCENDENTAL = frozenset({"power", "exp", "log", "tanh", "sin", "cos", "arctan2"})
# These make each element from its position. "normal" hashes it with two numbers, a seed and a counter.
GENERATORS = frozenset({"eye", "normal"})
# Each folds with an elementwise operation, along the axes where its result has length 1, or all for a number.
REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}
VIEWS = frozenset({"reshape", "transpose"})
PRODUCTS = frozenset({"matmul", "rough_matmul"})  # the second may round float32 operands to bfloat16
# On matrices. "eigh" and "qr" give the orthogonal factor. "argsort" is of one row or column, and "take" puts the
# columns or rows in the order of such.
CALLS = PRODUCTS | {"eigh", "qr", "argsort", "take"}

NOISE_SEED = "noise_seed"  # a scalar of the state, so that a run resumes with the noise that it would have had


class Node(NamedTuple):
    """One operation on earlier nodes, given by position. A single number has no `shape`.

    Besides those above, `op` may be "total", which sums a number over a group; "input", whose argument is a name;
    or "constant", whose argument is a position among the constants. A transpose's last argument is its axes.
    """

    op: str
    args: tuple[Any, ...]
    shape: Shape | None

    @property
    def operands(self) -> tuple[int, ...]:
        return self.args[:-1] if self.op in ("input", "constant", "transpose") else self.args


class NeedsShape(Exception):
    """The arithmetic depends on whole arrays, so it must be recorded for one particular shape."""


class Tape:
    """The operations recorded so far. While it is `guessing`, what does not fit gives a number and no error."""

    def __init__(self, any_shape: bool = False, guessing: bool = False) -> None:
        self.any_shape, self.guessing = any_shape, guessing
        self.nodes: list[Node] = []
        self.constants: list[float] = []
        self.seed: Symbol | None = None
        self.is_rough = False  # whether products may be, for now
        self._positions: dict[Node, int] = {}
        self._draws = 0

    def record(self, op: str, args: tuple[Any, ...], shape: Shape | None) -> "Symbol":
        if self.any_shape and (shape not in (None, ANY_SHAPE) or op == "total"):
            raise NeedsShape
        node = Node(op, args, shape)
        if op in VIEWS or op in CALLS:
            node = Node(op, (*map(self._converted, node.operands), *args[len(node.operands) :]), shape)
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return Symbol(self, self._positions[node])

    def _converted(self, index: int) -> int:
        """Weights and gradients may be in half precision or not yet scaled, so only a loop can read them."""
        _, args, shape = self.nodes[index]
        return self.record("positive", (index,), shape).index if args in (("w",), ("g",)) else index

    def input(self, name: str, shape: Shape | None = None) -> "Symbol":
        return self.record("input", (name,), shape)

    def symbol(self, value: Any) -> "Symbol":
        if isinstance(value, Symbol):
            return value
        if isinstance(value, np.ndarray) and value.ndim:
            return functions.fixed_array(self, value)
        if not isinstance(value, Real | np.bool_) and getattr(value, "shape", None) != ():
            raise TypeError(f"only numbers can be mixed with a rule's arrays, not {type(value).__name__}")
        self.constants.append(float(value))
        return self.record("constant", (len(self.constants) - 1,), None)

    def elementwise(self, op: str, *operands: Any, at_least: Shape | None = None) -> "Symbol":
        symbols = [self.symbol(operand) for operand in operands]
        shapes = {shape for shape in (at_least, *(symbol.extent for symbol in symbols)) if shape is not None}
        if len(shapes) < 2:
            return self.record(op, tuple(symbol.index for symbol in symbols), min(shapes, default=None))
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise Misfit(f"arrays of shapes {' and '.join(map(str, shapes))} cannot be broadcast together") from None
        return self.record(op, tuple(self._padded(x, len(shape)).index for x in symbols), shape)

    def _padded(self, x: "Symbol", axes: int) -> "Symbol":
        return x if x.extent is None else self.reshape(x, (1,) * (axes - x.ndim) + x.shape)

    def broadcast(self, value: Any, shape: Shape) -> "Symbol":
        x = self.symbol(value)
        return x.copy() if x.extent == shape else self.elementwise("positive", x, at_least=shape)

    def reshape(self, x: "Symbol", shape: Shape) -> "Symbol":
        if x.extent in (None, shape):
            return self.broadcast(x, shape)
        if x.node.op == "reshape":
            return self.reshape(Symbol(self, x.node.args[0]), shape)
        if x.node.op == "transpose":  # its elements must first be put in order
            x = self.elementwise("positive", x)
        return self.record("reshape", (x.index,), shape)

    def transpose(self, x: "Symbol", axes: Shape) -> "Symbol":
        if x.node.op == "transpose":
            source, earlier = x.node.args
            return self.transpose(Symbol(self, source), tuple(earlier[axis] for axis in axes))
        shape = tuple(x.shape[axis] for axis in axes)
        moved = [axis for axis in axes if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape) if shape else x.copy()
        return self.record("transpose", (x.index, axes), shape)

    def total(self, x: Any) -> "Symbol":
        return self.record("total", (self.symbol(x).sum().index,), None)

    def noise(self, like: Any) -> "Symbol":
        if not (shape := np.shape(like)):
            return self.noise(np.zeros(1)).sum()
        t = self.input("t")
        if self.seed is None:
            self.seed = self.elementwise("where", t == 1, self.input("seed"), self.input(f"state.{NOISE_SEED}"))
        self._draws += 1
        return self.record("normal", (self.seed.index, (t + self._draws * 2.0**40).index), shape)


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """An array or a number that is not known yet."""

    __slots__ = ("_index", "_latest", "_seen", "is_slot", "tape")

    def __init__(self, tape: Tape, index: int) -> None:
        self.tape, self._index, self.is_slot = tape, index, False
        self._latest, self._seen = [0], 0  # counts of writes: to the memory that it shares with its views, and so far

    @property
    def index(self) -> int:
        if self._seen != self._latest[0]:
            raise TypeError(
                "an array is used after a view of the same memory, from .T, reshape or the like, was changed in "
                "place; write x = x * 2 for x *= 2, and assign the result where it is wanted"
            )
        return self._index

    def _overwrite(self, index: int) -> None:
        self._latest[0] += 1
        self._index, self._seen = index, self._latest[0]

    def _sharing_with(self, view: "Symbol") -> "Symbol":
        if self.extent is not None:
            view._latest, view._seen = self._latest, self._seen
        return view

    @property
    def node(self) -> Node:
        return self.tape.nodes[self._index]

    @property
    def extent(self) -> Shape | None:
        return self.node.shape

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
        return math.prod(self.shape)

    @property
    def T(self) -> "Symbol":
        return self.transpose()

    def reshape(self, *shape: Any, **options: Any) -> "Symbol":
        return self._apply("reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> "Symbol":
        return self._apply("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> "Symbol":
        return self.reshape(-1).copy()

    def copy(self) -> "Symbol":
        return Symbol(self.tape, self.index)

    def astype(self, kind: Any) -> "Symbol":
        if np.dtype(kind).kind != "f":
            raise TypeError(f".astype({np.dtype(kind)}) is not available in a rule, whose arrays all hold floats")
        return self.copy()

    def __getattr__(self, name: str) -> Any:
        if name in functions.METHODS:
            return functools.partial(self._apply, name, self)
        known = ", ".join(["shape", "ndim", "size", "T", "reshape", "transpose", "flatten", "copy", *functions.METHODS])
        raise AttributeError(f".{name} is not available in a rule; arrays have {known}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        result = self._apply(name, *operands, **options)
        target = out[0] if out else None
        if not isinstance(target, Symbol) or (target.extent is None and not target.is_slot):
            return result
        target._overwrite(result.index)  # as in NumPy, `m *= beta` changes the array under all its names
        return target

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return self._apply(name, *operands, **options)

    def _apply(self, name: str, /, *operands: Any, **options: Any) -> Any:
        try:
            if name in functions.DERIVED:
                result = functions.call(name, self.tape, *operands, **options)
                return self._sharing_with(result) if name in functions.VIEWING else result
            if name not in ELEMENTWISE:
                known = ", ".join(sorted(ELEMENTWISE | functions.DERIVED.keys()))
                raise TypeError(f"np.{name} is not available in a rule; these are: {known}")
            if options:
                raise TypeError(f"np.{name} takes no argument {min(options)!r} in a rule")
            return self.tape.elementwise(name, *operands)
        except Misfit:
            if not self.tape.guessing:
                raise
            zero = self.tape.symbol(0)
            return functions.PAIRS[name](zero, zero) if name in functions.PAIRS else zero

    def __getitem__(self, index: Any) -> "Symbol":
        items = index if isinstance(index, tuple) else (index,)
        chosen = [axis for axis, item in enumerate(items) if not (isinstance(item, slice) and item == slice(None))]
        if len(chosen) == 1 and isinstance(items[chosen[0]], Symbol):
            return self._apply("take", self, items[chosen[0]], chosen[0])
        if not all(items[axis] is None or items[axis] is ... for axis in chosen):
            raise TypeError(functions.NO_INDEXING)
        return self._sharing_with(self.tape.reshape(self, functions.hollow(self)[index].shape))

    def __setitem__(self, *index: Any) -> NoReturn:
        raise TypeError(functions.NO_INDEXING)

    def __len__(self) -> int:
        return len(functions.hollow(self))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "`if`, `and`, `or`, `max` and `min` can look at settings, but not at weights, gradients, state, "
            "lr or t; use np.where, np.maximum or np.minimum"
        )

    def __float__(self, *digits: Any) -> NoReturn:
        raise TypeError("this value changes from update to update; use NumPy's functions on it, such as np.sqrt")

    __index__ = __round__ = __float__

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("a rule's arrays hold no data yet; use arithmetic and NumPy's functions on them")
