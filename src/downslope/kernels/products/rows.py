"""Choosing rows of data, and copying them into a panel from wherever they lie."""

import ctypes
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.products.tiles import transpose_rows
from downslope.kernels.runtime.compiling import compiled, machine_code
from downslope.kernels.runtime.lanes import filled, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, address_of, call, reals, returning, struct
from downslope.kernels.runtime.vector_ir import INT, LINE, Value, prefetch, scramble

_FETCHED_BYTES = 1024  # of a longer row, the processor fetches the rest by itself


@struct
class Source(ctypes.Structure):
    """A matrix, dense or sparse, with the code that reads it. An empty `Source` has no columns."""

    reader: int
    data: int
    columns: int
    row_stride: int
    column_stride: int
    row_starts: Pointer[int]
    column_indices: int
    stride_bytes: int  # from one row to the next
    row_bytes: int  # how much of a row to `fetch`


def source_of(matrix: Any, precision: np.dtype) -> Source:
    """Describe an aligned 2-D array of any strides, or a CSR matrix. Neither is copied or converted."""
    item = Pointer[matrix.dtype.type]
    if isinstance(matrix, np.ndarray):
        in_rows = matrix.dtype.kind == "f" and matrix.strides[1] == matrix.itemsize
        reader = machine_code(_read_float_rows if in_rows else _read_dense, precision, data=item)
        strides = (stride // matrix.itemsize for stride in matrix.strides)
        source = Source(reader, address_of(matrix), matrix.shape[1], *strides)
        if matrix.shape[1] == 1 or source.column_stride == 1:
            source.stride_bytes = matrix.strides[0]
            source.row_bytes = min(matrix.shape[1] * matrix.itemsize, _FETCHED_BYTES)
        return source
    index = Pointer[matrix.indices.dtype.type]
    source = Source(machine_code(_read_sparse, precision, data=item, indices=index), address_of(matrix.data))
    source.alive = starts = matrix.indptr.astype(np.int64)
    source.columns, source.row_starts = matrix.shape[1], address_of(starts)
    source.column_indices = address_of(matrix.indices)
    return source


@compiled
def gather(panel: Pointer[Lanes], source: Source, rows: Pointer[int], count: int) -> None:
    """Put these rows in the first `count` lanes of a panel."""
    if source.columns:
        call(source.reader, panel, source, source.data, source.column_indices, rows, count)


@compiled
def fetch(source: Source, rows: Pointer[int], count: int) -> None:
    """Start bringing these rows into the cache, if each lies in one piece."""
    for lane in range(count if source.row_bytes else 0):
        start = source.data + rows[lane] * source.stride_bytes
        for line in range(start // LINE, (start + source.row_bytes - 1) // LINE + 1):
            _fetch_line(line * LINE)


@returning(types.void)
def _fetch_line(b: ir.IRBuilder, where: Value) -> None:
    prefetch(b, b.inttoptr(where, INT.as_pointer()))


def _read_dense(panel: Pointer[Lanes], source: Source, data: Any, _: int, rows: Pointer[int], count: int) -> None:
    _read_numbers(panel, source, data, rows, 0, count)


def _read_float_rows(panel: Pointer[Lanes], source: Source, data: Any, _: int, rows: Pointer[int], count: int) -> None:
    lanes = width(panel)
    side = lanes // 2
    in_squares = count - count % side if source.columns >= side else 0
    for start in range(0, source.columns if in_squares else 0, side):
        column = min(start, source.columns - side)  # the last square overlaps the one before
        for lane in range(0, in_squares, side):
            transpose_rows(reals(panel + column) + lane, lanes, data + column, source.row_stride, rows + lane)
    _read_numbers(panel, source, data, rows, in_squares, count)


@compiled
def _read_numbers(panel: Pointer[Lanes], source: Source, data: Any, rows: Pointer[int], first: int, end: int) -> None:
    row_stride, step = source.row_stride, source.column_stride
    for column in range(source.columns if first < end else 0):
        for lane in range(first, end):
            reals(panel + column)[lane] = data[rows[lane] * row_stride + column * step]


def _read_sparse(
    panel: Pointer[Lanes], source: Source, data: Any, indices: Any, rows: Pointer[int], count: int
) -> None:
    out, lanes = reals(panel), width(panel)
    for column in range(source.columns):
        panel[column] = filled(panel, 0)
    for lane in range(count):
        for entry in range(source.row_starts[rows[lane]], source.row_starts[rows[lane] + 1]):
            out[indices[entry] * lanes + lane] += data[entry]


scrambled = returning(types.int64)(scramble)


@compiled
def shuffle(out: Pointer[int], start: int, count: int, total: int, key: int) -> None:
    """Write `count` places, from `start`, of the random permutation of `total` items that `key` stands for.

    The items lie on a grid whose columns and rows are rotated in turn by random amounts (a Feistel cipher). So
    the permutation is never stored, any thread can work out any part of it, and it can resume anywhere.
    """
    height = int(math.sqrt(total)) + 1
    breadth = -(-total // height)
    keys = scrambled(key, 0), scrambled(key, 1), scrambled(key, 2), scrambled(key, 3)
    y, x = divmod(start, breadth)
    for i in range(count):
        row, column = y, x
        while True:
            row = _rotated(row, height, keys[0], column)
            column = _rotated(column, breadth, keys[1], row)
            row = _rotated(row, height, keys[2], column)
            column = _rotated(column, breadth, keys[3], row)
            if row * breadth + column < total:  # otherwise this cell is empty, and the walk goes on
                break
        out[i] = row * breadth + column
        y, x = (y, x + 1) if x + 1 < breadth else (y + 1, 0)


@returning(types.int64)
def _rotated(b: ir.IRBuilder, position: Value, length: Value, key: Value, line: Value) -> Value:
    """(position + a random amount for this key and line) mod length."""
    x = b.mul(b.add(key, line), INT(0xBF58476D1CE4E5B9))
    x = b.mul(b.xor(x, b.lshr(x, INT(32))), INT(0x94D049BB133111EB))
    moved = b.add(position, b.lshr(b.mul(b.lshr(x, INT(32)), length), INT(32)))
    return b.select(b.icmp_signed("<", moved, length), moved, b.sub(moved, length))
