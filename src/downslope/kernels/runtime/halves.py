"""float16 by integer arithmetic, since without instructions for it LLVM calls functions that are not there."""

from typing import Any

from llvmlite import ir

Value = Any


def widened(b: ir.IRBuilder, halves: Value) -> Value:
    """From a vector of float16 to one of float32."""
    shorts, words, floats = _kinds(halves)
    bits = b.zext(b.bitcast(halves, shorts), words)
    size = b.and_(bits, words(0x7FFF))
    shifted = b.shl(size, words(13))
    normal = b.add(shifted, words((127 - 15) << 23))
    subnormal = b.bitcast(b.fmul(b.sitofp(size, floats), floats(2.0**-24)), words)
    result = b.select(b.icmp_signed("<", size, words(0x400)), subnormal, normal)
    result = b.select(b.icmp_signed("<", size, words(0x7C00)), result, b.or_(shifted, words(0x7F800000)))
    return b.bitcast(b.or_(result, b.shl(b.xor(bits, size), words(16))), floats)


def narrowed(b: ir.IRBuilder, singles: Value) -> Value:
    """From a vector of float32 to the nearest of float16, with ties to even."""
    shorts, words, floats = _kinds(singles)
    bits = b.bitcast(singles, words)
    size = b.and_(bits, words(0x7FFFFFFF))
    to_even = b.add(words(0xFFF), b.and_(b.lshr(size, words(13)), words(1)))
    normal = b.lshr(b.add(b.sub(size, words((127 - 15) << 23)), to_even), words(13))
    # From 0.5 up, float32 is spaced as float16's subnormals are, so this sum does the rounding.
    subnormal = b.sub(b.bitcast(b.fadd(b.bitcast(size, floats), floats(0.5)), words), words(0x3F000000))
    beyond = b.select(b.icmp_signed(">", size, words(0x7F800000)), words(0x7E00), words(0x7C00))
    result = b.select(b.icmp_signed("<", size, words((127 - 14) << 23)), subnormal, normal)
    result = b.select(b.icmp_signed("<", size, words((127 + 16) << 23)), result, beyond)
    result = b.or_(result, b.lshr(b.xor(bits, size), words(16)))
    return b.bitcast(b.trunc(result, shorts), ir.VectorType(ir.HalfType(), shorts.count))


def _kinds(vector: Value) -> list[ir.VectorType]:
    """Calling one of these with a number gives a vector of it."""
    return [ir.VectorType(kind, vector.type.count) for kind in (ir.IntType(16), ir.IntType(32), ir.FloatType())]
