"""The products of `matrices`, for panels that are half zeros or more, as relu leaves them.

Each lane has its own zeros, so here it is the other matrix that lies along the vectors. It is copied a strip at a time,
and each strip serves many lanes. Sums run in the same order as in `matrices`, and a term of zero changes nothing, so
the results are the same and the choice is one of speed alone.
"""

from typing import NamedTuple

from downslope.kernels.products.errands import run_errands, spread_errands
from downslope.kernels.products.sparse_tiles import DEPTH, REGISTERS, add_marked, mark
from downslope.kernels.products.whole import even_block, transpose
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.host import PANEL_BYTES, REGISTER_BYTES, X86
from downslope.kernels.runtime.lanes import as_panel, filled, gathered, total, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, address, reals, words_at

_COLUMNS = 256  # of the result, whose sums are in hand at once
_ROW = REGISTERS // 2  # vectors from one row of a strip, or of its sums, to the next
_SAMPLE = 64  # vectors that are looked at to judge a panel

# What each register costs, where a multiply-add costs 1.
_LOADING = 1 if X86 else 4 / 3  # large ARM cores do four multiply-adds in the time of three loads
_MOVING_SUMS = 7
_COPYING = max(8, REGISTER_BYTES // 4)
_SUMS_IN_FLIGHT = 8  # a narrower tile takes as long as one of this many


class _Grid(NamedTuple):
    """A matrix whose rows lie in runs as long as a vector. In a plain matrix, each run follows the last."""

    data: Pointer[Real]
    stride: int  # from one row to the next
    jump: int  # from one run to the next


class _Panels(NamedTuple):
    first: Pointer[Lanes]
    apart: int
    jump: int  # from one square of a panel to the next


class _Product(NamedTuple):
    """out = left @ right, where `right` has the zeros."""

    out: _Grid
    left: _Grid
    right: _Panels
    rows: int
    depth: int
    columns: int
    is_left_transposed: bool
    accumulate: int
    wanted_next: int  # if not 0, the address of a plain matrix of `out`'s shape, which the caller is about to write


def spare_vectors(depth: int) -> int:
    """The room that a product needs: for a strip, its sums, and the masks."""
    return (DEPTH + _COLUMNS) * _ROW + -(-depth // DEPTH) * _COLUMNS * 8 // PANEL_BYTES


@compiled
def live_share(panel: Pointer[Lanes], units: int, count: int) -> float:
    """About how much of a panel is not zero, for `count` rows of data."""
    step, zeros, used = -(-units // _SAMPLE), filled(panel, 0), min(count, width(panel))
    for i in range(0, units, step):
        zeros = zeros + (panel[i] == 0)
    return 1 - total(zeros, used) / (-(-units // step) * used)


@compiled
def relative_time(lanes: int, live: float, rows: int, depth: int, columns: int) -> float:
    """About how long a product takes here, if it takes 1 in `matrices`. It is the panels that give its columns."""
    registers = even_block(-(-2 * rows // lanes), REGISTERS)
    terms = live * _LOADING * max(registers + 1, _SUMS_IN_FLIGHT) / registers
    trips = -(-depth // DEPTH) + 1  # of the sums: through each strip, and out
    return terms + _MOVING_SUMS * trips / depth + _COPYING / min(columns, _COLUMNS)


def times(
    out: Pointer[Lanes],
    matrix: Pointer[Real],
    rows: int,
    columns: int,
    panels: Pointer[Lanes],
    stride: int,
    count: int,
    spare: Pointer[Lanes],
    errands: Pointer[int],
) -> None:
    lanes = width(panels)
    result, left = _Grid(reals(out), lanes, stride * lanes), _Grid(matrix, columns, lanes)
    right = _Panels(panels, stride, lanes)
    _multiply(_Product(result, left, right, rows, columns, count, False, 0, 0), spare, errands)


def transposed_times(
    out: Pointer[Lanes],
    matrix: Pointer[Real],
    rows: int,
    columns: int,
    row_stride: int,
    panels: Pointer[Lanes],
    stride: int,
    count: int,
    spare: Pointer[Lanes],
    errands: Pointer[int],
) -> None:
    lanes = width(panels)
    result, left = _Grid(reals(out), lanes, stride * lanes), _Grid(matrix, row_stride, lanes)
    right = _Panels(panels, stride, lanes)
    _multiply(_Product(result, left, right, columns, rows, count, True, 0, 0), spare, errands)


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
    spare: Pointer[Lanes],
    errands: Pointer[int],
) -> None:
    """It is the zeros of b that are passed over."""
    lanes = width(a)
    result, left = _Grid(out, columns, lanes), _Grid(reals(a), lanes, stride * lanes)
    right, wanted = _Panels(turned_b, lanes, stride), address(wanted_next)
    _multiply(_Product(result, left, right, rows, count, columns, False, accumulate, wanted), spare, errands)


@compiled
def _multiply(product: _Product, spare: Pointer[Lanes], errands: Pointer[int]) -> None:
    lanes, rows, columns = width(spare), product.rows, product.columns
    side, panels = lanes // 2, -(-columns // lanes)
    height, breadth = side * even_block(-(-rows // side), REGISTERS), lanes * even_block(panels, _COLUMNS // lanes)
    spread_errands(errands, -(-rows // height) * -(-product.depth // DEPTH) * panels)
    for j in range(0, columns, breadth):
        for i in range(0, rows, height):
            _fill(product, i, min(height, rows - i), j, min(j + breadth, columns), spare, errands)


@compiled
def _fill(
    product: _Product, i: int, rows: int, first: int, end: int, spare: Pointer[Lanes], errands: Pointer[int]
) -> None:
    """Work out some rows of the result, between two columns. The first rows make the masks for the rest."""
    out, left, right, lanes = product.out, product.left, product.right, width(spare)
    strip, all_sums, is_plain = spare, spare + DEPTH * _ROW, out.jump == lanes
    masks, registers = words_at(address(all_sums + _COLUMNS * _ROW)), -(-2 * rows // lanes)
    for k in range(0, product.depth, DEPTH):
        terms = min(DEPTH, product.depth - k)
        if product.is_left_transposed:
            _copy_block(strip, left, k, terms, i, rows)
        else:
            _turn_block(strip, left, i, rows, k, terms)
        for j in range(first, end, lanes):
            panel = right.first + (j // lanes * right.apart + k // lanes * right.jump)
            sums, count, wanted = all_sums + (j - first) * _ROW, min(lanes, end - j), 0
            run_errands(errands)
            if i == 0:
                mark(panel, right.jump, masks, terms)
            if k == 0 and product.accumulate:
                _turn_block(sums, out, i, rows, j, count)
            if k == 0 and product.wanted_next:  # the tiles go through these rows of it from end to end
                wanted = product.wanted_next + (i * product.columns + j * rows) * (PANEL_BYTES // lanes)
            add_marked(panel, right.jump, masks, sums, count, strip, registers, product.accumulate + k, wanted)
            if k + terms == product.depth and not is_plain:
                transpose(_at(out, i, j), out.stride, reals(sums), _ROW * lanes, count, rows)
            masks = masks + lanes
    # A plain matrix is written along its rows, since one column of it may all fall in the same set of the cache.
    band = min(rows, lanes // 2)
    for row in range(0, rows if is_plain else 0, band):
        top = min(row, rows - band)
        transpose(_at(out, i + top, first), out.stride, reals(all_sums) + top, _ROW * lanes, end - first, band)


@compiled
def _copy_block(strip: Pointer[Lanes], grid: _Grid, row: int, rows: int, column: int, columns: int) -> None:
    """From a plain matrix."""
    lanes = width(strip)
    whole, rest = divmod(columns, lanes)
    for i in range(rows):
        source, target = _at(grid, row + i, column), strip + i * _ROW
        for j in range(whole):
            target[j] = gathered(strip, source + j * lanes, lanes)
        if rest:
            target[whole] = gathered(strip, source + whole * lanes, rest)


@compiled
def _turn_block(strip: Pointer[Lanes], grid: _Grid, row: int, rows: int, column: int, columns: int) -> None:
    """Copy a block's transpose. It must begin where a run does."""
    lanes = width(strip)
    length = columns if grid.jump == lanes else lanes
    for j in range(0, columns, length):
        piece = _at(grid, row, column + j)
        transpose(reals(strip + j * _ROW), _ROW * lanes, piece, grid.stride, rows, min(length, columns - j))


@compiled
def _at(grid: _Grid, row: int, column: int) -> Pointer[Real]:
    run, lane = divmod(column, width(as_panel(grid.data)))
    return grid.data + (row * grid.stride + run * grid.jump + lane)
