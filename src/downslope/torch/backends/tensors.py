"""Runs a formula with torch's own operations, which serves any device and any kind of tensor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from downslope.kernels.updates.updater import Part
from downslope.torch.backends.program import Program, program_of
from downslope.torch.private import foreach, without_autocast
from downslope.torch.state import States, precision_of

Row = Sequence[Tensor]  # one parameter's (w, g, *slots)

_CHUNK = 2**24  # values updated together, which bounds the memory that temporaries take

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
_ON_TENSORS: dict[str, Any] = {
    "subtract": torch.sub,
    "divide": torch.div,
    "power": torch.pow,
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),  # torch's own sign turns NaN into 0
    "less": lambda x, y: (x < y).to(x.dtype),
    "less_equal": lambda x, y: (x <= y).to(x.dtype),
    "equal": lambda x, y: (x == y).to(x.dtype),
    "where": lambda test, x, y: torch.where(test != 0, x, y),
    "matmul": torch.matmul,
    "transpose": lambda x: x.T.clone(),
    "sum": torch.sum,
}


class Member(NamedTuple):
    """A parameter to update."""

    parameter: Tensor
    states: States  # the optimizer's, for all parameters
    part: Part

    @property
    def slots(self) -> list[Tensor]:
        return [self.states[self.parameter][name] for name, _ in self.part.formula.slots]


class Batch:
    """Members that are updated together. `clocks` and `constants` have a row for each, as an `Updater`'s do."""

    def __init__(self, members: list[Member]) -> None:
        parts = [member.part for member in members]
        self.members = members
        self.clocks = np.zeros((len(parts), 1 + max(len(part.formula.scalars) for part in parts)))
        self.constants = np.zeros((len(parts), max(len(part.constants) for part in parts)))
        for row, part in zip(self.constants, parts, strict=True):
            row[: len(part.constants)] = part.constants

    def run(
        self,
        gradients: list[Tensor | None],
        addresses: list[int],
        rates: list[float],
        scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        """Update the members that have a gradient, which comes with its address.

        `scale` multiplies every gradient, and unless `skip` is zero no tensor changes. Both are single numbers on
        the batch's device, for which the host does not wait: so after a skip, the caller sets the clocks back.
        """
        raise NotImplementedError


class TensorBatch(Batch):
    """Tensors of any kind on one device."""

    def __init__(self, members: list[Member]) -> None:
        super().__init__(members)
        self._programs = [program_of(member.part.formula) for member in members]

    def run(
        self,
        gradients: list[Tensor | None],
        addresses: list[int],
        rates: list[float],
        scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        device = self.members[0].parameter.device
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("step() cannot be captured in a CUDA graph. Call it outside the graph.")
        alike: dict[Any, dict[int, Row]] = defaultdict(dict)
        for index, (gradient, member) in enumerate(zip(gradients, self.members, strict=True)):
            if gradient is not None:
                kind = id(self._programs[index]), member.part.storage, member.part.group, self.clocks[index].tobytes()
                alike[*kind, self.constants[index].tobytes()][index] = (member.parameter, gradient, *member.slots)
        for rows in alike.values():
            first = next(iter(rows))
            program, lr = self._programs[first], rates[self.members[first].part.group]
            numbers, clock = program.advance(self.constants[first], self.clocks[first], lr)
            self.apply(program, numbers, list(rows.values()), scale, skip)
            self.clocks[list(rows), : len(clock)] = clock

    def apply(
        self, program: Program, numbers: list[float], rows: list[Row], scale: Tensor | None, skip: Tensor | None
    ) -> None:
        interpret(program, numbers, rows, scale, skip)


@torch.no_grad()
def interpret(
    program: Program, numbers: list[float], rows: list[Row], scale: Tensor | None = None, skip: Tensor | None = None
) -> None:
    """Update these rows of one dtype in place. As in torch, a complex number is two real ones."""
    with without_autocast(rows[0][0].device):
        for chunk in _chunks(rows):
            reals = [[torch.view_as_real(t) if t.is_complex() else t for t in row] for row in chunk]
            if scale is not None:
                reals = [[w, g.to(precision_of(g)) * scale, *slots] for w, g, *slots in reals]
            _interpret(program, numbers, reals, skip)


def _chunks(rows: list[Row]) -> Iterator[list[Row]]:
    start, size = 0, 0
    for stop, row in enumerate(rows, 1):
        size += row[0].numel()
        if size >= _CHUNK or stop == len(rows):
            yield rows[start:stop]
            start, size = stop, 0


def _interpret(program: Program, numbers: list[float], rows: Sequence[Row], skip: Tensor | None) -> None:
    nodes, real = program.formula.nodes, precision_of(rows[0][0])
    inputs = {node: [row[place].to(real) for row in rows] for node, place in program.arrays.items()}
    values: dict[int, Any] = dict(zip(program.numbers, numbers, strict=True)) | inputs
    last_use = {arg: index for index in program.steps for arg in nodes[index].args}

    def filled(value: Any, shape: Any) -> list[Tensor]:
        """A value as tensors: single numbers, or else arrays, whose shape is the weights' unless it is known."""
        if not isinstance(value, float):
            return value
        number = torch.tensor(value, dtype=torch.float64, device="cpu").to(real).item()  # too large means infinite
        return [row[0].new_full(row[0].shape if shape == (-1,) else shape or (), number, dtype=real) for row in rows]

    for index in program.steps:
        op, args, shape = nodes[index]
        operands = [values[arg] for arg in args]
        if op in _COMMUTATIVE and isinstance(operands[0], float):
            operands.reverse()
        if op == "where" and isinstance(operands[0], float):
            chosen = args[1] if operands[0] else args[2]
            values[index] = filled(values[chosen], shape)
        elif op in _ON_LISTS and not isinstance(operands[0], float):
            values[index] = _ON_LISTS[op](*operands)
        else:
            values[index] = list(map(_ON_TENSORS[op], *(filled(operand, None) for operand in operands)))
        for arg in set(args):
            if last_use[arg] == index and arg not in program.results.values():
                del values[arg]

    # An input that is also a result, as in `state.previous = w`, must be read before anything is written.
    results = {place: filled(values[node], None) for place, node in program.results.items()}
    for place, tensors in results.items():
        if any(tensors is given for given in inputs.values()):
            results[place] = [tensor.clone() for tensor in tensors]
    for place, tensors in results.items():
        for row, tensor in zip(rows, tensors, strict=True):
            row[place].copy_(tensor if skip is None else torch.where(skip == 0, tensor, row[place]))
