"""Follows a momentum that a scheduler changes at every step, since tracing the rule again costs more than a step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.rules import RULES, Rule
from downslope.stepping.options import Options
from downslope.stepping.routine import Routine
from downslope.torch.settings.groups import Group, Kind

_PROBES = (0.25, 0.375)


class CyclingGroup(Group):
    """A group whose constants can be moved to a new momentum μ, if each is μ, 1 - μ, or independent of it.

    Two traces tell which. That proves nothing of a rule that branches on μ, so users' rules are always traced.
    """

    def __init__(self, rule: Rule, options: Options, group: Mapping[str, Any]) -> None:
        super().__init__(rule, options, group)
        self._momentum: float | None = None
        self._lines: dict[Kind, tuple[Routine, np.ndarray, np.ndarray] | None] = {}

    def cycle(self) -> bool:
        """Take up the group's momentum, if it is all that has changed."""
        if (
            type(self.rule) not in RULES.values()
            or len(self._group) != self._size
            or not self._values.keys() & {"betas", "momentum"}
        ):
            return False
        values = self._read()
        momentum = values["betas"][0] if "betas" in values else values["momentum"]
        if values != _with_momentum(self._values, momentum) or not 0 < momentum < 1:
            return False
        self._values, self._momentum = values, momentum
        return True

    def routine_for(self, kind: Kind) -> Routine:
        if self._momentum is None:
            return super().routine_for(kind)
        if kind not in self._lines:
            self._lines[kind] = self._line(kind)
        if (line := self._lines[kind]) is None:
            return Group(self.rule, self._options, self._values).routine_for(kind)
        routine, offsets, slopes = line
        return Routine(routine.rule, routine.formula, offsets + slopes * self._momentum)

    def _line(self, kind: Kind) -> tuple[Routine, Any, Any] | None:
        probes = (Group(self.rule, self._options, _with_momentum(self._values, probe)) for probe in _PROBES)
        routine, other = (probe.routine_for(kind) for probe in probes)
        low, high = routine.constants, other.constants
        moving = {_PROBES: (0, 1), (1 - _PROBES[0], 1 - _PROBES[1]): (1, -1)}
        lines = [(a, 0) if a == b else moving.get((a, b)) for a, b in zip(low, high, strict=True)]
        if None in lines:
            return None
        offsets, slopes = np.array(lines, float).reshape(-1, 2).T
        return routine, offsets, slopes


def _with_momentum(values: dict[str, Any], momentum: float) -> dict[str, Any]:
    return values | ({"betas": (momentum, values["betas"][1])} if "betas" in values else {"momentum": momentum})
