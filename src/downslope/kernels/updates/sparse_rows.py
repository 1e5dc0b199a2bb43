"""An update of the rows that a sparse gradient names: copied out of their tables, stepped, and copied back.

They go a few at a time, so that each is still in the cache when it is put back.
"""

import ctypes
from collections.abc import Sequence

import numpy as np

from downslope.kernels.runtime.compiling import compiled, entry_point, machine_code
from downslope.kernels.runtime.pointers import (
    Pointer,
    Real,
    address,
    address_of,
    call,
    copy_bytes,
    fetch_line,
    like_at,
    struct,
)
from downslope.kernels.runtime.vector_ir import LINE
from downslope.kernels.updates.job import GRADIENT, Update
from downslope.kernels.updates.rounds import update
from downslope.kernels.updates.updater import Updater

_AHEAD = 8  # rows that are asked of memory before they are needed
_SPREAD = 0x1E3779B97F4A7C15  # multiplying by this scatters numbers that are close together


@struct
class RowCopy(ctypes.Structure):
    """Some contiguous rows, and room for copies of those that are updated."""

    address: int
    copy: int
    row_bytes: int


@struct
class _Rows(ctypes.Structure):
    update: int  # the address of the function that makes it
    job: Pointer[Update]
    tables: Pointer[RowCopy]  # the weights, and then the slots
    table_count: int
    clock: RowCopy  # these two have one row each
    constants: RowCopy
    height: int
    room: int  # for so many rows at a time
    numbers: Pointer[int]  # of the rows that have been given, with repeats
    firsts: Pointer[int]  # for each distinct row, its first position among those
    repeats: Pointer[int]  # for each position, the next that has the same row, or -1
    buckets: Pointer[int]  # a hash table of places among the distinct rows


class RowUpdater:
    """Runs an updater of one part, which is the copies of `room` rows, in place of a part of another.

    The address of the copies' gradient must be in place. Rows may repeat only if it is in `precision`.
    """

    def __init__(self, updater: Updater, room: int, height: int, tables: Sequence[RowCopy], precision: str) -> None:
        self.updater, self._tables, self._most = updater, (RowCopy * len(tables))(*tables), -1
        self.job = _Rows(
            update=machine_code(update),
            job=address_of(updater.job),
            tables=address_of(self._tables),
            table_count=len(tables),
            height=height,
            room=room,
        )
        self._update_rows, self._address = entry_point(_update_rows, precision), address_of(self.job)

    def stand_in_for(self, clock: np.ndarray, constants: np.ndarray) -> None:
        """Take this clock and these constants at each update, and move the clock on."""
        pairs = (clock, self.updater.clocks), (constants, self.updater.constants)
        self.job.clock, self.job.constants = (RowCopy(address_of(a), address_of(b), b.nbytes) for a, b in pairs)

    def run(self, numbers: int, values: int, count: int) -> None:
        """Take the addresses of so many row numbers, and of their gradients."""
        if count > self._most:
            self._most = 2 * count
            self._memory = np.empty((6, self._most + 1), np.int64)  # the buckets take the last four
            self.job.firsts, self.job.repeats, self.job.buckets = map(address_of, self._memory[:3])
        if self._update_rows(self._address, numbers, values, count, (2 * count).bit_length()):
            raise IndexError(f"A sparse gradient names a row that is not among its parameter's {self.job.height}.")


def _update_rows(rows: _Rows, numbers: Pointer[int], values: Pointer[Real], given: int, bits: int) -> int:
    job, rows.numbers = rows.job[0], numbers
    count = _find_distinct(rows, given, bits)
    if count < 0:
        return 1
    copy_bytes(rows.constants.copy, rows.constants.address, rows.constants.row_bytes)
    for start in range(0, max(count, 1), rows.room):
        stop = min(start + rows.room, count)
        _add_gradients(rows, values, like_at(values, job.entries[0].arrays[GRADIENT]), start, stop)
        _move(rows, start, stop, count, False)
        copy_bytes(rows.clock.copy, rows.clock.address, rows.clock.row_bytes)
        call(rows.update, job)  # spare rows are updated too, and never copied back
        _move(rows, start, stop, count, True)
    copy_bytes(rows.clock.address, rows.clock.copy, rows.clock.row_bytes)
    return 0


@compiled
def _find_distinct(rows: _Rows, given: int, bits: int) -> int:
    """Return how many there are, or -1 if one is out of range."""
    last, count = (1 << bits) - 1, 0
    for bucket in range(last + 1):
        rows.buckets[bucket] = -1
    for position in range(given - 1, -1, -1):
        row = rows.numbers[position]
        if not 0 <= row < rows.height:
            return -1
        bucket = row * _SPREAD >> (63 - bits) & last
        while rows.buckets[bucket] >= 0 and rows.numbers[rows.firsts[rows.buckets[bucket]]] != row:
            bucket = (bucket + 1) & last
        if rows.buckets[bucket] < 0:
            rows.buckets[bucket], rows.firsts[count] = count, -1
            count += 1
        place = rows.buckets[bucket]
        rows.repeats[position], rows.firsts[place] = rows.firsts[place], position
    return count


@compiled
def _add_gradients(rows: _Rows, values: Pointer[Real], sums: Pointer[Real], start: int, stop: int) -> None:
    size = rows.tables[0].row_bytes
    width = size // (address(values + 1) - address(values))
    for place in range(start, stop):
        position = rows.firsts[place]
        copy_bytes(address(sums) + (place - start) * size, address(values) + position * size, size)
        while rows.repeats[position] >= 0:
            position = rows.repeats[position]
            for column in range(width):
                sums[(place - start) * width + column] += values[position * width + column]


@compiled
def _move(rows: _Rows, start: int, stop: int, count: int, back: bool) -> None:
    for index in range(rows.table_count):
        table = rows.tables[index]
        size = table.row_bytes
        for place in range(start, stop):
            row, copy = table.address + rows.numbers[rows.firsts[place]] * size, table.copy + (place - start) * size
            if back:
                copy_bytes(row, copy, size)
                continue
            coming = table.address + rows.numbers[rows.firsts[min(place + _AHEAD, count - 1)]] * size
            for offset in range(0, min(size, 8 * LINE), LINE):
                fetch_line(coming + offset)
            copy_bytes(copy, row, size)
