"""Copies the rows that a sparse gradient names out of large tables and back, and adds up a row's gradients."""

import ctypes
from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.compiling import entry_point
from downslope.kernels.runtime.pointers import Pointer, Real, address, address_of, copy_bytes, returning, struct
from downslope.kernels.runtime.vector_ir import LINE, Value

_AHEAD = 8  # rows that are asked of memory before they are needed
_SPREAD = 0x1E3779B97F4A7C15  # multiplying by this scatters numbers that are close together


@struct
class _Table(ctypes.Structure):
    address: int
    copy: int
    row_bytes: int


@struct
class _Rows(ctypes.Structure):
    height: int  # of the tables
    given: int  # row numbers, with repeats
    count: int  # without
    distinct: Pointer[int]  # in the order in which they first come
    places: Pointer[int]  # of each given row among those
    buckets: Pointer[int]  # a hash table of places


class RowMover:
    """For contiguous tables of one height."""

    def __init__(self, height: int, precision: str) -> None:
        self._rows, self._room = _Rows(height=height), -1
        self._address = address_of(self._rows)
        self._number, self._move, self._add = entry_point(_number), entry_point(_move), entry_point(_add, precision)

    @staticmethod
    def tables(rows: Sequence[tuple[int, int, int]]) -> ctypes.Array:
        """Each has the addresses of a table and of room for its rows, and the bytes in a row."""
        return (_Table * len(rows))(*(_Table(*row) for row in rows))

    def choose(self, numbers: int, given: int) -> int:
        """Take the row numbers at an address, and return how many are distinct."""
        if given > self._room:
            self._room = 2 * given
            self._memory = np.empty((6, self._room + 1), np.int64)  # the buckets take the last four
            self._rows.distinct, self._rows.places, self._rows.buckets = map(address_of, self._memory[:3])
        count = self._number(self._address, numbers, given, (2 * given).bit_length())
        if count < 0:
            raise IndexError(f"A sparse gradient names a row that is not among its parameter's {self._rows.height}.")
        return count

    def gather(self, tables: ctypes.Array, values: int, gradient: int, row_bytes: int) -> None:
        """Copy the rows out, and their gradients from `values`. Rows may repeat only if those are of `precision`."""
        self._move(self._address, ctypes.addressof(tables), len(tables), 0)
        self._add(self._address, values, gradient, row_bytes)

    def scatter(self, tables: ctypes.Array) -> None:
        self._move(self._address, ctypes.addressof(tables), len(tables), 1)


def _number(rows: _Rows, numbers: Pointer[int], given: int, bits: int) -> int:
    last, count = (1 << bits) - 1, 0
    for bucket in range(last + 1):
        rows.buckets[bucket] = -1
    for index in range(given):
        row = numbers[index]
        if not 0 <= row < rows.height:
            return -1
        bucket = row * _SPREAD >> (63 - bits) & last
        while rows.buckets[bucket] >= 0 and rows.distinct[rows.buckets[bucket]] != row:
            bucket = (bucket + 1) & last
        if rows.buckets[bucket] < 0:
            rows.buckets[bucket], rows.distinct[count] = count, row
            count += 1
        rows.places[index] = rows.buckets[bucket]
    rows.given, rows.count = given, count
    return count


def _move(rows: _Rows, tables: Pointer[_Table], count: int, back: int) -> int:
    for index in range(count):
        table = tables[index]
        size = table.row_bytes
        for place in range(rows.count):
            coming = table.address + rows.distinct[min(place + _AHEAD, rows.count - 1)] * size
            for offset in range(0, min(size, 8 * LINE), LINE):
                _prefetch(coming + offset)
            row, copy = table.address + rows.distinct[place] * size, table.copy + place * size
            copy_bytes(row if back else copy, copy if back else row, size)
    return 0


def _add(rows: _Rows, values: Pointer[Real], gradient: Pointer[Real], row_bytes: int) -> int:
    width, filled = row_bytes // (address(values + 1) - address(values)), 0
    for index in range(rows.given):
        place = rows.places[index]
        if place == filled:
            copy_bytes(address(gradient) + place * row_bytes, address(values) + index * row_bytes, row_bytes)
            filled += 1
        else:
            for column in range(width):
                gradient[place * width + column] += values[index * width + column]
    return 0


@returning(types.void)
def _prefetch(b: ir.IRBuilder, where: Value) -> None:
    vector_ir.prefetch(b, b.inttoptr(where, ir.IntType(8).as_pointer()))
