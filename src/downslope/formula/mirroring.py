"""Rewrites a formula for arrays that are stored with their axes in reverse, as torch stores a layer's weights."""

import functools

from downslope.formula.symbols import Node, Symbol, Tape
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
    slots, scalars = (tuple((name, images[n].index) for name, n in kept) for kept in (formula.slots, formula.scalars))
    return Formula(tuple(tape.nodes), images[formula.weights].index, slots, scalars, formula.shape[::-1])


def _image(tape: Tape, node: Node, operands: list[Symbol]) -> Symbol:
    op, args, shape = node
    if op == "transpose":
        axes = args[-1]
        return tape.transpose(operands[0], tuple(len(axes) - 1 - axis for axis in reversed(axes)))
    if op == "reshape" and shape is not None:
        if _regroups(operands[0].shape[::-1], shape):
            return tape.reshape(operands[0].T, shape).T
        return tape.reshape(operands[0], shape[::-1])
    if op in ("eigh", "qr"):
        return tape.record(op, (operands[0].T.index,), shape).T
    if operands:
        args = tuple(operand.index for operand in (operands[::-1] if op == "matmul" else operands))
    return tape.record(op, args, shape and shape[::-1])


def _regroups(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    """Whether a reshape does more than add or drop axes of length 1."""
    return [length for length in before if length != 1] != [length for length in after if length != 1]
