"""Keeps the batches' constants in step with a group's settings, which users and schedulers may change at any time."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from downslope.formula.tracing import Formula
from downslope.rules import RULES
from downslope.torch.backends.tensors import Batch
from downslope.torch.settings.groups import Group, Kind

_PROBES = (0.25, 0.375)
_COMPLEMENTS = (1 - _PROBES[0], 1 - _PROBES[1])

# A batch's constants, and the flat positions in them of the momentum and of one minus it.
_Places = tuple[np.ndarray, np.ndarray, np.ndarray]


class GroupConstants:
    """For one parameter group."""

    def __init__(self, settings: Group) -> None:
        self.settings = settings
        self._rows: dict[tuple[Kind, Formula], dict[Batch, list[int]]] = defaultdict(lambda: defaultdict(list))

    def enrol(self, kind: Kind, formula: Formula, batch: Batch, row: int) -> None:
        self._rows[kind, formula][batch].append(row)

    def follow(self, group: Mapping[str, Any]) -> bool:
        """Take up any change of settings. Return False if the arithmetic has changed too."""
        if self.settings.is_plainly_current():
            return True
        momentum = self.settings.new_momentum()
        if momentum is None:
            if self.settings.is_current():
                return True
            self.__dict__.pop("_momentum_places", None)
        elif self._momentum_places is not None:
            for constants, own, complements in self._momentum_places:
                constants.put(own, momentum)
                constants.put(complements, 1 - momentum)
            self.settings.accept(momentum)
            return True
        return self._retrace(self.settings.like(group))

    def _retrace(self, settings: Group) -> bool:
        if settings.auxiliary != self.settings.auxiliary:
            return False
        for (kind, formula), batches in self._rows.items():
            routine = settings.routine_for(kind)
            if routine.formula != formula:
                return False
            for batch, rows in batches.items():
                batch.constants[rows, : len(routine.constants)] = routine.constants
        self.settings = settings
        return True

    @cached_property
    def _momentum_places(self) -> list[_Places] | None:
        """Tracing a rule again costs more than a step, and a scheduler may change the momentum μ at every step.

        Two traces tell whether each constant is μ, 1 - μ, or independent of it. That proves nothing of a rule that
        branches on μ, so users' rules are always traced.
        """
        if type(self.settings.rule) not in RULES.values():
            return None
        probes = [self.settings.with_momentum(momentum) for momentum in _PROBES]
        found: dict[Batch, dict[Any, list[int]]] = defaultdict(lambda: {_PROBES: [], _COMPLEMENTS: []})
        for (kind, formula), batches in self._rows.items():
            first, second = (probe.routine_for(kind) for probe in probes)
            if first.formula != formula:
                return None
            for column, pair in enumerate(zip(first.constants, second.constants, strict=True)):
                if pair in (_PROBES, _COMPLEMENTS):
                    for batch, rows in batches.items():
                        found[batch][pair] += [row * batch.constants.shape[1] + column for row in rows]
                elif pair[0] != pair[1]:
                    return None
        return [
            (batch.constants, np.array(places[_PROBES], int), np.array(places[_COMPLEMENTS], int))
            for batch, places in found.items()
        ]
