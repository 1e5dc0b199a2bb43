"""Reading, writing and generating one vector of a loop's elements, as LLVM IR."""

import math
from collections.abc import Callable

from llvmlite import ir

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.vector_ir import (
    DOUBLE,
    INT,
    INT32,
    OPERATIONS,
    Value,
    constant,
    convert,
    multiply_add,
    splat,
)

# How weights and gradients may be stored. Half precisions are updated, and keep their state, in float32.
TYPES = {"float64": DOUBLE, "float32": ir.FloatType(), "float16": ir.HalfType(), "bfloat16": ir.IntType(16)}

UNIFORM_PARTS, UNIFORM_SHIFTS = 2**23, (32, 0)  # how a hash gives two uniform numbers


def load(b: ir.IRBuilder, pointer: Value, kind: ir.VectorType, stride: Value) -> Value:
    """Read elements that lie `stride` apart, in the precision of `kind`."""
    if stride == INT(1):
        x = vector_ir.load(b, pointer, kind.count)
    elif stride == INT(0):
        x = splat(b, b.load(pointer), kind.count)
    else:
        x = ir.Constant(ir.VectorType(pointer.type.pointee, kind.count), ir.Undefined)
        for lane in range(kind.count):
            x = b.insert_element(x, b.load(b.gep(pointer, [b.mul(INT(lane), stride)])), INT32(lane))
    if pointer.type.pointee != TYPES["bfloat16"]:
        return convert(b, x, kind)
    words = ir.VectorType(INT32, kind.count)  # bfloat16 is the upper half of a float32
    return b.bitcast(b.shl(b.zext(x, words), constant(words, 16)), kind)


def store(b: ir.IRBuilder, x: Value, pointer: Value) -> None:
    kind = ir.VectorType(pointer.type.pointee, x.type.count)
    if kind.element == TYPES["bfloat16"]:
        words = ir.VectorType(INT32, kind.count)
        bits, sixteen = b.bitcast(x, words), constant(words, 16)
        to_even = b.add(constant(words, 0x7FFF), b.and_(b.lshr(bits, sixteen), constant(words, 1)))
        rounded = b.trunc(b.lshr(b.add(bits, to_even), sixteen), kind)
        x = b.select(b.fcmp_unordered("uno", x, x), constant(kind, 0x7FC0), rounded)
    vector_ir.store(b, convert(b, x, kind), pointer)


def _eye(b: ir.IRBuilder, kind: ir.VectorType, off_diagonal: Value) -> Value:
    words = ir.VectorType(INT32, kind.count)  # half as many registers
    on_diagonal = b.icmp_signed("==", b.trunc(off_diagonal, words), constant(words, 0))
    return b.select(on_diagonal, constant(kind, 1), constant(kind, 0))


def _normal(b: ir.IRBuilder, kind: ir.VectorType, seed: Value, counter: Value, positions: Value) -> Value:
    """Box and Muller's √(-2 log u) sin(π (v - ½)), by series, since LLVM would call libm for each element."""
    key = vector_ir.scramble(b, b.fptosi(seed, INT), b.fptosi(counter, INT))
    hashes = vector_ir.scramble(b, splat(b, key, kind.count), positions)
    u, v = (_uniform(b, hashes, shift) for shift in UNIFORM_SHIFTS)
    terms = 7 if kind.element == TYPES["float32"] else 12
    angle = b.fmul(b.fsub(convert(b, v, kind), constant(kind, 0.5)), constant(kind, math.pi))
    sine = _odd_series(b, angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(terms)])
    log = vector_ir.positive_log(b, convert(b, u, kind), terms)
    return b.fmul(OPERATIONS["sqrt"](b, b.fmul(log, constant(kind, -2))), sine)


def _uniform(b: ir.IRBuilder, hashes: Value, shift: int) -> Value:
    """The middle of one of many equal parts of (0, 1), which float32 holds exactly."""
    words, singles = (ir.VectorType(kind, hashes.type.count) for kind in (INT32, TYPES["float32"]))
    part = b.and_(b.trunc(b.lshr(hashes, constant(hashes.type, shift)), words), constant(words, UNIFORM_PARTS - 1))
    return b.fmul(b.fadd(b.sitofp(part, singles), constant(singles, 0.5)), constant(singles, 1 / UNIFORM_PARTS))


def _odd_series(b: ir.IRBuilder, x: Value, coefficients: list[float]) -> Value:
    square, series = b.fmul(x, x), constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        series = multiply_add(b, series, square, constant(x.type, coefficient))
    return b.fmul(series, x)


GENERATORS: dict[str, Callable[..., Value]] = {"eye": _eye, "normal": _normal}
