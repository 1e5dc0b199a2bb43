"""The innermost code of `sparse`: finding a panel's zeros, and a tile that passes them over.

A tile is one lane of the panel by a whole strip of the other matrix. It loads a register for each multiply-add, so
that strip must lie in the first-level cache.
"""

from functools import partial
from typing import NamedTuple

from llvmlite import ir
from numba import types

from downslope.kernels.runtime import vector_ir
from downslope.kernels.runtime.host import REGISTER_BYTES
from downslope.kernels.runtime.pointers import returning
from downslope.kernels.runtime.vector_ir import INT, LINE, Value, constant, least, load, loop, prefetch, splat, store

DEPTH = 64  # of a strip: a mask has a bit for each row
REGISTERS = 14 if REGISTER_BYTES < 64 else 8  # across the widest strip, which is how far apart its rows lie


class _Block(NamedTuple):
    """Up to `DEPTH` vectors of a panel, and for each lane a mask with a bit for each vector that is not zero there."""

    panel: Value
    jump: Value  # from one square of the panel to the next
    masks: Value

    def vector(self, b: ir.IRBuilder, k: Value) -> Value:
        lanes = INT(self.panel.type.pointee.count)
        return b.gep(b.gep(self.panel, [k]), [b.mul(b.udiv(k, lanes), b.sub(self.jump, lanes))])


class _Operands(NamedTuple):
    """sums[lane] = Σₖ block[k][lane] strip[k], where the rows of `sums` lie as those of the strip do."""

    sums: Value
    lanes: Value
    strip: Value
    registers: Value  # that a row of the strip fills
    accumulate: Value  # whether to go on from what `sums` holds
    wanted_next: Value  # if not 0, an address from which to take as much memory as the sums fill, for writing


@returning(types.void)
def mark(b: ir.IRBuilder, panel: Value, jump: Value, masks: Value, depth: Value) -> None:
    """Write the masks of a `_Block` of so many vectors. NaN is not zero."""
    block, kind = _Block(panel, jump, masks), panel.type.pointee
    size = 8 * vector_ir.size_of(kind.element)  # integers as wide as the floats take a comparison as it comes
    bits, words = (ir.VectorType(integer, kind.count) for integer in (ir.IntType(size), INT))

    def shift_in(_: Value, marks: Value, k: Value) -> list[Value]:
        is_live = b.fcmp_unordered("!=", b.load(block.vector(b, k)), constant(kind, 0))
        return [b.sub(b.add(marks, marks), b.sext(is_live, bits)), b.sub(k, INT(1))]

    joined = constant(words, 0)
    for first in range(0, DEPTH, size):
        last = b.sub(least(b, depth, INT(first + size)), INT(1))
        marks, _ = loop(b, INT(first - 1), last, INT(1), shift_in, [constant(bits, 0), last], may_unroll=False)
        joined = b.or_(joined, b.shl(b.zext(marks, words), constant(words, first)))
    store(b, joined, masks)


@returning(types.void)
def add_marked(b: ir.IRBuilder, panel: Value, jump: Value, masks: Value, *values: Value) -> None:
    """Takes a `_Block`, and then the `_Operands`."""
    block, operands, end = _Block(panel, jump, masks), _Operands(*values), b.append_basic_block()
    switch = b.switch(operands.registers, end)
    for registers in range(1, REGISTERS + 1):
        b.position_at_end(b.append_basic_block())
        switch.add_case(registers, b.block)
        loop(b, INT(0), operands.lanes, INT(1), partial(_tile, b, block, operands, registers), may_unroll=False)
        b.branch(end)
    b.position_at_end(end)


def _tile(b: ir.IRBuilder, block: _Block, o: _Operands, registers: int, lane: Value) -> None:
    size = block.panel.type.pointee.count // 2
    numbers = block.panel.type.pointee.element.as_pointer()

    def row(matrix: Value, index: Value) -> list[Value]:
        start = b.bitcast(b.gep(matrix, [b.mul(index, INT(REGISTERS // 2))]), numbers)
        return [b.gep(start, [INT(register * size)]) for register in range(registers)]

    def add_term(_: Value, mask: Value, *sums: Value) -> list[Value]:
        k = b.cttz(mask, ir.IntType(1)(1))
        factor = splat(b, b.load(b.gep(b.bitcast(block.vector(b, k), numbers), [lane])), size)
        vectors = [load(b, place, size) for place in row(o.strip, k)]
        added = [vector_ir.multiply_add(b, factor, vector, s) for vector, s in zip(vectors, sums, strict=True)]
        return [b.and_(mask, b.sub(mask, INT(1))), *added]

    with b.if_then(b.icmp_signed("!=", o.wanted_next, INT(0))):
        wanted = b.inttoptr(b.add(o.wanted_next, b.mul(lane, INT(registers * REGISTER_BYTES))), numbers)
        for offset in range(0, registers * REGISTER_BYTES, LINE):
            prefetch(b, wanted, offset, write=True)

    places, mask = row(o.sums, lane), b.load(b.gep(block.masks, [lane]))
    zeros = [constant(ir.VectorType(numbers.pointee, size), 0)] * registers
    once_if_accumulating = b.zext(b.icmp_signed("!=", o.accumulate, INT(0)), INT)
    sums = loop(b, INT(0), once_if_accumulating, INT(1), lambda *_: [load(b, place, size) for place in places], zeros)
    _, *sums = loop(b, INT(0), b.ctpop(mask), INT(1), add_term, [mask, *sums], may_unroll=False)
    for vector, place in zip(sums, places, strict=True):
        store(b, vector, place)
