"""From one of torch's parameter groups, a dict that anyone may edit between steps, to routines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from downslope.formula.mirroring import mirrored
from downslope.formula.symbols import Shape
from downslope.rules import Rule, named
from downslope.settings import NonNegative, require
from downslope.stepping.options import Options
from downslope.stepping.routine import Routine, Routines
from downslope.stepping.stepper import require_rule
from downslope.torch.settings.keys import FLAGS, group_defaults, holds_tensor, plain, require_known_keys
from downslope.torch.state import storage_of

Groups = Sequence[dict[str, Any]]

UNSUPPORTED = {
    "capturable": "steps are counted on the host, so a CUDA graph would repeat one of them",
    "differentiable": "autograd cannot see into a compiled step",
}
_NEARLY_ZERO = 1e-30


class Kind(NamedTuple):
    """All that a parameter's routine depends on, besides its group."""

    shape: Shape
    storage: str
    auxiliary: bool


class Group:
    """A parameter group's settings as they are now, but for its rate."""

    def __init__(self, rule: Rule, options: Options, group: Mapping[str, Any]) -> None:
        self._usual_rule, rule = rule, rule_of(group, rule)
        require_known_keys(rule, group)
        self._group, self._size, self._options = group, len(group), options
        watched = (*rule.settings(), "maximize", *UNSUPPORTED, "rule", "auxiliary")
        self._names = [name for name in watched if name in group and name != "lr"]
        self._values = values = self._read()
        for option, reason in UNSUPPORTED.items():
            if values.get(option):
                raise ValueError(f"{option}=True is not supported: {reason}. Use torch.optim for this.")
        settings = (values.keys() & rule.settings()) - FLAGS.keys()
        self.rule = rule.replace(**{name: values[name] for name in settings})
        self.auxiliary = frozenset(values.get("auxiliary", ()))  # positions among the parameters
        self._routines = Routines()

    def like(self, group: Mapping[str, Any]) -> "Group":
        """Return the settings of a group of the same optimizer."""
        return Group(self._usual_rule, self._options, group)

    def is_current(self) -> bool:
        return len(self._group) == self._size and self._read() == self._values

    def is_plainly_current(self) -> bool:
        """A quicker test, which fails for a setting that is held as another type, such as a list."""
        return self._has(self._values)

    def _has(self, values: dict[str, Any]) -> bool:
        return len(self._group) == self._size and values.items() <= self._group.items()

    def new_momentum(self) -> float | None:
        """Return the group's momentum, if it is all that has changed."""
        betas = self._group.get("betas") if "betas" in self._values else None
        momentum = betas[0] if betas else self._group.get("momentum")
        if not (isinstance(momentum, float) and 0 < momentum < 1):
            return None
        return momentum if self._has(self._values_with(momentum)) else None

    def accept(self, momentum: float) -> None:
        """Count a momentum as current, which `rule` and the routines still do not have."""
        self._values = self._values_with(momentum)

    def with_momentum(self, momentum: float) -> "Group":
        return self.like(self._values_with(momentum))

    def _values_with(self, momentum: float) -> dict[str, Any]:
        if "betas" in self._values:
            return self._values | {"betas": (momentum, *self._values["betas"][1:])}
        return self._values | {"momentum": momentum}

    def _read(self) -> dict[str, Any]:
        return {name: plain(self._group.get(name)) for name in self._names}

    def kinds(self, parameters: Sequence[Tensor]) -> Iterator[tuple[Tensor, Kind]]:
        """Each of the group's parameters, with its kind."""
        for position, p in enumerate(parameters):
            yield p, Kind(tuple(p.shape), storage_of(p.dtype), position in self.auxiliary)

    def routine_for(self, kind: Kind) -> Routine:
        """Rules lay matrices out (in, out), so they see torch's axes in reverse. The formula is as torch has them."""
        rule, shape = self.rule, kind.shape[::-1] if self.rule.oriented else kind.shape
        if "auxiliary" in self._values:
            rule = rule.auxiliary() if kind.auxiliary else rule.for_hidden_layers()
        extended = self._options.extend(rule, shape, kind.storage, bool(self._values.get("maximize")))
        routine = self._routines.of(extended, shape)
        return routine._replace(formula=mirrored(routine.formula)) if self.rule.oriented else routine


def rule_of(group: Mapping[str, Any], rule: Rule) -> Rule:
    """The group's own rule, or else the optimizer's."""
    own = group.get("rule", rule)
    require_rule(own)
    return own


def completed_group(given: dict[str, Any], rule: Rule, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return a new group with all its settings. One that follows a schedule counts its "updates"."""
    group = dict(given)
    if isinstance(group.get("rule"), str):
        group["rule"] = named(group["rule"]).replace(lr=rule.lr)
    if "rule" in group:
        rule = rule_of(group, rule)
        flags = {name: defaults.get(name, usual) for name, usual in FLAGS.items()}
        # A scheduler that cycles the optimizer's betas reads those of every group, whatever its rule.
        placeholder = {"betas": ()} if "betas" in defaults else {}
        defaults = placeholder | group_defaults(rule, flags)
    if callable(group.get("lr")):  # a checkpoint can hold no function, so this goes where it is left out
        group["rule"] = rule = rule.replace(lr=group.pop("lr"))
    if "lr" in group:
        require(NonNegative, lr=plain(group["lr"]))
    elif callable(rule.lr):
        group |= {"updates": 0, "lr": float(rule.lr(0))}
        if not group["lr"]:  # from zero, a scheduler that holds the rate would look like one that changes it
            group.setdefault("initial_lr", _NEARLY_ZERO)
    for name in group.keys() & rule.settings():
        if not holds_tensor(group[name]):
            group[name] = plain(group[name])
    return dict(defaults) | group


def with_names(parameters: Any, group: int) -> list[tuple[str, Tensor]]:
    """torch wants names in every group or in none, and those of a module have them."""
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [p if isinstance(p, tuple) else (f"group{group}.{position}", p) for position, p in enumerate(listed)]


def named_parameters(groups: Groups) -> Iterator[tuple[str, Tensor]]:
    """Each parameter, with what to call it in a message."""
    for index, group in enumerate(groups):
        for position, parameter in enumerate(group["params"]):
            names = group.get("param_names", ())
            yield repr(names[position]) if position < len(names) else f"{position} of group {index}", parameter
