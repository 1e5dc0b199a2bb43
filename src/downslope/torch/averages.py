"""`train` and `eval` for tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from downslope.rules import Rule
from downslope.stepping.modes import Modes
from downslope.stepping.options import Options
from downslope.stepping.routine import Routine
from downslope.torch import shards
from downslope.torch.settings.groups import Group
from downslope.torch.state import precision_of


class TensorModes(Modes):
    """For a torch optimizer. What is set aside is keyed by the parameter."""

    rule: Rule
    _options: Options
    param_groups: list[dict[str, Any]]
    state: Any
    _regathering: shards.Regathering | None = None

    def _averaging(self) -> dict[Tensor, Routine]:
        """The routines of the parameters that have begun to keep an average."""
        routines = {}
        for group in self.param_groups:
            settings = Group(self.rule, self._options, group)
            for p, kind in settings.kinds(group["params"]):
                if self.state.get(p) and (routine := settings.routine_for(kind)).rule.averages:
                    routines[p] = routine
        return routines

    def _averages(self) -> dict[Tensor, Tensor]:
        return {p: _evaluation_weights(p, routine, self.state[p]) for p, routine in self._averaging().items()}

    def _training_weights(self) -> dict[Tensor, Tensor]:
        """What a checkpoint must hold besides the state. That may have been made since `eval`, by a dummy step."""
        weights = {}
        for p in self._averaging() if self._evaluating else ():
            weights[p] = self._set_aside[p] if p in self._set_aside else self._copy(p)
        return weights

    def _copy(self, key: Tensor) -> Tensor:
        return key.detach().clone()

    def _put(self, key: Tensor, weights: Tensor) -> None:
        key.detach().copy_(weights)

    def _holds(self, key: Tensor, weights: Tensor) -> bool:
        return torch.equal(key.detach(), weights.to(key.device))

    def _enter(self, evaluating: bool, weights: Mapping[Any, Any], set_aside: Mapping[Any, Any]) -> None:
        super()._enter(evaluating, weights, set_aside)
        if self._regathering:
            self._regathering.end()
        self._regathering = shards.Regathering() if any(map(shards.is_sharded, set_aside)) else None


@torch.no_grad()
def _evaluation_weights(parameter: Tensor, routine: Routine, state: dict[str, Any]) -> Tensor:
    """Return the weights to predict with, as a tensor like the parameter."""
    elementwise = routine.formula.shape is None
    part_of = shards.local if elementwise else shards.whole
    turned = np.transpose if routine.rule.rule.oriented else np.asarray

    def as_rule_sees(tensor: Tensor) -> np.ndarray:
        return turned(part_of(tensor).to(precision_of(tensor)).numpy(force=True))

    arrays = {name: as_rule_sees(value) for name, value in state.items() if torch.is_tensor(value)}
    averaged = routine.evaluation_weights(as_rule_sees(parameter), arrays)
    weights = torch.from_numpy(turned(np.asarray(averaged)))
    result = torch.empty_like(parameter)
    shards.local(result).copy_(weights if elementwise else shards.local(shards.spread_like(result, weights)))
    return result
