"""Matrix products, built from `tiles`.

A tile multiplies single numbers of a left matrix, which may lie at any strides, by the vectors of a panel.
Weights are always on the left, so they are used where they lie: never copied, padded or transposed. Every sum
runs in order, so a result does not depend on how the work is cut up.
"""

from downslope.kernels.products.tiles import strip, strip_of_columns, strip_over_panels, transpose_square
from downslope.kernels.products.whole import even_block
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, reals

_PANEL_DEPTH = 256  # this much of a panel stays in the first-level cache
_OUTER_DEPTH = 128  # or this much, when the next strip is fetched beside it
_BLOCK_SIZE = 1 << 15  # this many weights stay in the second
_OUTER_ROWS = 264  # as do this many units of the rows in an outer product


@compiled
def times(
    out: Pointer[Lanes], matrix: Pointer[Real], rows: int, columns: int, panel: Pointer[Lanes], count: int
) -> None:
    """out = matrix @ panel, for at least the first `count` lanes."""
    lanes, block = width(panel), even_block(columns, _PANEL_DEPTH)
    for k in range(0, columns, block):
        depth = min(block, columns - k)
        strip(reals(out), lanes, rows, _used(lanes, count), matrix + k, columns, 1, reals(panel + k), depth, k)


@compiled
def transposed_times(
    out: Pointer[Lanes],
    matrix: Pointer[Real],
    rows: int,
    columns: int,
    row_stride: int,
    panel: Pointer[Lanes],
    count: int,
    wanted_next: Pointer[Lanes],
    errands: Pointer[int],
) -> None:
    """out = matrixᵀ @ panel, for at least the first `count` lanes.

    Meanwhile it fetches as much of `wanted_next`, and runs errands before each of its tiles.
    """
    lanes, block = width(panel), even_block(rows, max(64, min(_PANEL_DEPTH, _BLOCK_SIZE // columns)))
    used, wanted = _used(lanes, count), reals(wanted_next)
    for k in range(0, rows, block):
        left, right, depth = matrix + k * row_stride, reals(panel + k), min(block, rows - k)
        strip_of_columns(reals(out), lanes, columns, used, left, 1, row_stride, right, depth, k, wanted, errands)


@compiled
def outer_sum(
    out: Pointer[Real],
    rows: int,
    columns: int,
    a: Pointer[Lanes],
    turned_b: Pointer[Lanes],
    stride: int,
    count: int,
    accumulate: int,
    wanted_next: Pointer[Real],
) -> None:
    """out[i, j] = Σₙ aₙ[i] bₙ[j] over `count` rows of data, whose panels lie `stride` apart. See `turn` for b.

    Meanwhile it fetches as much of `wanted_next`.
    """
    lanes = width(a)
    jump, block = stride * lanes, lanes * even_block(-(-count // lanes), _OUTER_DEPTH // lanes)
    for i in range(0, rows, _OUTER_ROWS):
        height = min(_OUTER_ROWS, rows - i)
        for n in range(0, count, block):
            left, depth, goes_on = reals(a + i) + n * stride, min(block, count - n), accumulate + n
            for j in range(0, columns, lanes):
                corner, wanted = out + (i * columns + j), wanted_next + (i * columns + j)
                used, right = min(lanes, columns - j), reals(turned_b + j) + n * stride
                strip_over_panels(corner, columns, height, used, left, lanes, 1, right, depth, goes_on, jump, wanted)


@compiled
def turn(turned: Pointer[Lanes], panel: Pointer[Lanes], first: int, end: int, count: int) -> None:
    """Transpose a range of units square by square, so that each vector holds consecutive units of one row of data.

    The range must begin where a square does, and both panels need room for whole squares.
    """
    lanes = width(panel)
    half = lanes // 2
    for unit in range(first, end, half):
        square = turned + (unit - unit % lanes)
        for lane in range(0, count, half):
            transpose_square(reals(square + lane) + unit % lanes, lanes, reals(panel + unit) + lane, lanes)


@compiled
def _used(lanes: int, count: int) -> int:
    return lanes if 2 * count > lanes else lanes // 2
