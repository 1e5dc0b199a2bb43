"""Arithmetic on `Lanes`, a vector that holds one number for each row of data in a panel.

A panel is an array of `Lanes`, one for each unit of a layer. With the rows of data across the vector, a layer
of any width fills it, and code that reads as if it handled one row handles them all.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.host import PANEL_BYTES
from downslope.kernels.runtime.pointers import LanesType, PointerType, define_operator, primitive, returning
from downslope.kernels.runtime.vector_ir import INT, INT32, OPERATIONS, Value, constant, splat


def lane_count(precision: np.dtype) -> int:
    """The number of rows in a panel."""
    return PANEL_BYTES // precision.itemsize


def _vector_among(*kinds: Any) -> Any:
    return next(kind for kind in kinds if isinstance(kind, LanesType))


def _broadcast(b: ir.IRBuilder, x: Value, kind: ir.VectorType) -> Value:
    """Numbers take the vector's precision, so a literal never promotes float32 to float64."""
    if isinstance(x.type, ir.VectorType):
        return x
    x = b.sitofp(x, kind.element) if x.type == INT else vector_ir.convert(b, x, kind.element)
    return splat(b, x, kind.count)


def _lanewise(name: str) -> Callable[..., Value]:
    def emit(b: ir.IRBuilder, *operands: Value) -> Value:
        kind = next(x.type for x in operands if isinstance(x.type, ir.VectorType))
        return OPERATIONS[name](b, *(_broadcast(b, x, kind) for x in operands))

    return emit


_PAIRS = (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)
for _symbol, _name in {
    operator.add: "add",
    operator.sub: "subtract",
    operator.mul: "multiply",
    operator.truediv: "divide",
    operator.lt: "less",
    operator.le: "less_equal",
    operator.eq: "equal",
}.items():
    define_operator(_symbol, _vector_among, *_PAIRS)(_lanewise(_name))

absolute, exp, maximum, where = (
    primitive(_vector_among)(_lanewise(name)) for name in ("absolute", "exp", "maximum", "where")
)


@primitive(_vector_among)
def log(b: ir.IRBuilder, x: Value) -> Value:
    """For numbers that are positive and normal, or NaN."""
    return vector_ir.positive_log(b, x, terms=5 if x.type.element == ir.FloatType() else 11)


@primitive(lambda panel, number: panel.item)
def filled(b: ir.IRBuilder, panel: Value, number: Value) -> Value:
    """Return a vector like those of `panel`, with this number in every lane."""
    return _broadcast(b, number, panel.type.pointee)


@primitive(lambda panel: types.int64)
def width(b: ir.IRBuilder, panel: Value) -> Value:
    """The number of lanes in this panel's vectors."""
    return INT(panel.type.pointee.count)


@primitive(lambda panel, numbers, count: panel.item)
def gathered(b: ir.IRBuilder, panel: Value, numbers: Value, count: Value) -> Value:
    """Return a vector like those of `panel`, holding `count` consecutive numbers and then zeros."""
    return vector_ir.load(b, numbers, panel.type.pointee.count, count)


@returning(types.void)
def put(b: ir.IRBuilder, numbers: Value, vector: Value, room: Value) -> None:
    """Write a vector to consecutive numbers, or as much of it as there is room for."""
    with b.if_else(b.icmp_signed(">=", room, INT(vector.type.count)), likely=True) as (fits, overflows):
        with fits:
            vector_ir.store(b, vector, numbers)
        with overflows:
            vector_ir.store(b, vector, numbers, room)


@primitive(lambda vector, count: vector.real)
def total(b: ir.IRBuilder, vector: Value, count: Value) -> Value:
    """Add up the first `count` lanes. The others may hold anything."""
    wanted = vector_ir.first(b, count, vector.type.count)
    return vector_ir.total(b, b.select(wanted, vector, constant(vector.type, 0)))


@primitive(lambda panel, key, step: panel.item)
def uniform(b: ir.IRBuilder, panel: Value, key: Value, step: Value) -> Value:
    """Random numbers in [0, 1). Each is a hash of its key alone, which goes up by `step` from lane to lane."""
    like = panel.type.pointee
    kind = ir.VectorType(INT32, like.count)
    keys, steps = (splat(b, b.trunc(number, INT32), like.count) for number in (key, step))
    x = b.add(keys, b.mul(steps, vector_ir.indices(range(like.count))))
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):  # constants from Wellons's hash prospector
        x = b.mul(b.xor(x, b.lshr(x, constant(kind, shift))), constant(kind, factor))
    return b.fmul(b.sitofp(b.lshr(x, constant(kind, 8)), like), constant(like, 2.0**-24))


@primitive(lambda numbers: PointerType(LanesType(numbers.item)))
def as_panel(b: ir.IRBuilder, numbers: Value) -> Value:
    """View aligned numbers as a panel."""
    count = PANEL_BYTES // vector_ir.size_of(numbers.type.pointee)
    return b.bitcast(numbers, ir.VectorType(numbers.type.pointee, count).as_pointer())
