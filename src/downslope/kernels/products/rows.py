"""Choosing rows of data, and copying them into a panel from wherever they lie."""

import ctypes
import functools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.products.errands import LEFT, LINES
from downslope.kernels.products.tiles import transpose_rows
from downslope.kernels.runtime.compiling import compiled, machine_code
from downslope.kernels.runtime.lanes import filled, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, address_of, call, reals, returning, struct
from downslope.kernels.runtime.vector_ir import INT, LINE, Value, scramble

FETCHED_LINES = 17  # of a longer row, the processor fetches the rest by itself
_LOW_HALF = (1 << 32) - 1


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
    row_lines: int  # how many to fetch ahead
    last_offset: int  # where a row's last number starts


def source_of(matrix: Any, precision: np.dtype) -> Source:
    """Describe an aligned 2-D array of any strides, or a CSR matrix. Neither is copied or converted."""
    if isinstance(matrix, np.ndarray):
        source = Source.from_buffer_copy(_dense_source(matrix.dtype, matrix.shape[1], matrix.strides, precision))
        source.data = address_of(matrix)
        return source
    item, index = Pointer[matrix.dtype.type], Pointer[matrix.indices.dtype.type]
    source = Source(machine_code(_read_sparse, precision, data=item, indices=index), address_of(matrix.data))
    source.alive = starts = matrix.indptr.astype(np.int64)
    source.columns, source.row_starts = matrix.shape[1], address_of(starts)
    source.column_indices = address_of(matrix.indices)
    return source


@functools.lru_cache(maxsize=64)
def _dense_source(dtype: Any, columns: int, strides: tuple[int, int], precision: np.dtype) -> Source:
    """All but the address."""
    row_stride, column_stride = (stride // dtype.itemsize for stride in strides)
    reader = _read_float_rows if dtype.kind == "f" and column_stride == 1 else _read_dense
    item = Pointer[dtype.type]
    source = Source(machine_code(reader, precision, data=item), 0, columns, row_stride, column_stride)
    if columns == 1 or column_stride == 1:
        source.stride_bytes, source.last_offset = strides[0], (columns - 1) * dtype.itemsize
        source.row_lines = min(1 + math.ceil(source.last_offset / LINE), FETCHED_LINES)
    return source


@compiled
def gather(panel: Pointer[Lanes], source: Source, rows: Pointer[int], count: int) -> None:
    """Put these rows in the first `count` lanes of a panel."""
    if source.columns:
        call(source.reader, panel, source, source.data, source.column_indices, rows, count)


@compiled
def add_errands(errands: Pointer[int], source: Source, rows: Pointer[int], count: int) -> None:
    """List the cache lines of these rows, if each lies in one piece."""
    lines, listed = errands + LINES, errands[LEFT]
    for line in range(source.row_lines):
        offset = source.data + min(line * LINE, source.last_offset)
        for lane in range(count):
            lines[listed + lane] = offset + rows[lane] * source.stride_bytes
        listed += count
    errands[LEFT] = listed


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
    row, column = divmod(start, breadth)
    for i in range(count):
        out[i] = row << 32 | column
        row, column = (row, column + 1) if column + 1 < breadth else (row + 1, 0)
    _stir(out, count, height, breadth, key)
    for i in range(count):
        while _place(out[i], breadth) >= total:  # this cell is empty, so the walk goes on
            _stir(out + i, 1, height, breadth, key)
        out[i] = _place(out[i], breadth)


@compiled
def _place(cell: int, breadth: int) -> int:
    return (cell >> 32) * breadth + (cell & _LOW_HALF)


@compiled
def _stir(cells: Pointer[int], count: int, height: int, breadth: int, key: int) -> None:
    """Each cell holds its row and its column. A round rotates the first and swaps them, for all the cells together."""
    for number in range(4):
        length, round_key = breadth if number % 2 else height, scrambled(key, number)
        for i in range(count):
            position, line = cells[i] >> 32, cells[i] & _LOW_HALF
            cells[i] = line << 32 | _rotated(position, length, round_key, line)


@returning(types.int64)
def _rotated(b: ir.IRBuilder, position: Value, length: Value, key: Value, line: Value) -> Value:
    """(position + a random amount for this key and line) mod length."""
    x = b.mul(b.add(key, line), INT(0xBF58476D1CE4E5B9))
    x = b.mul(b.xor(x, b.lshr(x, INT(32))), INT(0x94D049BB133111EB))
    moved = b.add(position, b.lshr(b.mul(b.lshr(x, INT(32)), length), INT(32)))
    return b.select(b.icmp_signed("<", moved, length), moved, b.sub(moved, length))
