"""Follows a formula's stages with torch's own operations, which serves any device and any kind of tensor."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from downslope.formula.analysis import ALWAYS
from downslope.formula.lowering import Call, Loop, Program, Stage, Total, lower
from downslope.formula.symbols import REDUCTIONS, VIEWS
from downslope.formula.tracing import Formula
from downslope.torch.backends.operations import Value, operate, spread
from downslope.torch.state import precision_of

Row = Sequence[Tensor]  # one parameter's (w, g, *slots)


class _Leg(NamedTuple):
    """A stage, with the nodes that it works out in turn, and after each, those that will not be read again."""

    stage: Stage
    nodes: list[int]
    spent: dict[int, list[int]]


class Evaluation:
    """One update of rows that have the same formula, dtype and numbers.

    Args:
        numbers: the inputs that are single numbers, by name.
        scale: multiplies the gradients.
        skip: unless it is zero, no tensor changes.
    """

    def __init__(
        self,
        formula: Formula,
        constants: Sequence[float],
        numbers: Mapping[str, float],
        rows: Sequence[Row],
        scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        self.program, self.rows, self.scale, self.skip = lower(formula), rows, scale, skip
        self.values: dict[int, Value] = {}
        self._nodes, self._constants, self._numbers = formula.nodes, constants, numbers
        self._places = places_of(formula)
        self._weights = [row[0] for row in rows]
        self._legs = iter(_legs(formula))
        self._borrowed: set[int] = set()  # the nodes that may share an input's memory
        self._results: dict[str, list[Tensor]] = {}

    def proceed(self) -> tuple[int, list[Tensor]] | None:
        """Go on to the next total, and return its node and each row's term; or else finish, and return None."""
        for stage, nodes, spent in self._legs:
            condition = ALWAYS if isinstance(stage, Total) else stage.condition
            if any(self._truth(test) != truth for test, truth in condition):
                continue
            for node in nodes:
                self.work_out(node)
                for old in spent.get(node, ()):
                    self.values.pop(old, None)
            if isinstance(stage, Total):
                self._forget(but=self.program.kept)
                return stage.node, spread(self.values[self._nodes[stage.node].args[0]], None, self._weights)
            for name, node in stage.commits if isinstance(stage, Loop) else ():
                # An input that is also a result, as in `state.previous = w`, must be read before anything is written.
                tensors = spread(self.values[node], None, self._weights)
                self._results[name] = [x.clone() for x in tensors] if node in self._borrowed else tensors
        self._write()
        return None

    def receive(self, node: int, total: Tensor) -> None:
        self.values[node] = [total.to(w.device, precision_of(w)) for w in self._weights]

    def scalars(self) -> list[float | list[float]]:
        """Return the new scalars. For any that depend on the arrays, this waits for the device."""
        advance = self.program.advance
        for node in (*advance.reads, *advance.numbers):
            self.work_out(node)
        values = (self.values[node] for _, node in advance.commits)
        return [value if isinstance(value, float) else torch.stack(value).tolist() for value in values]

    def work_out(self, index: int) -> None:
        """Put a node among the values, unless it is there or lies on a side of `np.where` that is not taken."""
        if index in self.values or any(self._is_ruled_out(*test) for test in self.program.conditions[index]):
            return
        node = self._nodes[index]
        operands = [self.values.get(operand) for operand in node.operands]
        if node.op == "where" and isinstance(operands[0], float):
            chosen = node.args[1 if operands[0] else 2]
            node, operands = node._replace(op="positive", args=(chosen,)), [self.values.get(chosen)]
        if node.op == "constant":
            self.values[index] = float(self._constants[node.args[0]])
        elif node.op == "input":
            self.values[index] = self._input(index)
        elif all(operand is not None for operand in operands):
            self.values[index] = operate(node, operands, self._weights)
        if node.op == "input" or (node.op in (*VIEWS, "positive") and node.args[0] in self._borrowed):
            self._borrowed.add(index)

    def _is_ruled_out(self, test: int, truth: bool) -> bool:
        return isinstance(self.values.get(test), float) and bool(self.values[test]) != truth

    def _truth(self, test: int) -> bool | None:
        """A stage's test. One that depends on the arrays, of which there is then a single row, waits for the device."""
        self.work_out(test)
        if isinstance(self.values.get(test), list):
            self.values[test] = self.values[test][0].item()
        return bool(self.values[test]) if test in self.values else None

    def _input(self, index: int) -> Value:
        (name,) = self._nodes[index].args
        if name not in self._places:
            return float(self._numbers[name])
        tensors = [row[self._places[name]].to(precision_of(row[0])) for row in self.rows]
        if name == "g" and self.scale is not None:
            return [g * self.scale.to(g.device) for g in tensors]
        return tensors

    def _write(self) -> None:
        for name, tensors in self._results.items():
            for row, new in zip(self.rows, tensors, strict=True):
                old = row[self._places[name]]
                if self.skip is not None:
                    new = torch.where(self.skip.to(old.device) == 0, new, old)
                old.copy_(new)
        self._results.clear()
        self._forget(but=())

    def _forget(self, but: Collection[int]) -> None:
        self.values = {n: value for n, value in self.values.items() if self._nodes[n].shape is None or n in but}


def places_of(formula: Formula) -> dict[str, int]:
    """Where each input array is in a row."""
    return {name: place for place, name in enumerate(["w", "g", *(f"state.{name}" for name, _ in formula.slots)])}


@functools.cache
def _legs(formula: Formula) -> list[_Leg]:
    """Here each operation is a pass over memory, so a value that several loops need is worked out once."""
    program, nodes = lower(formula), formula.nodes
    legs: list[_Leg] = []
    known: set[int] = set()
    last_read: dict[int, tuple[_Leg, int]] = {}
    for stage in program.stages:
        unknown = [node for node in _nodes_of(program, stage) if node not in known]
        legs.append(_Leg(stage, unknown, defaultdict(list)))
        for node in legs[-1].nodes:
            last_read |= dict.fromkeys(nodes[node].operands, (legs[-1], node))
        if isinstance(stage, Total):  # all parameters wait here, and together they cannot hold much
            known.clear()
        else:
            known |= {node for node in legs[-1].nodes if stage.condition <= program.conditions[node]}
    results = {node for stage in program.stages if isinstance(stage, Loop) for _, node in stage.commits}
    for node, (leg, reader) in last_read.items():
        if nodes[node].shape is not None and node not in results:
            leg.spent[reader].append(node)
    return legs


def _nodes_of(program: Program, stage: Stage) -> list[int]:
    nodes = program.formula.nodes

    def read(node: int) -> list[int]:
        if nodes[node].op in VIEWS:
            return [*read(nodes[node].args[0]), node]
        return [node] if nodes[node].op in ("input", "constant") else []

    if isinstance(stage, Loop):
        reductions = (node for node in stage.keeps if nodes[node].op in REDUCTIONS)
        return [*(n for node in stage.reads for n in read(node)), *stage.numbers, *stage.steps, *reductions]
    operands = [n for operand in nodes[stage.node].args for n in read(operand)]
    return [*operands, stage.node] if isinstance(stage, Call) else operands
