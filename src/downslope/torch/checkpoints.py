"""What goes into a checkpoint, and whether one fits."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from downslope.rules import RULES, Adam, AdamW, Rule
from downslope.settings import NonNegative, require
from downslope.stepping.modes import TRAINING_WEIGHTS
from downslope.stepping.options import Options
from downslope.stepping.routine import Routine
from downslope.stepping.saving import complete, require_same_average
from downslope.torch import shards
from downslope.torch.settings.groups import UNSUPPORTED, Group, Groups, rule_of
from downslope.torch.settings.keys import FLAGS, default_values, peer_keys, peer_of, plain, require_known_keys
from downslope.torch.state import States, slot_copy

_DECOUPLED = "decoupled_weight_decay"
_KNOWN_STATE = {name for rule in RULES.values() for name in (*rule().slots, *rule().scalars)}


class Loaded(NamedTuple):
    """A checkpoint that fits."""

    groups: Groups  # completed
    states: States  # copied, and by parameter
    set_aside: dict[Tensor, Tensor]  # the training weights, if it was saved while evaluating


def completed_checkpoint(
    rule: Rule, options: Options, groups: Groups, packed: dict[str, Any], set_aside: Mapping[Tensor, Tensor]
) -> dict[str, Any]:
    """Add to what torch has packed: the rules' names, the average's decay, and any weights set aside."""
    for group, saved in zip(groups, packed["param_groups"], strict=True):
        own = rule_of(group, rule)
        if "rule" in saved:
            saved["rule"] = own.name
        for parameter, key in zip(group["params"], saved["params"], strict=True):
            state = packed["state"].get(key, {})
            if parameter in set_aside:
                # A distributed checkpoint loads only the keys that it is asked for, so the count gives this away too.
                packed["state"][key] = state | {TRAINING_WEIGHTS: set_aside[parameter], "step": -state["step"]}
            elif _has_needless_count(own, group, state):
                packed["state"][key] = {"momentum_buffer": state["momentum_buffer"]}
    packed["rules"] = [rule_of(group, rule).name for group in groups]
    if options.average is not None:
        packed["average"] = options.average
    return packed


def _has_needless_count(rule: Rule, group: dict[str, Any], state: dict[str, Any]) -> bool:
    """An unused state is what a distributed checkpoint is loaded into, and torch's SGD and Muon save no count."""
    unused = state.keys() == {"step", "momentum_buffer"} and not state["step"]
    return unused and peer_of(type(rule)) is not None and not group.get("dampening")


def checked_checkpoint(rule: Rule, options: Options, groups: Groups, checkpoint: Mapping[str, Any]) -> Loaded:
    """Return what a checkpoint holds, or raise a ValueError."""
    with complete("optimizer checkpoint"):
        require_same_average(checkpoint, options)
        saved_groups, states = checkpoint["param_groups"], dict(checkpoint["state"])
        sizes = [len(group["params"]) for group in groups]
        saved_sizes = [len(group["params"]) for group in saved_groups]
        if sizes != saved_sizes:
            raise ValueError(f"The checkpoint has groups of {saved_sizes} parameters, but the optimizer of {sizes}.")
        names = checkpoint.get("rules", [None] * len(groups))
        completed = [_checked_group(rule, *row) for row in zip(groups, saved_groups, names, strict=True)]
        loaded, set_aside = {}, {}
        for group, saved in zip(groups, completed, strict=True):
            settings = Group(rule, options, saved)
            for (p, kind), key in zip(settings.kinds(group["params"]), saved["params"], strict=True):
                if state := _without_blanks(states.pop(key, {})):
                    if (weights := _take_training_weights(p, state, key)) is not None:
                        set_aside[p] = weights
                    loaded[p] = _checked_state(p, settings.routine_for(kind), state, key)
    return Loaded(completed, loaded | states, set_aside)


def _without_blanks(state: dict[str, Any]) -> dict[str, Any]:
    """For nothing, torch's SGD saves None, and a flattened distributed checkpoint an empty dict."""
    present = {name: value for name, value in state.items() if value is not None}
    return {name: value for name, value in present.items() if not isinstance(value, dict) or value}


def _checked_group(rule: Rule, group: dict[str, Any], saved: dict[str, Any], name: str | None) -> dict[str, Any]:
    rule = rule_of(group, rule)
    _require_same_rule(rule, group, saved, saved.get("rule", name))
    require(NonNegative, lr=plain(saved["lr"]))
    if "param_names" in saved and "param_names" in group and _unwrapped_names(saved) != _unwrapped_names(group):
        raise ValueError("The checkpoint's parameters have other names, or are in another order.")
    if ("updates" in saved) != ("updates" in group):
        side = "checkpoint" if "updates" in saved else "optimizer"
        raise ValueError(f"Only the {side} has a schedule as its lr. Make the optimizer as it was when saved.")

    usual = default_values(type(rule))
    completed = {key: usual[key] for key in group if key in usual} | saved
    completed |= {key: False for key in UNSUPPORTED if key in completed}
    if type(rule) is AdamW and (name or "adam") == "adam":  # as in torch, it stays itself
        completed[_DECOUPLED] = rule.decoupled_weight_decay
    completed.pop("rule", None)
    return completed | ({"rule": rule} if "rule" in group else {})


def _unwrapped_names(group: dict[str, Any]) -> list[str]:
    """`DistributedDataParallel` and `torch.compile` put a model inside another module, which lengthens its names."""
    return [re.sub(r"\b(module|_orig_mod)\.", "", name) for name in group["param_names"]]


def _require_same_rule(rule: Rule, group: dict[str, Any], saved: dict[str, Any], name: str | None) -> None:
    """torch's checkpoints, and distributed ones, do not name their rule. Their settings give it away."""
    kind = type(rule)
    if name not in (None, rule.name) and (name, kind) != ("adam", AdamW):
        raise ValueError(f"The checkpoint is from the rule {name}, not {rule.name}.")
    for key in rule.settings():
        if key in group and key not in saved and not _may_lack(kind, key, group[key], saved):
            raise ValueError(f"The checkpoint has no setting {key!r}, so it is not from {kind.__name__}.")
    try:
        require_known_keys(rule, saved)
    except ValueError as error:
        raise ValueError(f"The checkpoint is not from {kind.__name__}. {error}") from None
    if kind is Adam and name is None and saved.get(_DECOUPLED) and not group.get(_DECOUPLED):
        raise ValueError(f"The checkpoint has {_DECOUPLED}=True, as AdamW's do. Use AdamW, or give Adam that setting.")


def _may_lack(kind: type[Rule], key: str, value: Any, saved: dict[str, Any]) -> bool:
    """Whether a setting is ours and not torch's, or is a flag that may be newer than the checkpoint."""
    if key == _DECOUPLED:  # older versions of torch lack it, but they never have a hint that the newer do not
        return saved.keys() & FLAGS.keys() <= peer_keys(kind) or key not in peer_keys(kind)
    if peer_of(kind):
        return key not in peer_keys(kind)
    return isinstance(value, bool) or key in FLAGS


def _take_training_weights(parameter: Tensor, state: dict[str, Any], key: Any) -> Tensor | None:
    weights, step = state.pop(TRAINING_WEIGHTS, None), float(state.get("step", 0))
    if weights is None:
        if step < 0:
            raise ValueError(
                "The checkpoint was saved while evaluating, but its training weights were not read. Call the "
                "optimizer's eval() before getting the state to load it into, and train() after loading."
            )
        return None
    if weights.shape != parameter.shape:
        raise ValueError(f"The saved training weights of parameter {key!r} have shape {tuple(weights.shape)}.")
    state["step"] = abs(step)
    return torch.empty_like(parameter).copy_(shards.spread_like(parameter, weights.detach()))


def _checked_state(parameter: Tensor, routine: Routine, state: dict[str, Any], key: Any) -> dict[str, Any]:
    # Users keep notes of their own in the state, and a setting may have been turned off since a slot was made.
    shape, rule, state = tuple(parameter.shape), routine.rule, routine.upgraded(state)
    used = {*routine.slot_shapes(shape), *routine.clock_names[1:]}
    unused = {*rule.rule.slots, *rule.rule.scalars} - used
    meaningful = {*_KNOWN_STATE, *rule.slots, *rule.scalars, *used}
    known = {name: value for name, value in state.items() if name in meaningful}
    if problem := routine.mismatch(shape, known, optional=("master_weights", *unused)):
        raise ValueError(f"The saved state of parameter {key!r} does not fit {rule.name}: {problem}.")
    state = {"step": 1} | state  # torch's SGD and Muon keep no count, and their state means that they have begun
    for name, value in state.items():
        if name in routine.clock_names:
            state[name] = torch.tensor(float(value), dtype=torch.float64, device="cpu")
        elif name in known:
            state[name] = slot_copy(parameter, torch.as_tensor(value))
    return state
