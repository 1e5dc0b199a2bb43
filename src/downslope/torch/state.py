"""A parameter's state in torch's own form: a dict of "step", the rule's slots, and its scalars."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from downslope.formula.lowering import lower
from downslope.formula.symbols import Shape
from downslope.stepping.routine import Routine
from downslope.torch import shards
from downslope.torch.running.memory import same_layout

States = dict[Any, Any]


def precision_of(parameter: Tensor) -> torch.dtype:
    """The dtype of a parameter's arithmetic and state."""
    return torch.promote_types(parameter.dtype, torch.float32)


def storage_of(dtype: torch.dtype) -> str:
    """The kernels' name for a dtype."""
    return str(dtype).removeprefix("torch.")


def state_names(routine: Routine) -> list[str]:
    """What a routine keeps. Plain gradient descent keeps nothing, not even a count."""
    formula = routine.formula
    counts = any(formula.nodes[index].args == ("t",) for index in lower(formula).conditions)
    if counts or formula.slots or formula.scalars:
        return [*routine.clock_names, *(name for name, _ in formula.slots)]
    return []


def prepare_slots(parameter: Tensor, routine: Routine, state: dict[str, Any]) -> None:
    """Make the slots that a routine needs, or convert them to suit the parameter as it is now."""
    for name, shape in routine.slot_shapes(tuple(parameter.shape)).items():
        slot = state.get(name)
        if slot is None:
            state[name] = _empty_slot(parameter, shape).zero_()
        elif slot.shape != shape:
            raise ValueError(
                f"A parameter has shape {tuple(parameter.shape)}, but its {name} has shape {tuple(slot.shape)}. "
                "Resize or delete its entry in optimizer.state."
            )
        elif not _suits(parameter, slot):
            state[name] = slot_copy(parameter, slot)


def slot_copy(parameter: Tensor, slot: Tensor) -> Tensor:
    """Return a copy of a slot, in the parameter's precision, layout, device and sharding."""
    copy = _empty_slot(parameter, tuple(slot.shape))
    return copy.copy_(shards.spread_like(copy, slot.detach() if slot.layout == torch.strided else slot.to_dense()))


def _empty_slot(parameter: Tensor, shape: Shape) -> Tensor:
    if shape == parameter.shape:
        return torch.empty_like(parameter, dtype=precision_of(parameter))
    return torch.empty(shape, dtype=precision_of(parameter), device=parameter.device)


def _suits(parameter: Tensor, slot: Tensor) -> bool:
    if (slot.dtype, slot.device) != (precision_of(parameter), parameter.device):
        return False
    if slot.shape != parameter.shape:
        return slot.is_contiguous()
    alike = getattr(slot, "placements", None) == getattr(parameter, "placements", None)
    return alike and same_layout(shards.local(slot), shards.local(parameter))


def share_clock(routine: Routine, state: dict[str, Any], clock: np.ndarray) -> None:
    """Set an updater's clock from the state, whose count and scalars become views of it."""
    for position, name in enumerate(routine.clock_names):
        clock[position] = float(state.get(name, clock[position]))
        state[name] = torch.from_numpy(clock[position, ...])
