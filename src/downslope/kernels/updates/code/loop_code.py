"""Compiles one loop of a formula to vector code. That takes milliseconds, so it is not cached on disk.

Lengths, strides and addresses are read at run time, so one piece of code serves every shape. Numbers are worked out
before the loop, in float64, and then cast to its precision.
"""

import functools
import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from downslope.kernels.runtime import host, private, vector_ir
from downslope.kernels.runtime.vector_ir import DOUBLE, INT, OPERATIONS, Value, constant, convert, loop, splat
from downslope.kernels.updates.code import elements

POSITION = "position"  # the kind of an operand that has no memory: each element is its own offset

_WORK = OPERATIONS | elements.GENERATORS
_NEUTRAL = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
_SHORT = 6  # with no more steps than this, a sum waits on its additions unless it has several in flight


class Access(NamedTuple):
    """How the loop walks an array."""

    kind: str  # a dtype's name, or POSITION
    stride: int | None  # along the last axis, if that is 0 or 1


class Step(NamedTuple):
    op: str
    args: tuple[int, ...]
    condition: tuple[tuple[int, bool], ...] = ()  # skipped unless these numbers have these truth values


class Write(NamedTuple):
    value: int
    access: Access
    fold: str = ""  # for a reduction, the operation that joins the value to what is there


class Body(NamedTuple):
    """All that a loop's code depends on. Values are counted through `given`, `numbers`, `reads` and `steps`.

    The code is `loop(words, bases, spare, start, stop)`, over a range of the first axis. `words` holds the lengths
    of the other axes, and then for each given number, read and write: a position in `bases`, an offset from there
    in bytes, and a stride for each axis if it is an array. A reduction starts afresh at each call. If it runs
    along the first axis, it has two more words: how long a call's range is, and how many results each call has.
    """

    precision: str
    axes: int  # with none, the writes are of numbers
    given: int
    numbers: tuple[Step, ...]
    reads: tuple[Access, ...]
    steps: tuple[Step, ...]
    writes: tuple[Write, ...]


_compiled: dict[Body, tuple[int, Any]] = {}


def loop_code(body: Body) -> int:
    """Return the address of a loop's code, which lives as long as the process."""
    # If two threads compile at once, both must get the code that is kept.
    address, _ = _compiled.get(body) or _compiled.setdefault(body, _compile(body))
    return address


def _compile(body: Body) -> tuple[int, Any]:
    module = ir.Module()
    module.triple = host.TRIPLE
    _Emitter(module, body).emit()
    with private.compiler_lock:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), host.target_machine())
        engine.finalize_object()
        return engine.get_function_address("loop"), engine


class _Walk(NamedTuple):
    """An array, with the offset of the row in hand."""

    access: Access
    pointer: Value
    strides: list[Value]
    offset: Value


class _Emitter:
    def __init__(self, module: ir.Module, body: Body) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INT.as_pointer(), INT.as_pointer(), INT, INT, INT])
        function = ir.Function(module, kind, "loop")
        self.b, self.body = ir.IRBuilder(function.append_basic_block()), body
        words, self.bases, _, self.start, self.stop = function.args
        self.words: Iterator[Value] = (self.b.load(self.b.gep(words, [INT(i)])) for i in count())
        self.real = elements.TYPES[body.precision]
        size = host.REGISTER_BYTES // vector_ir.size_of(self.real)
        is_short_sum = body.axes == 1 and len(body.steps) <= _SHORT and all(write.fold for write in body.writes)
        self.widths = (4 * size, size, 1) if is_short_sum else (size, 1)

    def emit(self) -> None:
        b, body = self.b, self.body
        lengths = [next(self.words) for _ in range(body.axes - 1)]
        self.numbers = [b.load(self._pointer("float64")) for _ in range(body.given)]
        for op, args, _ in body.numbers:
            self.numbers.append(OPERATIONS[op](b, *(self.numbers[arg] for arg in args)))
        if body.axes:
            used = {arg for step in body.steps for arg in step.args} | {write.value for write in body.writes}
            cast = {i: convert(b, number, self.real) for i, number in enumerate(self.numbers) if i in used}
            self.splats = {width: {i: splat(b, x, width) for i, x in cast.items()} for width in self.widths}
            walks = [*map(self._walk, body.reads), *map(self._begin, body.writes)]
            self._nest([(self.start, self.stop), *((INT(0), length) for length in lengths)], walks)
        else:
            for write in body.writes:
                b.store(self.numbers[write.value], self._pointer("float64"))
        b.ret_void()

    def _pointer(self, kind: str) -> Value:
        base = self.b.load(self.b.gep(self.bases, [next(self.words)]))
        return self.b.inttoptr(self.b.add(base, next(self.words)), elements.TYPES.get(kind, INT).as_pointer())

    def _walk(self, access: Access) -> _Walk:
        return _Walk(access, self._pointer(access.kind), [next(self.words) for _ in range(self.body.axes)], INT(0))

    def _begin(self, write: Write) -> _Walk:
        """Return a write's walk. If it is a reduction, first clear the results that this call makes."""
        b, walk = self.b, self._walk(write.access)
        if not write.fold:
            return walk
        grain, results = next(self.words), next(self.words)
        pointer = b.gep(walk.pointer, [b.mul(b.udiv(self.start, grain), results)])
        first, end = (b.mul(row, walk.strides[0]) for row in (self.start, self.stop))
        neutral = constant(pointer.type.pointee, _NEUTRAL[write.fold])

        def clear(i: Value) -> None:
            b.store(neutral, b.gep(pointer, [i]))

        loop(b, first, b.add(end, results), INT(1), clear)
        return walk._replace(pointer=pointer)

    def _nest(self, ranges: list[tuple[Value, Value]], walks: list[_Walk]) -> None:
        b, axis = self.b, self.body.axes - len(ranges)

        def descend(i: Value) -> None:
            offsets = [b.add(walk.offset, b.mul(i, walk.strides[axis])) for walk in walks]
            self._nest(ranges[1:], [walk._replace(offset=offset) for walk, offset in zip(walks, offsets, strict=True)])

        if len(ranges) == 1:
            self._row(*ranges[0], walks[: len(self.body.reads)], walks[len(self.body.reads) :])
        else:
            loop(b, *ranges[0], INT(1), descend)

    def _row(self, start: Value, stop: Value, reads: list[_Walk], outs: list[_Walk]) -> None:
        """Run along the last axis in ever narrower vectors. What is reduced along it stays in registers meanwhile."""
        b, writes = self.b, list(zip(self.body.writes, outs, strict=True))
        along = [(write, out) for write, out in writes if write.fold and write.access.stride == 0]

        def visit(width: int, i: Value, *partials: Value) -> list[Value]:
            values = self._values(reads, i, width)
            for write, out in writes:
                if write.access.stride:
                    self._write(values[write.value], b.gep(out.pointer, [b.add(out.offset, i)]), write.fold)
            return [OPERATIONS[w.fold](b, x, values[w.value]) for (w, _), x in zip(along, partials, strict=True)]

        for width in self.widths:
            end = b.sub(stop, b.urem(b.sub(stop, start), INT(width)))
            neutrals = [constant(ir.VectorType(self.real, width), _NEUTRAL[write.fold]) for write, _ in along]
            with b.if_then(b.icmp_signed("<", start, end)):
                partials = loop(b, start, end, INT(width), functools.partial(visit, width), neutrals)
                for (write, out), partial in zip(along, partials, strict=True):
                    folded = vector_ir.folded(b, partial, OPERATIONS[write.fold])
                    self._write(folded, b.gep(out.pointer, [out.offset]), write.fold)
            start = end

    def _write(self, x: Value, pointer: Value, fold: str) -> None:
        if fold:
            before = vector_ir.load(self.b, pointer, x.type.count)
            x = OPERATIONS[fold](self.b, before, convert(self.b, x, before.type))
        elements.store(self.b, x, pointer)

    def _values(self, reads: list[_Walk], i: Value, width: int) -> dict[int, Value]:
        values, positions = dict(self.splats[width]), count(len(self.numbers))
        for walk in reads:
            values[next(positions)] = self._read(walk, i, width)
        kind = ir.VectorType(self.real, width)
        for op, args, condition in self.body.steps:
            if op in elements.GENERATORS:  # they take numbers as they are, and then positions
                operands = [kind, *(self.numbers[arg] for arg in args[:-1]), values[args[-1]]]
            else:
                operands = [values[arg] for arg in args]
            values[next(positions)] = self._only_if(condition, _WORK[op], operands)
        return values

    def _only_if(self, condition: tuple[tuple[int, bool], ...], work: Callable[..., Value], args: list[Value]) -> Value:
        if not condition:
            return work(self.b, *args)
        b, (test, truth), before = self.b, condition[0], self.b.block
        holds = b.fcmp_unordered("!=", self.numbers[test], DOUBLE(0))
        with b.if_then(holds if truth else b.not_(holds)):
            result, inside = self._only_if(condition[1:], work, args), b.block
        merged = b.phi(result.type)
        merged.add_incoming(result, inside)
        merged.add_incoming(constant(result.type, 0), before)
        return merged

    def _read(self, walk: _Walk, i: Value, width: int) -> Value:
        b, (kind, known) = self.b, walk.access
        stride = walk.strides[-1] if known is None else INT(known)
        first = b.add(walk.offset, b.mul(i, stride))
        if kind == POSITION:
            lanes = ir.Constant(ir.VectorType(INT, width), list(range(width)))
            return b.add(splat(b, first, width), b.mul(lanes, splat(b, stride, width)))
        return elements.load(b, b.gep(walk.pointer, [first]), ir.VectorType(self.real, width), stride)
