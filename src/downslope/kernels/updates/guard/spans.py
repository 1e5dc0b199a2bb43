"""Passes over all the memory that an update writes: finding each array's range, copying it, and copying it back."""

import ctypes
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.compiling import compiled, machine_code
from downslope.kernels.runtime.pointers import Pointer, address_of, copy_bytes, returning, struct
from downslope.kernels.runtime.vector_ir import DOUBLE, INT, LINE, Value
from downslope.kernels.updates.guard.ranges import Range, widen
from downslope.kernels.updates.job import Update, elements_for, share_out

# Which arrays a pass is over.
WEIGHTS_ONLY, SLOTS_ONLY, EVERYTHING = 1, 2, 3

_ORDERS = ("umax", "smax")
_STREAMS = 4  # stretches of an array that are read side by side, since one alone does not keep memory busy


@struct
class Span(ctypes.Structure):
    address: int
    copy: int
    count: int
    width: int  # of an element, in bytes
    role: int  # WEIGHTS_ONLY or SLOTS_ONLY
    part: int


@struct
class Spans(ctypes.Structure):
    update: Pointer[Update]
    spans: Pointer[Span]
    count: int
    found: Pointer[Range]  # for each share and span; in the end, the first share's hold all
    survey_share: int
    copy_share: int
    roles: int  # of the pass in progress
    backwards: int


class SpanTable:
    """Owns a `Spans`, for each part's contiguous weights and slots."""

    def __init__(self, parts: Sequence[Sequence[np.ndarray]], update: Update) -> None:
        spans = []
        self._copies = []  # these take no memory until they are written
        for part, arrays in enumerate(parts):
            for array in arrays:
                self._copies.append(np.empty_like(array))
                role = WEIGHTS_ONLY if array is arrays[0] else SLOTS_ONLY
                memory = address_of(array), address_of(self._copies[-1]), array.size, array.itemsize
                spans.append(Span(*memory, role, part))
        self._spans, self._found = (Span * len(spans))(*spans), (Range * (update.team.shares * len(spans)))()
        functions = map(machine_code, (_survey_share, _copy_share))
        self.job = Spans(address_of(update), address_of(self._spans), len(spans), address_of(self._found), *functions)


@compiled
def survey(spans: Spans, roles: int) -> None:
    """Put in `found` a range for each of these arrays, which includes zero, and is not finite if the array is not."""
    job = spans.update[0]
    shares = job.team.shares
    for index in range(shares * spans.count):
        spans.found[index].low = spans.found[index].high = 0.0
    spans.roles = roles
    share_out(job, spans.survey_share, spans)
    for share in range(1, shares):
        for index in range(spans.count):
            widen(spans.found[index], spans.found[share * spans.count + index])


@compiled
def copy(spans: Spans, backwards: int) -> None:
    spans.backwards = backwards
    share_out(spans.update[0], spans.copy_share, spans)


def _survey_share(spans: Spans, share: int, shares: int) -> None:
    for index in range(spans.count):
        span, found = spans.spans[index], spans.found[share * spans.count + index]
        if span.role & spans.roles:
            start, stop = _stretch(spans, span, share, shares)
            if span.width == 4:
                found.low, found.high = _range_of_singles(span.address, start, stop)
            else:
                found.low, found.high = _range_of_doubles(span.address, start, stop)


def _copy_share(spans: Spans, share: int, shares: int) -> None:
    for index in range(spans.count):
        span = spans.spans[index]
        start, stop = _stretch(spans, span, share, shares)
        source, target = (span.copy, span.address) if spans.backwards else (span.address, span.copy)
        copy_bytes(target + start * span.width, source + start * span.width, (stop - start) * span.width)


@compiled
def _stretch(spans: Spans, span: Span, share: int, shares: int) -> tuple[int, int]:
    """Each thread takes what it updates, which so stays in its cache."""
    job = spans.update[0]
    entry = job.entries[span.part]
    start, stop = elements_for(job, entry, share, shares)
    size = max(entry.size, 1)
    return int(span.count * (start / size)), int(span.count * (stop / size))


def _range_finder(real: ir.Type) -> Value:
    """Read as integers, the largest signed is the highest positive float, and the largest unsigned the lowest
    negative one. NaN counts as beyond infinity, and comparing integers takes one instruction.
    """
    word = ir.IntType(8 * vector_ir.size_of(real))

    def emit(b: ir.IRBuilder, address: Value, start: Value, stop: Value) -> Value:
        words = b.inttoptr(address, word.as_pointer())
        most = dict.fromkeys(_ORDERS, word(0))
        for streams, count in ((_STREAMS, LINE // vector_ir.size_of(real)), (1, 1)):
            length = b.mul(b.udiv(b.sub(stop, start), INT(streams * count)), INT(count))
            sources = [b.gep(words, [b.add(start, b.mul(length, INT(stream)))]) for stream in range(streams)]
            initial = [vector_ir.splat(b, x, count) for x in most.values()]
            vectors = vector_ir.loop(b, INT(0), length, INT(count), partial(_take_in, b, sources), initial)
            for name, vector in zip(_ORDERS, vectors, strict=True):
                most[name] = vector_ir.call(b, f"llvm.vector.reduce.{name}.v{count}{word}", word, vector)
            start = b.add(start, b.mul(length, INT(streams)))
        lowest = b.select(b.icmp_signed("<", most["umax"], word(0)), most["umax"], word(0))
        ends = ir.Constant(ir.ArrayType(DOUBLE, 2), ir.Undefined)
        for position, end in enumerate((lowest, most["smax"])):
            ends = b.insert_value(ends, vector_ir.convert(b, b.bitcast(end, real), DOUBLE), position)
        return ends

    return returning(types.UniTuple(types.float64, 2))(emit)


def _take_in(b: ir.IRBuilder, sources: list[Value], i: Value, *so_far: Value) -> list[Value]:
    vectors = [vector_ir.load(b, b.gep(source, [i]), so_far[0].type.count) for source in sources]
    return [reduce(partial(_larger, b, name), [*vectors, kept]) for name, kept in zip(_ORDERS, so_far, strict=True)]


def _larger(b: ir.IRBuilder, name: str, x: Value, y: Value) -> Value:
    return vector_ir.call(b, f"llvm.{name}.v{x.type.count}{x.type.element}", x.type, x, y)


_range_of_singles, _range_of_doubles = _range_finder(ir.FloatType()), _range_finder(DOUBLE)
