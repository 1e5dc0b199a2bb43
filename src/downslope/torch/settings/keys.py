"""Which keys a parameter group has, and which it may not."""

import difflib
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from downslope.rules import RULES, Rule

# The keys of a group that are not the rule's settings, with their defaults.
FLAGS = {"maximize": False, "foreach": None, "fused": None, "capturable": False, "differentiable": False}

_SIMPLE = (float, int, str, type(None))
_PEERS = {name.lower(): getattr(torch.optim, name) for name in torch.optim.__all__}
_TORCHS = [kind for kind in _PEERS.values() if inspect.isclass(kind)]

# Someone who writes one of these expects it to change the update. Any other key is taken for a framework's note.
_SETTINGS = {name for kind in (*RULES.values(), *_TORCHS) for name in inspect.signature(kind).parameters}
_SETTINGS |= {"learning_rate", "schedule", "beta", "beta1", "beta2", "epsilon", "wd", "decay"}
_ADVICE = {
    "use_muon": 'Give the group a "rule" of its own, or pass the model itself in place of its parameters.',
    **dict.fromkeys(["clip_norm", "clip_value", "average", "error_if_nonfinite"], "Pass it to the optimizer."),
}


def peer_of(kind: type[Rule]) -> Any:
    """torch's optimizer of the same name as one of our rules, if it has one."""
    return _PEERS.get(kind.__name__.lower()) if kind in RULES.values() else None


def peer_keys(kind: type[Rule]) -> frozenset[str]:
    return _keys_of(peer_of(kind))


@functools.cache
def _keys_of(peer: Any) -> frozenset[str]:
    return frozenset(peer([torch.zeros(1, 1, device="cpu")]).defaults if peer else ())


def default_values(kind: type[Rule]) -> dict[str, Any]:
    return {name: argument.default for name, argument in inspect.signature(kind).parameters.items()} | FLAGS


def group_defaults(rule: Rule, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a group under this rule: settings that load under `weights_only=True`, and the flags.

    A distributed checkpoint loads only if it has every key that the group has. So where torch has the rule too,
    what we add to it is left out until it is used.
    """
    keys = {name: value for name, value in rule.settings().items() if _is_data(value)} | dict(flags)
    keys["lr"] = float(rule.lr(0)) if callable(rule.lr) else rule.lr
    theirs, usual = peer_keys(type(rule)), default_values(type(rule))
    return {name: value for name, value in keys.items() if not theirs or name in theirs or value != usual[name]}


def require_known_keys(rule: Rule, group: Mapping[str, Any]) -> None:
    """Refuse a key that looks like a setting, but that the rule would ignore."""
    own = [*rule.settings(), *FLAGS]
    for key in group:
        if key in own or key == "params" or not isinstance(key, str) or _asks_nothing(key, group):
            continue
        if key in _ADVICE:
            raise ValueError(f"A parameter group cannot set {key!r}. {_ADVICE[key]}")
        if key in _SETTINGS or difflib.get_close_matches(key.lower(), own, cutoff=0.85):
            raise ValueError(f"{type(rule).__name__} has no setting {key!r}; it has {', '.join(rule.settings())}.")


def _asks_nothing(key: str, group: Mapping[str, Any]) -> bool:
    if key in ("momentum", "betas") and "max_momentum" in group:  # a scheduler cycles it in groups of any rule
        return True
    return key in ("weight_decay", "betas") and not group[key]


def plain(value: Any) -> Any:
    """torch also takes a tensor for a number, and any sequence, such as Hydra's, for a tuple."""
    if isinstance(value, _SIMPLE):  # asked first, since a scheduler brings us here at every step
        return value
    if isinstance(value, (tuple, Sequence)):
        return tuple(map(plain, value))
    return value.item() if isinstance(value, torch.Tensor) else value


def holds_tensor(value: Any) -> bool:
    return any(map(torch.is_tensor, value if isinstance(value, tuple | list) else [value]))


def _is_data(value: Any) -> bool:
    return all(map(_is_data, value)) if isinstance(value, tuple) else isinstance(value, _SIMPLE)
