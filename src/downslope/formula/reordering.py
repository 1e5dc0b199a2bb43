"""Rewrites a formula for weights whose axes lie in memory in another order, as under torch's `channels_last`."""

import functools

import numpy as np

from downslope.formula.symbols import ELEMENTWISE, REDUCTIONS, Node, Shape, Symbol, Tape
from downslope.formula.tracing import Formula


@functools.cache
def reordered(formula: Formula, order: Shape) -> Formula:
    """Return the same update on `x.transpose(order)`, for the weights and all else that has their shape.

    Elementwise work and reductions stay in that order, so data move only for what is reshaped.
    """
    tape, back = Tape(), tuple(np.argsort(order).tolist())
    images: list[Symbol] = []
    for node in formula.nodes:
        operands = [images[operand] for operand in node.operands]
        is_stored_so = node.op == "input" and node.shape == formula.shape
        if is_stored_so or node.op in ELEMENTWISE or node.op in REDUCTIONS:
            images.append(_again(tape, node._replace(shape=_permuted(node.shape, order)), operands))
        else:
            as_written = _again(tape, node, [_turned(operand, back) for operand in operands])
            images.append(_turned(as_written, order))

    def as_stored(node: int) -> int:
        return (images[node] if formula.nodes[node].shape == formula.shape else _turned(images[node], back)).index

    slots = tuple((name, as_stored(node)) for name, node in formula.slots)
    scalars = tuple((name, as_stored(node)) for name, node in formula.scalars)
    return Formula(tuple(tape.nodes), as_stored(formula.weights), slots, scalars, _permuted(formula.shape, order))


def _again(tape: Tape, node: Node, operands: list[Symbol]) -> Symbol:
    """Record a node on other operands."""
    op, args, shape = node
    if op == "transpose":
        return tape.transpose(operands[0], args[-1])
    if op == "reshape" and shape is not None:
        return tape.reshape(operands[0], shape)
    return tape.record(op, tuple(operand.index for operand in operands) or args, shape)


def _turned(x: Symbol, axes: Shape) -> Symbol:
    return x.tape.transpose(x, axes) if x.ndim == len(axes) else x


def _permuted(shape: Shape | None, axes: Shape) -> Shape | None:
    return tuple(shape[axis] for axis in axes) if shape and len(shape) == len(axes) else shape
