"""A parameter's state in torch's own form: a dict of "step", the rule's slots, and its scalars."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from downslope.formula.tracing import Formula
from downslope.rules import RULES, Rule
from downslope.rules.rule import has_evaluation_weights
from downslope.settings import NonNegative, require
from downslope.stepping.saving import complete
from downslope.torch.backends.program import program_of
from downslope.torch.groups import UNSUPPORTED, Group, group_settings, plain
from downslope.torch.memory import same_layout

Groups = Sequence[dict[str, Any]]
States = dict[Any, Any]

_KNOWN_STATE = {name for rule in RULES.values() for name in (*rule().slots, *rule().scalars)}


def precision_of(parameter: Tensor) -> torch.dtype:
    """The dtype of a parameter's arithmetic and state."""
    return torch.promote_types(parameter.dtype, torch.float32)


def storage_of(dtype: torch.dtype) -> str:
    """The kernels' name for a dtype."""
    return str(dtype).removeprefix("torch.")


def state_names(formula: Formula) -> list[str]:
    """What a formula keeps. Plain gradient descent keeps nothing, not even a count."""
    if kept := [name for name, _ in (*formula.slots, *formula.scalars)]:
        return ["step", *kept]
    return ["step"] if any(formula.nodes[index].args == ("t",) for index in program_of(formula).host) else []


def prepare_slots(parameter: Tensor, formula: Formula, state: dict[str, Any]) -> None:
    """Make the slots that a formula needs, or convert them to suit the parameter as it is now."""
    for name, _ in formula.slots:
        slot = state.get(name)
        if slot is None:
            state[name] = torch.zeros_like(parameter, dtype=precision_of(parameter))
        elif slot.shape != parameter.shape:
            raise ValueError(
                f"A parameter has shape {tuple(parameter.shape)}, but its {name} has shape {tuple(slot.shape)}. "
                "Resize or delete its entry in optimizer.state."
            )
        elif slot.dtype != precision_of(parameter) or not same_layout(slot, parameter):
            state[name] = _copy_for(parameter, slot)


def share_clock(formula: Formula, state: dict[str, Any], clock: np.ndarray) -> None:
    """Set an updater's clock from the state, whose count and scalars become views of it."""
    for position, name in enumerate(["step", *(name for name, _ in formula.scalars)]):
        clock[position] = float(state.get(name, 0))
        state[name] = torch.from_numpy(clock[position, ...])


def evaluation_weights(rule: Rule, groups: Groups, states: States) -> dict[Tensor, Tensor]:
    """Return the weights to predict with, for each parameter that does not hold them already."""
    averages = {}
    for group in groups:
        settings = Group(rule, group)
        for p in group["params"]:
            own = settings.rule_for(tuple(p.shape))
            if has_evaluation_weights(own) and states.get(p):
                state = SimpleNamespace(**{k: _as_rule_sees(v) for k, v in states[p].items() if torch.is_tensor(v)})
                weights = own.evaluation_weights(_as_rule_sees(p), state)
                averages[p] = torch.from_numpy(np.asarray(weights).T)
    return averages


def checked_checkpoint(rule: Rule, groups: Groups, checkpoint: Mapping[str, Any]) -> tuple[Groups, States]:
    """Return a checkpoint's groups, completed, and a copy of its state by parameter; or raise a ValueError."""
    with complete("optimizer checkpoint"):
        saved_groups, states = checkpoint["param_groups"], dict(checkpoint["state"])
        sizes, saved_sizes = ([len(group["params"]) for group in side] for side in (groups, saved_groups))
        if sizes != saved_sizes:
            raise ValueError(f"The checkpoint has groups of {saved_sizes} parameters, but the optimizer of {sizes}.")
        completed = [_checked_group(rule, *pair) for pair in zip(groups, saved_groups, strict=True)]
        loaded = {}
        for group, saved in zip(groups, completed, strict=True):
            settings = Group(rule, saved)
            for parameter, key in zip(group["params"], saved["params"], strict=True):
                if state := {name: value for name, value in states.pop(key, {}).items() if value is not None}:
                    loaded[parameter] = _checked_state(settings, parameter, state, key)
    return completed, loaded | states


def _checked_group(rule: Rule, group: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    for name, value in group_settings(rule).items():
        # Checkpoints from older versions of torch lack some flags.
        if name not in saved and not isinstance(value, bool):
            raise ValueError(f"The checkpoint has no setting {name!r}, so it is not from {type(rule).__name__}.")
    require(NonNegative, lr=plain(saved["lr"]))
    if saved.get("param_names", group.get("param_names")) != group.get("param_names", saved.get("param_names")):
        raise ValueError("The checkpoint's parameters have other names, or are in another order.")
    if ("updates" in saved) != ("updates" in group):
        side = "checkpoint" if "updates" in saved else "optimizer"
        raise ValueError(f"Only the {side} has a schedule as its lr. Make the optimizer as it was when saved.")
    flags = {name: group[name] for name in (*group_settings(rule), "maximize") if name not in saved}
    return saved | flags | dict.fromkeys(UNSUPPORTED, False)


def _checked_state(settings: Group, parameter: Tensor, state: dict[str, Any], key: Any) -> dict[str, Any]:
    shape = tuple(parameter.shape)
    rule, (formula, _) = settings.rule_for(shape), settings.formula_for(shape)
    missing = {name for name, _ in (*formula.slots, *formula.scalars)} - state.keys()
    foreign = (state.keys() & _KNOWN_STATE) - {*rule.slots, *rule.scalars}
    if missing or foreign:
        problem = f"lacks {min(missing)}" if missing else f"has {min(foreign)}"
        raise ValueError(f"The saved state of parameter {key!r} {problem}, so it is not from {rule.name}.")
    state = {"step": 1} | state  # torch's SGD and Muon keep no count, and their state means that they have begun
    for name, value in state.items():
        if name == "step" or name in rule.scalars:
            state[name] = torch.tensor(float(value), dtype=torch.float64, device="cpu")
        elif name in rule.slots:
            if value.shape != shape:
                raise ValueError(f"Parameter {key!r} has shape {shape}, but its saved {name} {tuple(value.shape)}.")
            state[name] = _copy_for(parameter, value)
    return state


def _copy_for(parameter: Tensor, slot: Tensor) -> Tensor:
    return torch.empty_like(parameter, dtype=precision_of(parameter)).copy_(slot.detach().to_dense())


def _as_rule_sees(tensor: Tensor) -> np.ndarray:
    return tensor.to(precision_of(tensor)).numpy(force=True).T
