"""The parts of `whole.multiply` that round its operands to bfloat16, for x86 processors that are faster so.

Two consecutive terms of a sum are packed in the room of one float32, and one instruction adds the products of both.
The sums stay float32, and so does the tile, which sees a product of half the depth.
"""

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.products.tiles import emit_strip
from downslope.kernels.runtime import host, vector_ir
from downslope.kernels.runtime.lanes import as_panel, filled, gathered, width
from downslope.kernels.runtime.pointers import Pointer, Real, returning
from downslope.kernels.runtime.vector_ir import Value, indices

_LEAST_SIDE = 64  # with a shorter side than this, packing takes as long as it saves


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _Bfloat()


def is_faster(precision: np.dtype, sides: tuple[int, int, int]) -> bool:
    return precision == np.float32 and min(sides) >= _LEAST_SIDE and host.is_faster_in_bfloat16()


def pack_rows(out: Pointer[Real], out_stride: int, matrix: Pointer[Real], stride: int, rows: int, columns: int) -> None:
    """Pack a block of the left matrix, perhaps in its place."""
    like = as_panel(out)
    lanes = width(like)
    for i in range(rows):
        for j in range(0, columns, lanes):
            _put_neighbours(out + (i * out_stride + j // 2), gathered(like, matrix + (i * stride + j), columns - j))


def strip(
    out: Pointer[Real],
    out_stride: int,
    rows: int,
    columns: int,
    packed_left: Pointer[Real],
    row_stride: int,
    step: int,
    right: Pointer[Real],
    depth: int,
    accumulate: int,
) -> None:
    """As `tiles.strip`, but it first packs `right` in its place."""
    panel, pairs = as_panel(right), -(-depth // 2)
    if depth % 2:
        panel[depth] = filled(panel, 0)
    for k in range(pairs):
        _put_pairs(panel + k, panel[2 * k], panel[2 * k + 1])
    _strip_of_pairs(out, out_stride, rows, columns, packed_left, row_stride, step, right, pairs, accumulate)


def _rounded(b: ir.IRBuilder, x: Value) -> Value:
    return b.fptrunc(x, ir.VectorType(_BFLOAT, x.type.count))


@returning(types.void)
def _put_neighbours(b: ir.IRBuilder, out: Value, x: Value) -> None:
    vector_ir.store(b, _rounded(b, x), out)


@returning(types.void)
def _put_pairs(b: ir.IRBuilder, out: Value, even: Value, odd: Value) -> None:
    lanes = even.type.count
    zipped = indices([i // 2 + i % 2 * lanes for i in range(2 * lanes)])
    vector_ir.store(b, b.shuffle_vector(_rounded(b, even), _rounded(b, odd), zipped), out)


def _add_pairs(b: ir.IRBuilder, x: Value, y: Value, sums: Value) -> Value:
    count = sums.type.count
    pairs = (b.bitcast(operand, ir.VectorType(_BFLOAT, 2 * count)) for operand in (x, y))
    return vector_ir.call(b, f"llvm.x86.avx512bf16.dpbf16ps.{32 * count}", sums.type, sums, *pairs)


@returning(types.void)
def _strip_of_pairs(b: ir.IRBuilder, *operands: Value) -> None:
    emit_strip(b, *operands, multiply_add=_add_pairs)
