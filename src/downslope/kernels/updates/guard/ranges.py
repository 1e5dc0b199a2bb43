"""Interval arithmetic on a formula, which can show that an update will be finite without making it.

Rounding never reverses an order, so ends that are worked out in the array's own precision bound every element.
A range that may hold NaN or infinity has NaN as its ends.
"""

import ctypes
import math

import numpy as np

from downslope.formula.lowering import lower
from downslope.formula.symbols import CALLS, VIEWS, Node
from downslope.formula.tracing import Formula
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, struct
from downslope.kernels.updates.updater import Part

_OPERATIONS = (
    *("multiply", "add", "subtract", "divide", "cast", "square", "sqrt", "where", "negative", "absolute"),
    *("maximum", "minimum", "less", "less_equal", "equal", "power", "sign", "floor", "exp", "log"),
)
_MULTIPLY, _ADD, _SUBTRACT, _DIVIDE, _CAST, _SQUARE, _SQRT, _WHERE, _NEGATIVE, _ABSOLUTE = range(10)
_MAXIMUM, _MINIMUM, _LESS, _LESS_EQUAL, _EQUAL, _POWER, _SIGN, _FLOOR, _EXP, _LOG, _OTHER = range(10, 21)

_SAME_RANGE = VIEWS | {"positive", "max", "min"}
_GENERATED = {"eye": (0.0, 1.0), "normal": (-6.0, 6.0)}  # noise is made from uniform numbers of 23 bits

_LEAST_SINGLE, _LEAST_DOUBLE = (float(np.finfo(kind).smallest_normal) for kind in (np.float32, np.float64))


@struct
class Range(ctypes.Structure):
    low: float
    high: float


@struct
class Operation(ctypes.Structure):
    code: int
    single: int  # whether its result is a float32
    result: int  # these are positions among the ranges
    x: int
    y: int
    z: int


def can_bound(formula: Formula) -> bool:
    """Ranges grow too loose to be of use when they pass through products of matrices."""
    return not any(node.op in CALLS for node in formula.nodes)


class RangeProgram:
    """A formula's operations, on a table of ranges that starts with one for each input.

    Attributes:
        ranges: of the gradient, the rate, the weights, the slots, t, the scalars and `kept_numbers`; then of all else.
        kept_numbers: the nodes, such as norms, that stages work out before anything is written.
        operations: the first `fixed` of which depend only on constants.
        results: the positions of the new weights, slots and scalars.
    """

    def __init__(self, part: Part) -> None:
        formula = part.formula
        names = ["g", "lr", "w", *(f"state.{name}" for name, _ in formula.slots), "t"]
        names += [f"state.{name}" for name, _ in formula.scalars]
        self.kept_numbers = [node for node in sorted(lower(formula).kept) if formula.nodes[node].shape is None]
        self._inputs, self._constants = [*names, *self.kept_numbers], part.constants
        self._ranges = [(math.nan, math.nan)] * len(self._inputs)
        self._operations: list[Operation] = []
        self._nodes, self._single = formula.nodes, part.storage == "float32"
        self._others = {"epsilon": (part.epsilon, part.epsilon), "seed": (0.0, 2.0**53)}
        self._known: set[int] = set()
        self._places: list[int] = []
        for index, node in enumerate(formula.nodes):
            self._places.append(self._place_of(index, node))
        arrays = [formula.weights, *(node for _, node in formula.slots)]
        results = [*map(self._as_element, arrays), *(self._places[node] for _, node in formula.scalars)]
        self.results = np.array(results, np.int64)
        self.ranges = np.array(self._ranges)

        fixed, varying = [], []
        for operation in _needed(self._operations, results):
            if self._known.issuperset((operation.x, operation.y, operation.z)):
                self._known.add(operation.result)
                fixed.append(operation)
            else:
                varying.append(operation)
        self.fixed, self.operations = len(fixed), (Operation * (len(fixed) + len(varying)))(*fixed, *varying)

    def _place_of(self, index: int, node: Node) -> int:
        op, args, shape = node
        if (name := args[0] if op == "input" else index) in self._inputs:
            return self._inputs.index(name)
        if op == "input":  # or else state that the formula does not use
            return self._given(*self._others.get(args[0], (math.nan, math.nan)))
        if op == "constant":
            return self._given(self._constants[args[0]], self._constants[args[0]])
        if op in _GENERATED:
            return self._given(*_GENERATED[op])
        operands = [self._places[arg] if shape is None else self._as_element(arg) for arg in node.operands]
        if op in _SAME_RANGE:
            return operands[0]
        if op == "sum":  # in any order, rounding at most doubles what a term adds
            terms = math.prod(self._nodes[args[0]].shape or ()) / max(1, math.prod(shape or ()))
            return self._append("multiply", True, operands[0], self._given(0.0, 2 * terms))
        if op == "multiply" and args[0] == args[1]:
            op = "square"
        elif op == "multiply" and any(self._is_multiple(a, b) for a, b in (args, args[::-1])):
            return self._scaled_square(*sorted(args))
        return self._append(op, shape is not None, *operands)

    def _is_multiple(self, node: int, of: int) -> bool:
        op, args, shape = self._nodes[node]
        return op == "multiply" and shape is not None and of in args

    def _scaled_square(self, x: int, multiple: int) -> int:
        """`c * x * x` is `c * |x| * |x|`, in which it shows that the sign is that of c."""
        first, second = self._nodes[multiple].args
        size = self._append("absolute", True, self._as_element(x))
        factor = self._as_element(second if first == x else first)
        return self._append("multiply", True, self._append("multiply", True, factor, size), size)

    def _given(self, low: float, high: float) -> int:
        self._known.add(len(self._ranges))
        self._ranges.append((low, high))
        return len(self._ranges) - 1

    def _as_element(self, node: int) -> int:
        """A number meets an array in the array's precision."""
        place = self._places[node]
        return self._append("cast", True, place) if self._nodes[node].shape is None else place

    def _append(self, op: str, on_arrays: bool, *operands: int) -> int:
        code, result = _OPERATIONS.index(op) if op in _OPERATIONS else _OTHER, len(self._ranges)
        x, y, z = (*operands, operands[0], operands[0])[:3]
        self._operations.append(Operation(code, on_arrays and self._single, result, x, y, z))
        self._ranges.append((math.nan, math.nan))
        return result


def _needed(operations: list[Operation], results: list[int]) -> list[Operation]:
    needed = set(results)
    for operation in reversed(operations):
        if operation.result in needed:
            needed |= {operation.x, operation.y, operation.z}
    return [operation for operation in operations if operation.result in needed]


@compiled
def is_finite(given: Range) -> bool:
    return math.isfinite(given.low) and math.isfinite(given.high)


@compiled
def widen(kept: Range, other: Range) -> None:
    if is_finite(kept) and is_finite(other):
        kept.low, kept.high = min(kept.low, other.low), max(kept.high, other.high)
    else:
        kept.low = kept.high = math.nan


@compiled
def work_out(operations: Pointer[Operation], count: int, ranges: Pointer[Range]) -> None:
    for index in range(count):
        operation = operations[index]
        x, y, z = ranges[operation.x], ranges[operation.y], ranges[operation.z]
        if operation.code == _WHERE:
            low, high = _either(x, y, z)
        elif math.isnan(x.low + y.low):
            low = high = math.nan
        else:
            low, high = _ends(operation.code, x.low, x.high, y.low, y.high)
        least = _LEAST_DOUBLE
        if operation.single:
            low, high, least = float(np.float32(low)), float(np.float32(high)), _LEAST_SINGLE
        if not (abs(low) < math.inf and abs(high) < math.inf):
            low = high = math.nan
        result = ranges[operation.result]
        result.low = 0.0 if 0 < low < least else low  # a step takes subnormal numbers for zero
        result.high = 0.0 if 0 > high > -least else high


@compiled
def _either(test: Range, y: Range, z: Range) -> tuple[float, float]:
    if test.low > 0 or test.high < 0:
        return y.low, y.high
    if test.low == 0 and test.high == 0:
        return z.low, z.high
    return np.minimum(y.low, z.low), np.maximum(y.high, z.high)


@compiled
def _ends(code: int, a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """The range of an operation on x from a to b, and y from c to d."""
    if code == _MULTIPLY:
        return _outermost(a * c, a * d, b * c, b * d)
    if code == _ADD:
        return a + c, b + d
    if code == _SUBTRACT:
        return a - d, b - c
    if code == _DIVIDE and (c > 0 or d < 0):
        return _outermost(a / c, a / d, b / c, b / d)
    if code == _CAST:
        return a, b
    if code in (_SQUARE, _ABSOLUTE):
        low, high = max(a, -b, 0.0), max(-a, b)
        return (low * low, high * high) if code == _SQUARE else (low, high)
    if code == _SQRT:
        return math.sqrt(a), math.sqrt(b)
    if code == _NEGATIVE:
        return -b, -a
    if code == _MAXIMUM:
        return max(a, c), max(b, d)
    if code == _MINIMUM:
        return min(a, c), min(b, d)
    if code == _LESS:  # a comparison is at least whether it must hold, and at most whether it can
        return 1.0 * (b < c), 1.0 * (a < d)
    if code == _LESS_EQUAL:
        return 1.0 * (b <= c), 1.0 * (a <= d)
    if code == _EQUAL:
        return 1.0 * (a == b == c == d), 1.0 * (a <= d and c <= b)
    if code == _POWER and a == b and c == d:
        power = a**c
        return power, power
    if code == _SIGN:
        return np.sign(a), np.sign(b)
    if code == _FLOOR:
        return np.floor(a), np.floor(b)
    if code == _EXP and a == b:
        return math.exp(a), math.exp(a)
    if code == _LOG and a == b:
        return math.log(a), math.log(a)
    return math.nan, math.nan


@compiled
def _outermost(p: float, q: float, r: float, s: float) -> tuple[float, float]:
    return min(min(p, q), min(r, s)), max(max(p, q), max(r, s))
