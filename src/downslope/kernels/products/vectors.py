"""The products of `matrices` for a single row of data, whose consecutive units lie across the lanes.

Each vector's last lanes, past its length, hold zeros.
"""

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, gathered, put, total, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, reals

_BLOCK = 16  # rows of a matrix that are read side by side


@compiled
def times(out: Pointer[Lanes], matrix: Pointer[Real], rows: int, columns: int, x: Pointer[Lanes]) -> None:
    """out = matrix @ x."""
    lanes = width(x)
    last = (columns - 1) // lanes
    for i in range(rows):
        row = matrix + i * columns
        sums = gathered(x, row + last * lanes, columns - last * lanes) * x[last]
        for part in range(last):
            sums = sums + gathered(x, row + part * lanes, lanes) * x[part]
        reals(out)[i] = total(sums, lanes)


@compiled
def transposed_times(out: Pointer[Lanes], matrix: Pointer[Real], rows: int, columns: int, x: Pointer[Lanes]) -> None:
    """out = matrixᵀ @ x."""
    lanes = width(x)
    for first in range(0, rows, _BLOCK):
        for part in range(parts_of(x, columns)):
            sums, column = out[part] if first else filled(x, 0), part * lanes
            for i in range(first, min(first + _BLOCK, rows)):
                sums = sums + reals(x)[i] * gathered(x, matrix + (i * columns + column), columns - column)
            out[part] = sums


@compiled
def outer_sum(
    out: Pointer[Real], rows: int, columns: int, a: Pointer[Real], b: Pointer[Lanes], stride: int, count: int
) -> None:
    """out[i, j] = Σₙ aₙ[i] bₙ[j] over `count` rows of data, which lie `stride` vectors apart."""
    lanes = width(b)
    for first in range(0, rows, _BLOCK):
        # A row's last part spills into the next row, which is written later.
        for part in range(parts_of(b, columns) - 1, -1, -1):
            factors = b[part]
            for i in range(first, min(first + _BLOCK, rows)):
                sums, place = a[i] * factors, i * columns + part * lanes
                for n in range(1, count):
                    sums = sums + a[n * stride * lanes + i] * b[n * stride + part]
                put(out + place, sums, rows * columns - place)


@compiled
def parts_of(x: Pointer[Lanes], length: int) -> int:
    """How many of its `Lanes` a vector of this length takes."""
    return -(-length // width(x))
