"""Matrix products, all built on one tile whose sums stay in registers.

The tile multiplies single numbers of a left matrix, which may lie at any strides, by the vectors of a panel.
Weights are always on the left, so they are used where they lie: never copied, padded or transposed. Every sum
runs in order, so a result does not depend on how the work is cut up.
"""

from llvmlite import ir
from numba import types

from downslope.kernels import vector_ir
from downslope.kernels.compiling import compiled
from downslope.kernels.host import REGISTER_BYTES, TILE_ROWS
from downslope.kernels.lanes import as_panel, gathered, width
from downslope.kernels.pointers import Lanes, Pointer, Real, reals, returning
from downslope.kernels.vector_ir import INT, Value, constant, indices, load, loop, splat, store

_WHOLE = 1 << 40  # a run of the left matrix with no break in it
_PANEL_DEPTH = 256  # this much of a panel stays in the first-level cache
_BLOCK_SIZE = 1 << 15  # and this many weights in the second


@compiled
def multiply(
    out: Pointer[Lanes],
    matrix: Pointer[Real],
    rows: int,
    depth: int,
    row_stride: int,
    step: int,
    panel: Pointer[Lanes],
    count: int,
) -> None:
    """out[r] = Σₖ matrix[r * row_stride + k * step] panel[k], for at least the first `count` lanes."""
    lanes = width(panel)
    columns = lanes if 2 * count > lanes else lanes // 2
    blocks = -(-depth // max(32, min(_PANEL_DEPTH, _BLOCK_SIZE // step)))
    block = -(-depth // blocks)
    for k in range(0, depth, block):
        part = min(block, depth - k)
        _strip(
            reals(out),
            lanes,
            rows,
            columns,
            matrix + k * step,
            row_stride,
            step,
            _WHOLE,
            0,
            panel + k,
            part,
            k,
        )


@compiled
def outer_sum(
    out: Pointer[Real],
    rows: int,
    columns: int,
    panels: Pointer[Lanes],
    panel_stride: int,
    turned: Pointer[Lanes],
    turned_stride: int,
    count: int,
    accumulate: int,
) -> None:
    """out[i, j] = Σₙ aₙ[i] bₙ[j] over `count` rows of data, with a in `panels`, and b laid out by `turn`."""
    lanes = width(panels)
    for j in range(0, columns, lanes):
        right = turned + j // lanes * turned_stride
        wanted = min(lanes, columns - j)
        _strip(
            out + j,
            columns,
            rows,
            wanted,
            reals(panels),
            lanes,
            1,
            lanes,
            panel_stride * lanes,
            right,
            count,
            accumulate,
        )


@compiled
def turn(turned: Pointer[Lanes], turned_stride: int, panel: Pointer[Lanes], units: int, count: int) -> None:
    """Transpose a panel square by square, so that each vector holds consecutive units of one row of data.

    It reads up to half a square past the last unit.
    """
    lanes = width(panel)
    side = lanes // 2
    for unit in range(0, units, side):
        target = reals(turned + unit // lanes * turned_stride) + unit % lanes
        for lane in range(0, count, side):
            _transpose_square(target + lane * lanes, lanes, reals(panel + unit) + lane, lanes)


def matmul(
    out: Pointer[Real],
    left: Pointer[Real],
    right: Pointer[Real],
    rows: int,
    depth: int,
    columns: int,
    spare: Pointer[Real],
) -> None:
    """out = left @ right, for whole matrices. `spare` has room for a panel of `depth` vectors."""
    panel = as_panel(spare)
    for j in range(0, columns, width(panel)):
        wanted = min(width(panel), columns - j)
        for k in range(depth):
            panel[k] = gathered(panel, right + (k * columns + j), wanted)
        _strip(out + j, columns, rows, wanted, left, depth, 1, _WHOLE, 0, panel, depth, 0)


def transpose(out: Pointer[Real], matrix: Pointer[Real], rows: int, columns: int) -> None:
    """out = matrix.T"""
    side = width(as_panel(out)) // 2
    whole_rows, whole_columns = rows - rows % side, columns - columns % side
    for i in range(0, whole_rows, side):
        for j in range(0, whole_columns, side):
            _transpose_square(out + (j * rows + i), rows, matrix + (i * columns + j), columns)
    for i in range(rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            out[j * rows + i] = matrix[i * columns + j]


@compiled
def _strip(
    out: Pointer[Real],
    out_stride: int,
    rows: int,
    columns: int,
    left: Pointer[Real],
    row_stride: int,
    step: int,
    run: int,
    jump: int,
    right: Pointer[Lanes],
    depth: int,
    accumulate: int,
) -> None:
    """Fill a strip of `out`, up to a panel wide, tile by tile. A row of `left` lies in runs, `jump` apart."""
    done = 0
    while done < rows:
        # A tile of few rows has too few sums in flight, so the last two share what is left.
        rest = rows - done
        height = rest if rest <= TILE_ROWS else min(TILE_ROWS, (rest + 1) // 2)
        tile, numbers = out + done * out_stride, left + done * row_stride
        _tile(
            height,
            columns,
            tile,
            out_stride,
            numbers,
            row_stride,
            step,
            run,
            jump,
            reals(right),
            depth,
            accumulate,
        )
        done += height


@returning(types.void)
def _tile(b: ir.IRBuilder, height: Value, columns: Value, out: Value, *operands: Value) -> None:
    """Jump to the tile of the right height, one or two registers wide."""
    size = REGISTER_BYTES // vector_ir.size_of(out.type.pointee)
    end = b.append_basic_block()
    wide = b.zext(b.icmp_signed(">", columns, INT(size)), INT)
    switch = b.switch(b.add(b.mul(wide, INT(TILE_ROWS)), height), end)
    for registers in (1, 2):
        for rows in range(1, TILE_ROWS + 1):
            b.position_at_end(b.append_basic_block())
            switch.add_case((registers - 1) * TILE_ROWS + rows, b.block)
            _emit_tile(b, rows, registers, size, columns, out, *operands)
            b.branch(end)
    b.position_at_end(end)


def _emit_tile(b: ir.IRBuilder, rows: int, registers: int, size: int, *operands: Value) -> None:
    columns, out, out_stride, left, row_stride, step, run, jump, right, depth, accumulate = operands
    cells = [(row, register) for row in range(rows) for register in range(registers)]
    in_last = b.sub(columns, INT((registers - 1) * size))

    def at(pointer: Value, index: Value, stride: Value, offset: int = 0) -> Value:
        return b.gep(pointer, [b.add(b.mul(index, stride), INT(offset))])

    def add_run(start: Value, numbers: Value, *sums: Value) -> list[Value]:
        def add_term(k: Value, *sums: Value) -> list[Value]:
            vectors = [load(b, at(right, b.add(start, k), INT(2 * size), r * size), size) for r in range(registers)]
            factors = [splat(b, b.load(at(at(numbers, k, step), INT(row), row_stride)), size) for row in range(rows)]
            return [vector_ir.multiply_add(b, factors[i], vectors[j], s) for (i, j), s in zip(cells, sums, strict=True)]

        rest = b.sub(depth, start)
        length = b.select(b.icmp_signed("<", rest, run), rest, run)
        return [b.gep(numbers, [jump]), *loop(b, INT(0), length, INT(1), add_term, sums)]

    places = [at(out, INT(row), out_stride, register * size) for row, register in cells]
    masks = [in_last if register == registers - 1 else None for _, register in cells]
    zeros = [constant(ir.VectorType(out.type.pointee, size), 0)] * len(cells)

    def reload(*_: Value) -> list[Value]:
        return [load(b, place, size, mask) for place, mask in zip(places, masks, strict=True)]

    once_if_accumulating = b.zext(b.icmp_signed("!=", accumulate, INT(0)), INT)
    sums = loop(b, INT(0), once_if_accumulating, INT(1), reload, zeros)
    _, *sums = loop(b, INT(0), depth, run, add_run, [left, *sums])

    with b.if_else(b.icmp_signed("==", in_last, INT(size))) as branches:  # masked stores are slow on AMD
        for branch, wanted in zip(branches, ([None] * len(cells), masks), strict=True):
            with branch:
                for vector, place, mask in zip(sums, places, wanted, strict=True):
                    store(b, vector, place, mask)


@returning(types.void)
def _transpose_square(b: ir.IRBuilder, out: Value, out_stride: Value, square: Value, stride: Value) -> None:
    """Transpose a register's width squared, by swapping the off-diagonal blocks of each size in turn."""
    size = REGISTER_BYTES // vector_ir.size_of(out.type.pointee)
    rows = [load(b, b.gep(square, [b.mul(INT(i), stride)]), size) for i in range(size)]
    block = size
    while block := block // 2:
        upper = indices([size + j - block if j & block else j for j in range(size)])
        lower = indices([size + j if j & block else j + block for j in range(size)])
        rows = [b.shuffle_vector(rows[i & ~block], rows[i | block], lower if i & block else upper) for i in range(size)]
    for i, row in enumerate(rows):
        store(b, row, b.gep(out, [b.mul(INT(i), out_stride)]))
