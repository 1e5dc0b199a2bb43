"""A formula's operations on tensors. A value is a float on the host, or else a tensor for each of several rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from downslope.formula.symbols import ANY_SHAPE, REDUCTIONS, Node, Shape
from downslope.kernels.runtime.vector_ir import SPLITMIX_ROUNDS, SPLITMIX_STEP
from downslope.kernels.updates.code.elements import UNIFORM_PARTS, UNIFORM_SHIFTS
from downslope.torch.private import foreach
from downslope.torch.state import precision_of

Value = Any

# Operations that torch can apply to a list of tensors at once. The second operand may be a number.
_ON_LISTS: dict[str, Any] = {
    "subtract": foreach("sub"),
    "multiply": foreach("mul"),
    "divide": foreach("div"),
    "negative": foreach("neg"),
    "power": foreach("pow"),
    "absolute": foreach("abs"),
    "maximum": foreach("clamp_min"),
    "minimum": foreach("clamp_max"),
} | {op: foreach(op) for op in ("add", "sqrt", "floor", "exp", "log", "tanh", "sin", "cos")}
_COMMUTATIVE = {"add", "multiply", "maximum", "minimum"}


def _eigenvectors(matrix: Tensor) -> Tensor:
    """NaN in gives NaN out, where torch would raise."""
    finite = matrix.isfinite().all()
    return torch.where(finite, torch.linalg.eigh(torch.where(finite, matrix, 0)).eigenvectors, torch.nan)


_ON_TENSORS: dict[str, Any] = {
    "subtract": torch.sub,
    "divide": torch.div,
    "power": torch.pow,
    "arctan2": torch.atan2,
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),  # torch's own sign turns NaN into 0
    "less": lambda x, y: (x < y).to(x.dtype),
    "less_equal": lambda x, y: (x <= y).to(x.dtype),
    "equal": lambda x, y: (x == y).to(x.dtype),
    "where": lambda test, x, y: torch.where(test != 0, x, y),
    "matmul": torch.matmul,
    "rough_matmul": lambda x, y: (x.bfloat16() @ y.bfloat16()).float() if x.dtype == torch.float32 else x @ y,
    "eigh": _eigenvectors,
    "qr": lambda x: torch.linalg.qr(x).Q,
    "argsort": lambda x: x.flatten().argsort(stable=True).reshape(x.shape).to(x.dtype),
    "take": lambda x, order: x.index_select(0 if len(order) > 1 else 1, order.flatten().long()),
}
_REDUCE: dict[str, Any] = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}


def operate(node: Node, operands: list[Value], weights: Sequence[Tensor]) -> Value:
    """Return a node's value, for rows with these weights. It may share memory with an operand."""
    op, args, shape = node
    if shape is None and all(isinstance(operand, float) for operand in operands):
        with np.errstate(all="ignore"):  # the side that np.where does not take may be anything
            return float(getattr(np, op)(*operands))
    if op == "positive":
        return spread(operands[0], shape, weights)
    if op == "eye":
        return [torch.eye(*shape or (), dtype=precision_of(w), device=w.device) for w in weights]
    if op == "normal":
        return [_normal(int(operands[0]), int(operands[1]), shape or (), w) for w in weights]
    if op == "reshape":
        return [x.reshape(shape) for x in operands[0]]
    if op == "transpose":
        return [x.permute(args[-1]) for x in operands[0]]
    if op in REDUCTIONS:
        axes = [axis for axis, length in enumerate(shape or ()) if length == 1]
        return [_REDUCE[op](x, axes, keepdim=True) if shape else _REDUCE[op](x) for x in operands[0]]
    if op in _COMMUTATIVE and isinstance(operands[0], float):
        operands = operands[::-1]
    if op in _ON_LISTS and not isinstance(operands[0], float):
        return list(_ON_LISTS[op](*operands))
    return list(map(_ON_TENSORS[op], *(spread(operand, None, weights) for operand in operands)))


def spread(value: Value, shape: Shape | None, weights: Sequence[Tensor]) -> list[Tensor]:
    """Return a value as a tensor for each row, broadcast to a shape if one is given."""
    if isinstance(value, float):
        real = precision_of(weights[0])
        number = torch.tensor(value, dtype=torch.float64, device="cpu").to(real).item()  # too large means infinite
        value = [w.new_full((), number, dtype=real) for w in weights]
    if shape is None:
        return value
    return [x.expand(w.shape if shape == ANY_SHAPE else shape) for x, w in zip(value, weights, strict=True)]


def _normal(seed: int, counter: int, shape: Shape, like: Tensor) -> Tensor:
    """The numbers that the CPU's kernels draw."""
    positions = torch.arange(torch.Size(shape).numel(), device=like.device).reshape(shape)
    key = int(_scramble(seed, torch.tensor(counter, device="cpu")))
    hashes = _scramble(key, positions)
    parts = ((hashes >> shift) & (UNIFORM_PARTS - 1) for shift in UNIFORM_SHIFTS)
    u, v = ((part.to(precision_of(like)) + 0.5) / UNIFORM_PARTS for part in parts)
    return torch.sqrt(-2 * u.log()) * torch.sin(torch.pi * (v - 0.5))


def _scramble(key: int, number: Tensor) -> Tensor:
    x = key + (number + 1) * _signed(SPLITMIX_STEP)
    for shift, factor in SPLITMIX_ROUNDS:
        x = (x ^ _shifted(x, shift)) * _signed(factor)
    return x


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)


def _shifted(x: Tensor, bits: int) -> Tensor:
    """torch's shift keeps the sign."""
    return (x >> bits) & ((1 << 64 - bits) - 1)
