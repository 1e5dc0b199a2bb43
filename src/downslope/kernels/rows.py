"""Choosing rows of data, and copying them into a panel from wherever they lie."""

import ctypes
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.compiling import compiled, machine_code
from downslope.kernels.lanes import filled, width
from downslope.kernels.pointers import Lanes, Pointer, address_of, call, reals, returning, struct
from downslope.kernels.vector_ir import INT, Value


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


def source_of(matrix: Any, precision: np.dtype) -> Source:
    """Describe an aligned 2-D array of any strides, or a CSR matrix. Neither is copied or converted."""
    item = Pointer[matrix.dtype.type]  # type: ignore[name-defined]
    if isinstance(matrix, np.ndarray):
        reader = machine_code(_read_dense, precision, data=item)
        strides = (stride // matrix.itemsize for stride in matrix.strides)
        return Source(reader, address_of(matrix), matrix.shape[1], *strides)
    index = Pointer[matrix.indices.dtype.type]  # type: ignore[name-defined]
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


def _read_dense(panel: Pointer[Lanes], source: Source, data: Any, _: int, rows: Pointer[int], count: int) -> None:
    out, lanes, row_stride, step = reals(panel), width(panel), source.row_stride, source.column_stride
    for first in range(0, source.columns, 64):  # a block of the panel stays in the cache while it fills
        last = min(first + 64, source.columns)
        for lane in range(count):
            row = data + rows[lane] * row_stride
            for column in range(first, last):
                out[column * lanes + lane] = row[column * step]


def _read_sparse(
    panel: Pointer[Lanes], source: Source, data: Any, indices: Any, rows: Pointer[int], count: int
) -> None:
    out, lanes = reals(panel), width(panel)
    for column in range(source.columns):
        panel[column] = filled(panel, 0)
    for lane in range(count):
        for entry in range(source.row_starts[rows[lane]], source.row_starts[rows[lane] + 1]):
            out[indices[entry] * lanes + lane] += data[entry]


@returning(types.int64)
def scrambled(b: ir.IRBuilder, key: Value, number: Value) -> Value:
    """A hash of two integers, after SplitMix64."""
    x = b.add(key, b.mul(b.add(number, INT(1)), INT(0x9E3779B97F4A7C15)))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = b.mul(b.xor(x, b.lshr(x, INT(shift))), INT(factor))
    return b.xor(x, b.lshr(x, INT(31)))


@compiled
def shuffle(out: Pointer[int], start: int, count: int, total: int, key: int) -> None:
    """Write `count` places, from `start`, of the random permutation of `total` items that `key` stands for.

    The items lie on a grid whose columns and rows are rotated in turn by random amounts (a Feistel cipher). So
    the permutation is never stored, any thread can work out any part of it, and it can resume anywhere.
    """
    height = int(math.sqrt(total)) + 1
    breadth = -(-total // height)
    for i in range(count):
        item = start + i
        while True:
            y, x = np.uint64(item) // np.uint64(breadth), np.uint64(item) % np.uint64(breadth)
            row, column = np.int64(y), np.int64(x)
            for turn in range(2):
                row = _rotated(row, height, scrambled(key, 4 * column + 2 * turn))
                column = _rotated(column, breadth, scrambled(key, 4 * row + 2 * turn + 1))
            item = row * breadth + column
            if item < total:  # otherwise this cell is empty, and the walk goes on
                break
        out[i] = item


@compiled
def _rotated(position: Any, length: int, random: int) -> Any:
    moved = position + ((random & 0x7FFFFFFF) * length >> 31)
    return moved - length if moved >= length else moved
