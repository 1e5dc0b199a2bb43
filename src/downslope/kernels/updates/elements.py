"""Reading, writing and generating one vector of a loop's elements, as LLVM IR."""

from collections.abc import Callable

from llvmlite import ir

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.vector_ir import DOUBLE, INT, INT32, Value, constant, convert, splat

# How weights and gradients may be stored. Half precisions are updated, and keep their state, in float32.
TYPES = {"float64": DOUBLE, "float32": ir.FloatType(), "float16": ir.HalfType(), "bfloat16": ir.IntType(16)}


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
    on_diagonal = b.icmp_signed("==", off_diagonal, constant(off_diagonal.type, 0))
    return b.select(on_diagonal, constant(kind, 1), constant(kind, 0))


def _uniform(b: ir.IRBuilder, kind: ir.VectorType, seed: Value, counter: Value, positions: Value) -> Value:
    """The top 23 bits of a hash, as the middle of one of as many equal parts of (0, 1)."""
    key = vector_ir.scramble(b, b.fptosi(seed, INT), b.fptosi(counter, INT))
    bits = b.lshr(vector_ir.scramble(b, splat(b, key, kind.count), positions), constant(positions.type, 41))
    part = b.sitofp(b.trunc(bits, ir.VectorType(INT32, kind.count)), kind)
    return b.fmul(b.fadd(part, constant(kind, 0.5)), constant(kind, 2.0**-23))


GENERATORS: dict[str, Callable[..., Value]] = {"eye": _eye, "uniform": _uniform}
