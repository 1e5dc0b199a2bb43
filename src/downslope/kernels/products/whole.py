"""The product of two whole matrices, either of which may be transposed.

Every sum runs in order, so a result does not depend on how threads cut it up. That, and their speed on
small matrices, is why these are not left to BLAS.
"""

import ctypes
import math

from downslope.kernels.products.tiles import strip, transpose_square
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.host import PANEL_BYTES
from downslope.kernels.runtime.lanes import as_panel, gathered, width
from downslope.kernels.runtime.pointers import Place, Pointer, Real, call, like_at, struct

_DEPTH = 256  # this much of a panel stays in the first-level cache
_ROWS = 264  # and this many rows of that depth in the second
_STRIDE = _DEPTH + 16  # of those rows when they are copied, which must not fall into the same cache sets
_IN_PLACE = 128 * 128  # a transposed left matrix larger than this is turned round before use

SPARE_BYTES = _DEPTH * PANEL_BYTES + _ROWS * _STRIDE * 8


@struct
class Matrix(ctypes.Structure):
    """Its rows or its columns are contiguous."""

    place: Place
    rows: int
    columns: int
    row_stride: int
    column_stride: int


@struct
class Product(ctypes.Structure):
    out: Matrix
    left: Matrix
    right: Matrix
    symmetric: int  # if so, what lies below the diagonal blocks is copied from above them
    # The code of `rough`, or 0.
    pack_rows: int
    rough_strip: int


@compiled
def data_of(place: Place, bases: Pointer[int], like: Pointer[Real]) -> Pointer[Real]:
    return like_at(like, bases[place.base] + place.offset)


def multiply(job: Product, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """Fill a range of the result's rows. Loops are shared by rows too, so a thread mostly reads what it wrote."""
    out, left = data_of(job.out.place, bases, spare), data_of(job.left.place, bases, spare)
    depth, columns, lanes = job.left.columns, job.out.columns, width(as_panel(spare))
    if job.symmetric:
        start, stop = _by_area(start, columns, lanes), _by_area(stop, columns, lanes)
    turned, first_column = spare + _DEPTH * lanes, start if job.symmetric else 0
    turns_left = job.left.column_stride > 1 and job.out.rows * depth > _IN_PLACE and columns > lanes
    turns_left |= job.left.column_stride > 1 and job.pack_rows != 0
    block_depth, block_rows = even_block(depth, _DEPTH), even_block(stop - start, _ROWS)
    for i in range(start, stop, block_rows):
        height = min(block_rows, stop - i)
        for k in range(0, depth, block_depth):
            terms, row_stride, step = min(block_depth, depth - k), job.left.row_stride, job.left.column_stride
            block = left + (i * row_stride + k * step)
            if turns_left:
                transpose(turned, _STRIDE, block, step, terms, height)
                block, row_stride, step = turned, _STRIDE, 1
            if job.pack_rows:
                call(job.pack_rows, turned, _STRIDE, block, row_stride, height, terms)
                block, row_stride = turned, _STRIDE
            for j in range(first_column, columns, lanes):
                used = min(lanes, columns - j)
                wanted = min(height, j + used - i) if job.symmetric else height
                if wanted <= 0:
                    continue
                fill_panel(spare, job.right, data_of(job.right.place, bases, spare), k, terms, j, used)
                corner = out + (i * columns + j)
                if job.rough_strip:
                    call(job.rough_strip, corner, columns, wanted, used, block, row_stride, step, spare, terms, k)
                else:
                    strip(corner, columns, wanted, used, block, row_stride, step, spare, terms, k)
    for j in range(start + lanes, columns if job.symmetric else 0, lanes):
        above, below = out + (start * columns + j), out + (j * columns + start)
        transpose(below, columns, above, columns, min(j, stop) - start, min(lanes, columns - j))


@compiled
def fill_panel(
    out: Pointer[Real], matrix: Matrix, data: Pointer[Real], row: int, rows: int, column: int, columns: int
) -> None:
    """Copy a block of a matrix, at most a vector wide, into a panel. The other lanes may hold anything."""
    panel, corner = as_panel(out), data + (row * matrix.row_stride + column * matrix.column_stride)
    if matrix.column_stride > 1:
        transpose(out, width(panel), corner, matrix.column_stride, columns, rows)
        return
    stride, lanes = matrix.row_stride, width(panel)
    for i in range(rows):
        if columns == lanes:  # which needs no mask
            panel[i] = gathered(panel, corner + i * stride, lanes)
        else:
            panel[i] = gathered(panel, corner + i * stride, columns)


@compiled
def transpose(out: Pointer[Real], out_stride: int, matrix: Pointer[Real], stride: int, rows: int, columns: int) -> None:
    side = width(as_panel(out)) // 2
    if rows < side or columns < side:
        for i in range(rows):
            for j in range(columns):
                out[j * out_stride + i] = matrix[i * stride + j]
        return
    for top in range(0, rows, 2 * side):  # two squares fill each cache line of `out` while it is at hand
        for edge in range(0, columns, side):
            for row in range(top, min(top + 2 * side, rows), side):
                i, j = min(row, rows - side), min(edge, columns - side)  # the last squares overlap those before
                transpose_square(out + (j * out_stride + i), out_stride, matrix + (i * stride + j), stride)


@compiled
def even_block(length: int, most: int) -> int:
    """The size of the fewest equal blocks, each of at most `most`, that cover a length."""
    return max(length, 1) if length <= most else -(-length // -(-length // most))


@compiled
def _by_area(row: int, side: int, lanes: int) -> int:
    """Move a cut so that the triangle above the diagonal is parted as the rows were."""
    return side if row == side else int(side - math.sqrt((side - row) * side)) // lanes * lanes
