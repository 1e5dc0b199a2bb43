"""Follows a momentum that a scheduler changes at every step, since tracing the rule again costs more than a step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.formula.symbols import Shape
from downslope.formula.tracing import Formula
from downslope.rules import RULES, Rule
from downslope.torch.groups import Group

_PROBES = (0.25, 0.375)


class CyclingGroup(Group):
    """A group whose constants can be moved to a new momentum μ, if each is μ, 1 - μ, or independent of it.

    Two traces tell which. That proves nothing of a rule that branches on μ, so users' rules are always traced.
    """

    def __init__(self, rule: Rule, group: Mapping[str, Any]) -> None:
        super().__init__(rule, group)
        self._momentum: float | None = None
        self._lines: dict[Shape, tuple[Formula, np.ndarray, np.ndarray] | None] = {}

    def cycle(self) -> bool:
        """Take up the group's momentum, if it is all that has changed."""
        if type(self._rule) not in RULES.values() or not self._values.keys() & {"betas", "momentum"}:
            return False
        values = self._read()
        momentum = values["betas"][0] if "betas" in values else values["momentum"]
        if values != _with_momentum(self._values, momentum) or not 0 < momentum < 1:
            return False
        self._values, self._momentum = values, momentum
        return True

    def formula_for(self, shape: Shape) -> tuple[Formula, Any]:
        if self._momentum is None:
            return super().formula_for(shape)
        if shape not in self._lines:
            self._lines[shape] = self._line(shape)
        if (line := self._lines[shape]) is None:
            return Group(self._rule, self._values).formula_for(shape)
        formula, offsets, slopes = line
        return formula, offsets + slopes * self._momentum

    def _line(self, shape: Shape) -> tuple[Formula, np.ndarray, np.ndarray] | None:
        probes = (Group(self._rule, _with_momentum(self._values, probe)) for probe in _PROBES)
        (formula, low), (_, high) = (probe.formula_for(shape) for probe in probes)
        moving = {_PROBES: (0, 1), (1 - _PROBES[0], 1 - _PROBES[1]): (1, -1)}
        lines = [(a, 0) if a == b else moving.get((a, b)) for a, b in zip(low, high, strict=True)]
        if None in lines:
            return None
        offsets, slopes = np.array(lines, float).reshape(-1, 2).T
        return formula, offsets, slopes


def _with_momentum(values: dict[str, Any], momentum: float) -> dict[str, Any]:
    return values | ({"betas": (momentum, values["betas"][1])} if "betas" in values else {"momentum": momentum})
