"""Finding the order of a vector, and putting a matrix's rows or columns in it. Positions are held as floats."""

import ctypes

from downslope.kernels.products.whole import Matrix, data_of
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, Real, struct


@struct
class Sorting(ctypes.Structure):
    out: Matrix
    matrix: Matrix
    order: Matrix  # for `take`: a column to choose rows by, or a row to choose columns by


def argsort(job: Sorting, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """Shell's sort, with Knuth's gaps."""
    order, values = data_of(job.out.place, bases, spare), data_of(job.matrix.place, bases, spare)
    count, gap = job.out.rows * job.out.columns, 1
    for i in range(count):
        order[i] = i
    while 3 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            moving, j = order[i], i
            while j >= gap and _precedes(values, int(moving), int(order[j - gap])):
                order[j] = order[j - gap]
                j -= gap
            order[j] = moving
        gap //= 3


@compiled
def _precedes(values: Pointer[Real], i: int, j: int) -> bool:
    return values[i] < values[j] or (values[i] == values[j] and i < j)


def take(job: Sorting, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """Fill a range of the result's rows."""
    out, matrix = data_of(job.out.place, bases, spare), data_of(job.matrix.place, bases, spare)
    order, columns, step = data_of(job.order.place, bases, spare), job.out.columns, job.matrix.column_stride
    by_rows = job.order.rows > 1
    for i in range(start, stop):
        row = matrix + (int(order[i]) if by_rows else i) * job.matrix.row_stride
        for j in range(columns):
            out[i * columns + j] = row[(j if by_rows else int(order[j])) * step]
