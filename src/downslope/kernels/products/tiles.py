"""The innermost code: a tile of a matrix product whose sums stay in registers, and a square's transpose.

Threads hand memory to each other at every step, which on some processors takes a hundred nanoseconds for each
cache line. So while a tile computes, it prefetches what comes next.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from llvmlite import ir
from numba import types

from downslope.kernels.products.errands import emit_errands
from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.host import REGISTER_BYTES, TILE_ROWS
from downslope.kernels.runtime.pointers import returning
from downslope.kernels.runtime.vector_ir import INT, Value, constant, indices, least, load, loop, prefetch, splat, store

_TERMS_AT_ONCE = 4  # given a whole panel's, LLVM loads them so early that it runs out of registers


class _Operands(NamedTuple):
    """out[r] = Σₖ left[r * row_stride + k * step] right[k] for k < depth, where each right[k] is two registers."""

    out: Value
    out_stride: Value
    rows: Value
    columns: Value
    left: Value
    row_stride: Value
    step: Value
    right: Value
    depth: Value
    accumulate: Value  # whether to go on from the sums that `out` holds
    jump: Value = None  # if given, k runs along a panel's lanes, and then both operands jump to the next panel
    wanted_next: Value = None  # memory laid out like `out`, which the caller is about to write
    errands: Value = None  # a few of which are run before each tile
    multiply_add: Callable[..., Value] = vector_ir.multiply_add


def emit_strip(b: ir.IRBuilder, *values: Value, **more: Value) -> None:
    """Fill a strip of `out`, up to two registers wide, tile by tile."""
    operands, size = _Operands(*values, **more), _register_size(values[0])
    before, top, bottom, end = b.block, *(b.append_basic_block() for _ in range(3))
    b.cbranch(b.icmp_signed(">", operands.rows, INT(0)), top, end)

    b.position_at_end(top)
    done = b.phi(INT)
    if operands.errands:
        emit_errands(b, operands.errands)
    rest = b.sub(operands.rows, done)
    # A tile of few rows has too few sums in flight, so the last two share what is left.
    shared = least(b, INT(TILE_ROWS), b.lshr(b.add(rest, INT(1)), INT(1)))
    height = b.select(b.icmp_signed("<=", rest, INT(TILE_ROWS)), rest, shared)
    wide = b.zext(b.icmp_signed(">", operands.columns, INT(size)), INT)
    switch = b.switch(b.add(b.mul(wide, INT(TILE_ROWS)), height), bottom)
    for registers in (1, 2):
        for rows in range(1, TILE_ROWS + 1):
            b.position_at_end(b.append_basic_block())
            switch.add_case((registers - 1) * TILE_ROWS + rows, b.block)
            _tile(b, operands, [b.add(done, INT(row)) for row in range(rows)], registers)
            b.branch(bottom)

    b.position_at_end(bottom)
    following = b.add(done, height)
    done.add_incoming(INT(0), before)
    done.add_incoming(following, bottom)
    b.cbranch(b.icmp_signed("<", following, operands.rows), top, end)
    b.position_at_end(end)


def _tile(b: ir.IRBuilder, o: _Operands, rows: list[Value], registers: int) -> None:
    size = _register_size(o.out)
    lanes = INT(2 * size)
    cells = [(row, register) for row in range(len(rows)) for register in range(registers)]
    is_full = len(cells) == 2 * TILE_ROWS  # only such tiles do enough of the work to repay unrolling

    def at(pointer: Value, index: Value, stride: Value, offset: int = 0) -> Value:
        return b.gep(pointer, [b.add(b.mul(index, stride), INT(offset))])

    def add_terms(left: Value, right: Value, k: Value, *sums: Value) -> list[Value]:
        left, right = at(left, k, o.step), at(right, k, lanes)
        if o.wanted_next and not o.jump:  # between them, the tiles fetch the block of weights that follows
            prefetch(b, at(at(o.left, o.depth, b.add(o.step, rows[0])), k, INT(len(rows))))
        vectors = [load(b, b.gep(right, [INT(register * size)]), size) for register in range(registers)]
        factors = [splat(b, b.load(at(left, INT(row), o.row_stride)), size) for row in range(len(rows))]
        return [o.multiply_add(b, factors[i], vectors[j], s) for (i, j), s in zip(cells, sums, strict=True)]

    def add_panel(_: Value, left: Value, right: Value, *sums: Value) -> list[Value]:
        for row in range(len(rows)):  # the next tile's rows
            prefetch(b, at(left, INT(len(rows) + row), o.row_stride))
        for row in rows[::2]:  # and a little of the next strip's operand
            prefetch(b, at(right, b.add(lanes, b.urem(b.lshr(row, INT(1)), lanes)), lanes))
        at_once = _TERMS_AT_ONCE if is_full else 1

        def add_several(k: Value, *sums: Value) -> Sequence[Value]:
            for later in range(at_once):
                sums = tuple(add_terms(left, right, b.add(k, INT(later)), *sums))
            return sums

        added = loop(b, INT(0), lanes, INT(at_once), add_several, sums, may_unroll=False)
        return [b.gep(left, [o.jump]), b.gep(right, [o.jump]), *added]

    places = [at(o.out, rows[row], o.out_stride, register * size) for row, register in cells]
    in_last = b.sub(o.columns, INT((registers - 1) * size))
    masks = [in_last if register == registers - 1 else None for _, register in cells]
    for row in rows:
        prefetch(b, at(o.out, row, o.out_stride), write=True)
        if o.wanted_next:
            prefetch(b, at(o.wanted_next, row, o.out_stride), write=True)

    def reload(*_: Value) -> list[Value]:
        return [load(b, place, size, mask) for place, mask in zip(places, masks, strict=True)]

    zeros = [constant(ir.VectorType(o.out.type.pointee, size), 0)] * len(cells)
    once_if_accumulating = b.zext(b.icmp_signed("!=", o.accumulate, INT(0)), INT)
    sums = loop(b, INT(0), once_if_accumulating, INT(1), reload, zeros)
    left, right, depth = at(o.left, rows[0], o.row_stride), o.right, o.depth
    if o.jump:
        panels, depth = b.udiv(depth, lanes), b.urem(depth, lanes)
        left, right, *sums = loop(b, INT(0), panels, INT(1), add_panel, [left, right, *sums], may_unroll=False)
    sums = loop(b, INT(0), depth, INT(1), partial(add_terms, left, right), sums, is_full and not o.jump)

    with b.if_else(b.icmp_signed("==", in_last, INT(size))) as branches:  # masked stores are slow on AMD
        for branch, wanted in zip(branches, ([None] * len(cells), masks), strict=True):
            with branch:
                for vector, place, mask in zip(sums, places, wanted, strict=True):
                    store(b, vector, place, mask)


@returning(types.void)
def strip(b: ir.IRBuilder, *operands: Value) -> None:
    """Takes the `_Operands` up to `accumulate`."""
    emit_strip(b, *operands)


@returning(types.void)
def strip_of_columns(b: ir.IRBuilder, *operands: Value) -> None:
    """`strip`, for a left matrix that is read down its columns. It also takes `wanted_next` and `errands`."""
    emit_strip(b, *operands[:-2], wanted_next=operands[-2], errands=operands[-1])


@returning(types.void)
def strip_over_panels(b: ir.IRBuilder, *operands: Value) -> None:
    """`strip`, for operands that lie in several panels. It also takes `jump` and `wanted_next`."""
    emit_strip(b, *operands)


@returning(types.void)
def transpose_square(b: ir.IRBuilder, out: Value, out_stride: Value, square: Value, stride: Value) -> None:
    """Transpose a register's width squared."""
    starts = [b.gep(square, [b.mul(INT(i), stride)]) for i in range(_register_size(out))]
    _transpose(b, out, out_stride, starts)


@returning(types.void)
def transpose_rows(b: ir.IRBuilder, out: Value, out_stride: Value, data: Value, stride: Value, rows: Value) -> None:
    """`transpose_square` for the listed rows of a matrix, which may have another precision."""
    numbers = [b.load(b.gep(rows, [INT(i)])) for i in range(_register_size(out))]
    _transpose(b, out, out_stride, [b.gep(data, [b.mul(number, stride)]) for number in numbers])


def _transpose(b: ir.IRBuilder, out: Value, out_stride: Value, starts: Sequence[Value]) -> None:
    """Swap the off-diagonal blocks of each size down to 16 bytes. Within those, zipping rows takes fewer shuffles."""
    block = size = len(starts)
    short = 16 // vector_ir.size_of(out.type.pointee)
    rows = [vector_ir.convert(b, load(b, start, size), ir.VectorType(out.type.pointee, size)) for start in starts]
    while block := block // 2:
        if block >= short:
            upper = [size + j - block if j & block else j for j in range(size)]
            lower = [place + block for place in upper]
        else:
            upper = [j % 2 * size + j // short * short + j % short // 2 for j in range(size)]
            lower = [place + short // 2 for place in upper]
        pairs = [(rows[i & ~block], rows[i | block]) for i in range(size)]
        rows = [b.shuffle_vector(*pair, indices(lower if i & block else upper)) for i, pair in enumerate(pairs)]
    for i, row in enumerate(rows):
        store(b, row, b.gep(out, [b.mul(INT(i), out_stride)]))


def _register_size(pointer: Value) -> int:
    return REGISTER_BYTES // vector_ir.size_of(pointer.type.pointee)
