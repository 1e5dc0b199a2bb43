"""A formula split in two: single numbers, which the host works out in float64, and what is left for a device."""

import functools
from typing import Any, NamedTuple

import numpy as np

from downslope.formula.tracing import Formula


class Program(NamedTuple):
    """Positions among a formula's nodes. Whatever no result depends on is left out."""

    formula: Formula
    host: list[int]  # worked out from constants, lr, t and scalars alone
    numbers: list[int]  # those of `host` that the device reads
    arrays: dict[int, int]  # each input array, with its place in (w, g, *slots)
    steps: list[int]  # the device's operations, in order
    results: dict[int, int]  # each place in (w, g, *slots) that is written, with its new value

    def advance(self, constants: np.ndarray, clock: np.ndarray, lr: float) -> tuple[list[float], list[float]]:
        """Return the `numbers` of the next update, and the clock after it."""
        scalars = self.formula.scalars
        inputs = {"lr": lr, "t": clock[0] + 1} | {f"state.{n}": clock[i] for i, (n, _) in enumerate(scalars, 1)}
        values: dict[int, Any] = {}
        with np.errstate(all="ignore"):  # np.where works out both branches
            for index in self.host:
                op, args, _ = self.formula.nodes[index]
                if op in ("input", "constant"):
                    values[index] = float(inputs[args[0]] if op == "input" else constants[args[0]])
                else:
                    values[index] = float(getattr(np, op)(*(values[arg] for arg in args)))
        return [values[index] for index in self.numbers], [inputs["t"], *(values[node] for _, node in scalars)]


@functools.cache
def program_of(formula: Formula) -> Program:
    nodes = formula.nodes
    operands = [() if node.op in ("input", "constant") else node.args for node in nodes]
    results = {0: formula.weights} | {place: node for place, (_, node) in enumerate(formula.slots, 2)}
    needed = {*results.values(), *(node for _, node in formula.scalars)}
    for index in reversed(range(len(nodes))):
        if index in needed:
            needed.update(operands[index])

    places = ["w", "g", *(f"state.{name}" for name, _ in formula.slots)]
    host: list[int] = []
    arrays, steps = {}, []
    for index in sorted(needed):
        if nodes[index].shape is None and all(arg in host for arg in operands[index]):
            host.append(index)
        elif nodes[index].op == "input":
            arrays[index] = places.index(nodes[index].args[0])
        else:
            steps.append(index)
    read = {*results.values(), *(arg for index in steps for arg in operands[index])}
    return Program(formula, host, [index for index in host if index in read], arrays, steps, results)
