"""From one of torch's parameter groups, a dict that anyone may edit between steps, to formulas."""

import functools
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from downslope.formula.symbols import Node, Shape
from downslope.formula.tracing import Formula
from downslope.rules import Rule
from downslope.stepping.options import Extended
from downslope.stepping.routine import Routines

UNSUPPORTED = {
    "capturable": "steps are counted on the host, so a CUDA graph would repeat one of them",
    "differentiable": "autograd cannot see into a compiled step",
}
_OPTIONS = ("maximize", *UNSUPPORTED)


class Group:
    """A parameter group's settings as they are now, but for its rate."""

    def __init__(self, rule: Rule, group: Mapping[str, Any]) -> None:
        self._group, self._names = group, [*(group_settings(rule).keys() - {"lr"}), *_OPTIONS]
        self._values = self._read()
        settings = dict(self._values)
        for option, reason in UNSUPPORTED.items():
            if settings.pop(option):
                raise ValueError(f"{option}=True is not supported: {reason}. Use torch.optim for this.")
        self._maximize = bool(settings.pop("maximize"))
        self._rule = rule.replace(**settings)
        self._traced = Routines()

    def is_current(self) -> bool:
        return self._values.items() <= self._group.items() or self._read() == self._values

    def _read(self) -> dict[str, Any]:
        return {name: plain(self._group[name]) for name in self._names}

    def rule_for(self, shape: Shape) -> Extended:
        """Return the rule of a tensor. Rules lay matrices out (in, out), so they see torch's axes in reverse."""
        rule = self._rule.for_shape(shape[::-1])
        return Extended(rule=rule, maximize=self._maximize)

    def formula_for(self, shape: Shape) -> tuple[Formula, tuple[float, ...]]:
        """Return the formula of a tensor as torch lays it out, and its constants."""
        _, formula, constants = self._traced.of(self.rule_for(shape), shape[::-1])
        return formula if formula.shape is None else _transposed(formula), constants


def group_settings(rule: Rule) -> dict[str, Any]:
    """The settings that live in a parameter group: those that load under `weights_only=True`."""
    return {name: value for name, value in rule.settings().items() if _is_data(value) and name not in _OPTIONS}


def plain(value: Any) -> Any:
    """torch also takes a tensor for a number, and a list for a tuple."""
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    return value.item() if isinstance(value, Tensor) else value


def _is_data(value: Any) -> bool:
    return all(map(_is_data, value)) if isinstance(value, tuple) else isinstance(value, int | float | str | None)


@functools.cache
def _transposed(formula: Formula) -> Formula:
    """The same update for arrays stored with their axes reversed. No data need move, since (A B)ᵀ = Bᵀ Aᵀ."""
    nodes = tuple(
        Node(op, args[::-1] if op == "matmul" else args, shape and shape[::-1]) for op, args, shape in formula.nodes
    )
    return formula._replace(nodes=nodes, shape=formula.shape and formula.shape[::-1])
