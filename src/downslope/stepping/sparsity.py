"""Whether an update leaves alone the elements whose gradient is zero, so that only the others need be visited."""

from collections.abc import Sequence
from operator import eq, le, lt
from typing import Any

from downslope.formula.tracing import Formula

# What is known of a node: the number that it is, the name of the input that it equals, or nothing (None).
_Known = float | str | None

_ZERO_AT_ZERO = {"negative", "absolute", "sign", "sqrt", "tanh", "sin", "floor"}
_EXACT: dict[str, Any] = {"equal": eq, "less": lt, "less_equal": le, "maximum": max, "minimum": min}


def leaves_alone(formula: Formula, constants: Sequence[float], first: bool) -> bool:
    """For the first update, before which all state is zero, or for any later one."""
    if formula.shape is not None:
        return False
    inputs: dict[str, _Known] = {"g": 0.0}
    if first:
        inputs |= {"t": 1.0} | {f"state.{name}": 0.0 for name, _ in formula.slots}
    # A master weight that is skipped catches up with its weight at its next update.
    master = "state.master_weights"
    inputs[master] = "w"

    known: list[_Known] = []
    for op, args, _ in formula.nodes:
        if op == "input":
            known.append(inputs.get(args[0], args[0]))
        elif op == "constant":
            known.append(constants[args[0]])
        else:
            known.append(_simplified(op, *(known[arg] for arg in args)))
    results = {"w": formula.weights} | {f"state.{name}": node for name, node in formula.slots}
    return all(known[node] == inputs.get(name, name) for name, node in results.items())


def _simplified(op: str, x: _Known, y: _Known = None, z: _Known = None, *_: Any) -> _Known:
    if op == "where":
        if isinstance(x, float):
            return y if x else z
        return y if y == z else None
    if op in ("equal", "less_equal") and (x, y) == ("t", 1):  # it is "t" only after the first update
        return 0.0
    if isinstance(x, float) and isinstance(y, float) and op in _EXACT:
        return float(_EXACT[op](x, y))
    if x == 0 and (op in _ZERO_AT_ZERO or op in ("multiply", "divide")):
        return 0.0
    if op == "power" and x == 0 and isinstance(y, float) and y > 0:
        return 0.0
    if op == "multiply":
        if y == 0:
            return 0.0
        return x if y == 1 else y if x == 1 else None
    if op in ("add", "subtract") and y == 0:
        return x
    return y if op == "add" and x == 0 else None
