"""Notices when any tensor that a step writes to has been replaced, cast, moved or reshaped."""

from collections.abc import Mapping
from operator import is_
from typing import Any

import torch
from torch import Tensor

from downslope.torch import shards
from downslope.torch.private import layouts_of, tensor_readers
from downslope.torch.running.memory import is_plain
from downslope.torch.running.snapshot import Snapshot
from downslope.torch.settings.groups import Groups
from downslope.torch.state import States


class Inventory:
    """An optimizer's groups and state. `kept` names what is in the state of each parameter that is updated."""

    def __init__(self, groups: Groups, states: States, kept: Mapping[Tensor, list[str]]) -> None:
        self._parameters, self._kept = list(kept), [kept.get(key, ()) for key in states]
        self._sharded = any(map(shards.is_sharded, kept))
        self._outline, self._members = _outline(groups, states), _members(groups, states)
        tensors = self._tensors(states)
        self._layouts, self._addresses = layouts_of(*tensors), list(map(Tensor.data_ptr, tensors))

        containers = [states, *(group["params"] for group in groups), *states.values()]
        readable = not self._sharded and all(map(is_plain, tensors)) and tensor_readers()
        usual = all(isinstance(container, dict | list) for container in containers)
        self._snapshot = Snapshot(containers, tensors) if readable and usual else None

    def is_current(self, groups: Groups, states: States) -> bool:
        if not _identical(_outline(groups, states), self._outline):
            return False
        if self._snapshot and self._snapshot.is_current():
            return True
        if not _identical(_members(groups, states), self._members):
            return False
        try:
            tensors = self._tensors(states)
        except KeyError:
            return False
        return self._layouts.check(*tensors) and list(map(Tensor.data_ptr, tensors)) == self._addresses

    def _tensors(self, states: States) -> list[Tensor]:
        """They are looked up afresh, so that no old memory is kept alive."""
        entries = zip(states.values(), self._kept, strict=True)
        tensors = self._parameters + [state[name] for state, names in entries for name in names]
        if not self._sharded:
            return tensors
        with torch.no_grad():
            return list(map(shards.local, tensors))


def _outline(groups: Groups, states: States) -> list[Any]:
    outline: list[Any] = [states]
    for group in groups:
        outline += group, group["params"]
    return outline


def _members(groups: Groups, states: States) -> list[Any]:
    """The keys of the state, and then each group followed by its parameters."""
    members = list(states)
    for group in groups:
        members += group, *group["params"]
    return members


def _identical(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))
