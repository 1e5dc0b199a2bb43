"""Arithmetic, memory access and loops as LLVM IR. Arithmetic takes single floats and vectors alike."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from downslope.kernels.runtime import halves, host

Value = Any  # llvmlite's values are untyped
INT = ir.IntType(64)
INT32 = ir.IntType(32)
DOUBLE = ir.DoubleType()
LINE = 64  # bytes in a cache line
SPLITMIX_STEP = 0x9E3779B97F4A7C15
SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def size_of(kind: ir.Type) -> int:
    return 4 if kind == ir.FloatType() else 8


def shaped(scalar: ir.Type, like: ir.Type) -> ir.Type:
    return ir.VectorType(scalar, like.count) if isinstance(like, ir.VectorType) else scalar


def constant(kind: ir.Type, number: float) -> Value:
    return ir.Constant(kind, [number] * kind.count if isinstance(kind, ir.VectorType) else number)


def indices(positions: Sequence[int]) -> Value:
    return ir.Constant(ir.VectorType(INT32, len(positions)), list(positions))


def splat(b: ir.IRBuilder, x: Value, count: int) -> Value:
    vector = b.insert_element(ir.Constant(ir.VectorType(x.type, count), ir.Undefined), x, INT32(0))
    return b.shuffle_vector(vector, vector, indices([0] * count))


def least(b: ir.IRBuilder, x: Value, y: Value) -> Value:
    """Of two integers."""
    return b.select(b.icmp_signed("<", x, y), x, y)


def convert(b: ir.IRBuilder, x: Value, kind: ir.Type) -> Value:
    """Change the precision of floats. float16 goes only to and from float32, in vectors."""
    if x.type == kind:
        return x
    widths = [ir.HalfType(), ir.FloatType(), ir.DoubleType()]
    wider = widths.index(element(kind)) > widths.index(element(x.type))
    if ir.HalfType() in (element(x.type), element(kind)) and not host.converts_halves():
        return halves.widened(b, x) if wider else halves.narrowed(b, x)
    return b.fpext(x, kind) if wider else b.fptrunc(x, kind)


def call(b: ir.IRBuilder, name: str, returns: ir.Type, *args: Value) -> Value:
    """Call a function by name, declaring it on first use."""
    if name not in b.module.globals:
        ir.Function(b.module, ir.FunctionType(returns, [arg.type for arg in args]), name)
    return b.call(b.module.globals[name], args)


def call_address(b: ir.IRBuilder, address: Value, *args: Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    b.call(b.inttoptr(address, kind.as_pointer()), args)


def _suffix(kind: ir.Type) -> str:
    return (f"v{kind.count}" if isinstance(kind, ir.VectorType) else "") + element(kind).intrinsic_name


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda b, *args: call(b, f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, *args)


multiply_add = _intrinsic("fmuladd")  # one instruction where the processor has it


def load(b: ir.IRBuilder, pointer: Value, count: int, wanted: Value = None) -> Value:
    """Load `count` elements from any address; or only the first `wanted` of them, and zeros for the rest."""
    kind = ir.VectorType(pointer.type.pointee, count)
    pointer = b.bitcast(pointer, kind.as_pointer())
    if wanted is None:
        return b.load(pointer, align=1)
    mask = first(b, wanted, count)
    return call(b, f"llvm.masked.load.{_suffix(kind)}.p0", kind, pointer, INT32(1), mask, constant(kind, 0))


def store(b: ir.IRBuilder, vector: Value, pointer: Value, wanted: Value = None) -> None:
    """Store a vector, or only its first `wanted` elements, at any address."""
    pointer = b.bitcast(pointer, vector.type.as_pointer())
    if wanted is None:
        b.store(vector, pointer, align=1)
    else:
        mask = first(b, wanted, vector.type.count)
        call(b, f"llvm.masked.store.{_suffix(vector.type)}.p0", ir.VoidType(), vector, pointer, INT32(1), mask)


def prefetch(b: ir.IRBuilder, pointer: Value, offset: int = 0, write: bool = False) -> None:
    """Start fetching the cache line `offset` bytes on, which need not exist. To write, take it from other cores."""
    place = b.gep(b.bitcast(pointer, ir.IntType(8).as_pointer()), [INT(offset)])
    call(b, "llvm.prefetch.p0", ir.VoidType(), place, INT32(int(write)), INT32(3), INT32(1))


def first(b: ir.IRBuilder, wanted: Value, count: int) -> Value:
    """A mask of `count` flags, of which the first `wanted` are set."""
    return b.icmp_signed("<", indices(range(count)), splat(b, b.trunc(wanted, INT32), count))


def folded(b: ir.IRBuilder, vector: Value, operation: Callable[..., Value]) -> Value:
    """Join the elements of a vector by halves, into a vector of one."""
    while (count := vector.type.count) > 1:
        halves = (indices(range(start, start + count // 2)) for start in (0, count // 2))
        vector = operation(b, *(b.shuffle_vector(vector, vector, half) for half in halves))
    return vector


def total(b: ir.IRBuilder, vector: Value) -> Value:
    return b.extract_element(folded(b, vector, ir.IRBuilder.fadd), INT32(0))


def scramble(b: ir.IRBuilder, key: Value, number: Value) -> Value:
    """A hash of two 64-bit integers, or of vectors of them, after SplitMix64."""
    x = b.add(key, b.mul(b.add(number, constant(key.type, 1)), constant(key.type, SPLITMIX_STEP)))
    for shift, factor in SPLITMIX_ROUNDS:
        x = b.mul(b.xor(x, b.lshr(x, constant(x.type, shift))), constant(x.type, factor))
    return x


def loop(
    b: ir.IRBuilder,
    start: Value,
    stop: Value,
    step: Value,
    body: Callable[..., Any],
    carried: Sequence[Value] = (),
    may_unroll: bool = True,
) -> list[Value]:
    """Emit `for i in range(start, stop, step): carried = body(i, *carried)`, and return what is carried."""
    before, inside, after = b.block, b.append_basic_block(), b.append_basic_block()
    b.cbranch(b.icmp_signed("<", start, stop), inside, after)
    b.position_at_end(inside)
    initials = [start, *carried]
    current = [b.phi(value.type) for value in initials]
    results = body(*current) or []
    following = [b.add(current[0], step), *results]
    last = b.block
    again = b.cbranch(b.icmp_signed("<", following[0], stop), inside, after)
    if not may_unroll:
        again.set_metadata("llvm.loop", _no_unrolling(b.module))
    b.position_at_end(after)
    final = [b.phi(value.type) for value in initials]
    for phis in (current, final):
        for phi, initial, updated in zip(phis, initials, following, strict=True):
            phi.add_incoming(initial, before)
            phi.add_incoming(updated, last)
    return final[1:]


def _no_unrolling(module: ir.Module) -> ir.MDValue:
    hints = ir.MDValue(module, [], name=str(len(module.metadata)))
    hints.operands = hints, module.add_metadata(["llvm.loop.unroll.disable"])  # a loop's hints start with themselves
    return hints


def _comparison(sign: str) -> Callable[..., Value]:
    return lambda b, x, y: b.select(b.fcmp_ordered(sign, x, y), constant(x.type, 1), constant(x.type, 0))


def _extreme(sign: str) -> Callable[..., Value]:
    """Like NumPy's, and unlike the bare instruction, the result is NaN if either operand is."""
    return lambda b, x, y: b.select(b.fcmp_unordered("uno", x, x), x, b.select(b.fcmp_ordered(sign, x, y), x, y))


def _sign(b: ir.IRBuilder, x: Value) -> Value:
    nonzero = b.fcmp_ordered("!=", x, constant(x.type, 0))
    return b.select(nonzero, _intrinsic("copysign")(b, constant(x.type, 1), x), x)


def _exp(b: ir.IRBuilder, x: Value) -> Value:
    """eˣ = 2ᵏ eʳ, where k is a whole number and |r| ≤ ln 2 / 2. LLVM would call libm for each element."""
    single = element(x.type) == ir.FloatType()
    width, mantissa, bias, degree = (32, 23, 127, 7) if single else (64, 52, 1023, 13)
    bits = shaped(ir.IntType(width), x.type)

    def number(value: float) -> Value:
        return constant(x.type, value)

    # At these limits 2ᵏ comes out as exactly zero and infinity. NaN passes both comparisons.
    for sign, k in (("<", -bias), (">", bias + 1)):
        x = b.select(b.fcmp_ordered(sign, x, number(k * math.log(2))), number(k * math.log(2)), x)
    # Adding this rounds to a whole number, and leaves the exponent bits of 2ᵏ at the low end of the sum.
    rounder = number(1.5 * 2**mantissa + bias)
    shifted = multiply_add(b, x, number(1 / math.log(2)), rounder)
    k = b.fsub(shifted, rounder)
    r = x
    for part in (0.693359375, -2.1219444005469058277e-4):  # ln 2, split so that k times the first is exact
        r = multiply_add(b, k, number(-part), r)
    series = number(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = multiply_add(b, series, r, number(1 / math.factorial(power)))
    return b.fmul(series, b.bitcast(b.shl(b.bitcast(shifted, bits), constant(bits, mantissa)), x.type))


def positive_log(b: ir.IRBuilder, x: Value, terms: int) -> Value:
    """The logarithm of numbers that are positive and normal, or NaN. LLVM would call libm for each element.

    With x = 2ᵏ m and m between √½ and √2, it is k ln 2 + 2 (s + s³/3 + s⁵/5 + …), where s = (m - 1) / (m + 1).
    """
    kind = x.type
    size, mantissa = (32, 23) if kind.element == ir.FloatType() else (64, 52)
    bits = ir.VectorType(ir.IntType(size), kind.count)
    pattern, shift = b.bitcast(x, bits), constant(bits, mantissa)
    k = b.ashr(b.sub(pattern, b.bitcast(constant(kind, math.sqrt(0.5)), bits)), shift)
    m = b.bitcast(b.sub(pattern, b.shl(k, shift)), kind)
    s = b.fdiv(b.fsub(m, constant(kind, 1)), b.fadd(m, constant(kind, 1)))
    series, square = b.fsub(x, x), b.fmul(s, s)  # zero, unless x is NaN
    for term in reversed(range(terms)):
        series = multiply_add(b, series, square, constant(kind, 2 / (2 * term + 1)))
    return multiply_add(b, b.sitofp(k, kind), constant(kind, math.log(2)), b.fmul(s, series))


# The operations of `formula.symbols.ELEMENTWISE`. None is fused or reordered, so a vector and its tail round alike.
OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": ir.IRBuilder.fadd,
    "subtract": ir.IRBuilder.fsub,
    "multiply": ir.IRBuilder.fmul,
    "divide": ir.IRBuilder.fdiv,
    "negative": ir.IRBuilder.fneg,
    "positive": lambda b, x: x,
    "power": _intrinsic("pow"),
    "arctan2": _intrinsic("atan2"),
    "absolute": _intrinsic("fabs"),
    "sign": _sign,
    "exp": _exp,
    "maximum": _extreme(">"),
    "minimum": _extreme("<"),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "equal": _comparison("=="),
    "where": lambda b, test, x, y: b.select(b.fcmp_unordered("!=", test, constant(test.type, 0)), x, y),
} | {name: _intrinsic(name) for name in ("sqrt", "floor", "log", "tanh", "sin", "cos")}
