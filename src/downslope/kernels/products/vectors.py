"""The products of `matrices` for a single row of data, whose consecutive units lie across the lanes.

Each vector's last lanes, past its length, hold zeros.
"""

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import gathered, put, total, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, reals

_BLOCK = 16  # rows of a matrix that are written side by side


@compiled
def times(
    out: Pointer[Lanes], matrix: Pointer[Real], rows: Pointer[int], count: int, columns: int, x: Pointer[Lanes]
) -> None:
    """out = matrix @ x, for the listed rows."""
    lanes = width(x)
    last = (columns - 1) // lanes
    for n in range(count):
        row = matrix + rows[n] * columns
        sums = gathered(x, row + last * lanes, columns - last * lanes) * x[last]
        for part in range(last):
            sums = sums + gathered(x, row + part * lanes, lanes) * x[part]
        reals(out)[rows[n]] = total(sums, lanes)


@compiled
def add_transposed_times(
    out: Pointer[Lanes], matrix: Pointer[Real], rows: Pointer[int], count: int, columns: int, x: Pointer[Lanes]
) -> None:
    """out += matrixᵀ @ x, over the listed rows in order. Four sums at a time keep the adders busy."""
    lanes, in_fours = width(x), columns // (4 * width(x)) * 4
    for part in range(0, in_fours, 4):
        a, b, c, d = out[part], out[part + 1], out[part + 2], out[part + 3]
        for n in range(count):
            factor, row = reals(x)[rows[n]], matrix + (rows[n] * columns + part * lanes)
            a = a + factor * gathered(x, row, lanes)
            b = b + factor * gathered(x, row + lanes, lanes)
            c = c + factor * gathered(x, row + 2 * lanes, lanes)
            d = d + factor * gathered(x, row + 3 * lanes, lanes)
        out[part], out[part + 1], out[part + 2], out[part + 3] = a, b, c, d
    for part in range(in_fours, parts_of(x, columns)):
        a, column = out[part], part * lanes
        for n in range(count):
            a = a + reals(x)[rows[n]] * gathered(x, matrix + (rows[n] * columns + column), columns - column)
        out[part] = a


@compiled
def list_nonzero(places: Pointer[int], x: Pointer[Lanes], first: int, end: int) -> int:
    """Write where part of a vector is not zero, and return the count. No branch could be predicted, so it has none."""
    count = 0
    for i in range(first, end):
        places[count] = i
        count += reals(x)[i] != 0
    return count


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
