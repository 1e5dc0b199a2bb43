"""Rewrites a formula for arrays that are stored with their axes in reverse, as torch stores a layer's weights."""

import functools
import math
from itertools import accumulate
from operator import mul

from downslope.formula.symbols import PRODUCTS, Node, Shape, Symbol, Tape
from downslope.formula.tracing import Formula


@functools.cache
def mirrored(formula: Formula) -> Formula:
    """Return the same update on the transposes of all its arrays. Seldom need data move, since (A B)ᵀ = Bᵀ Aᵀ."""
    if formula.shape is None:
        return formula
    tape = Tape()
    images: list[Symbol] = []
    for node in formula.nodes:
        images.append(_image(tape, node, [images[operand] for operand in node.operands]))
    slots = tuple((name, images[node].index) for name, node in formula.slots)
    scalars = tuple((name, images[node].index) for name, node in formula.scalars)
    return Formula(tuple(tape.nodes), images[formula.weights].index, slots, scalars, formula.shape[::-1])


def _image(tape: Tape, node: Node, operands: list[Symbol]) -> Symbol:
    op, args, shape = node
    if op == "transpose":
        axes = args[-1]
        return tape.transpose(operands[0], tuple(len(axes) - 1 - axis for axis in reversed(axes)))
    if op == "reshape" and shape is not None:
        return _reshaped(tape, operands[0], shape)
    if op in ("eigh", "qr"):
        return tape.record(op, (operands[0].T.index,), shape).T
    if operands:
        args = tuple(operand.index for operand in (operands[::-1] if op in PRODUCTS else operands))
    return tape.record(op, args, shape and shape[::-1])


def _reshaped(tape: Tape, x: Symbol, shape: Shape) -> Symbol:
    """The transpose of `x.T.reshape(shape)`. Only axes that are joined or split need to be turned round."""
    before = x.shape[::-1]
    cuts = set(accumulate(before, mul)) & set(accumulate(shape, mul))  # between blocks of axes that keep together

    def by_blocks(lengths: Shape) -> list[int]:
        """The axes, with the blocks in reverse order."""
        sizes_before = [math.prod(lengths[:axis]) for axis in range(len(lengths))]
        blocks = [sum(cut <= size for cut in cuts) for size in sizes_before]
        return sorted(range(len(lengths)), key=lambda axis: -blocks[axis])

    order = by_blocks(shape)
    x = tape.transpose(x, tuple(len(before) - 1 - axis for axis in by_blocks(before)))
    x = tape.reshape(x, tuple(shape[axis] for axis in order))
    return tape.transpose(x, tuple(order.index(axis) for axis in reversed(range(len(shape)))))
