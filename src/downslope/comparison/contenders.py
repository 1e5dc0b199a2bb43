"""Who takes part in a comparison, and what a point of the search means for each."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, NamedTuple

from downslope import schedules
from downslope.comparison.search.axes import DECAY, RATE, Axis, Point, Search, axis_for, wanted_axes, with_value
from downslope.rules import Rule, named
from downslope.rules.scanning import rounded
from downslope.rules.scheduling import SCHEDULES
from downslope.settings import Count, Rate, require

DEFAULT_FIELD = (
    *("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"),
    *("adamw", "schedulefreeadamw", "muon", "soap"),
)
DEFAULT_SCHEDULE = "cosine"

Optimizers = Iterable[Any] | Mapping[str, Any]
BatchSize = int | Literal["full"]


class Setting(NamedTuple):
    """What one run trains with, before its schedule is applied.

    Attributes:
        lr: The peak rate.
        l2: The weight decay again, if the rule has no such setting and leaves it to the trainer.
        others: The values on the axes that the user opened.
    """

    rule: Rule
    lr: float
    weight_decay: float
    l2: float
    others: dict[str, Any]


@dataclass(frozen=True)
class Contender:
    """A rule, with the settings to search, and the schedule and batch size that it trains under.

    A `batch_size` of `None` is the workload's own.
    """

    rule: Rule
    axes: tuple[Axis, ...] = (RATE, DECAY)
    schedule: str = DEFAULT_SCHEDULE
    batch_size: BatchSize | None = None

    def setting_at(
        self, point: Point | None, steps: int, penalty: float, epoch: int | None = None, full: int | None = None
    ) -> Setting:
        """Return the setting at a point of the search; for `None`, the rule as given.

        Args:
            steps: The length of the run.
            penalty: A moderate weight decay for a rule that adds it to the gradient.
            epoch: The number of steps in one, if the run has epochs.
            full: The length of a full run, if this one is shorter.
        """
        given = self.rule.settings()
        full = full or steps
        peak = _peak(_counting_steps(self.rule.lr, epoch), full)
        values = {RATE.name: peak, DECAY.name: given.get(DECAY.name) or 0.0}
        for axis, position in zip(self.axes, point, strict=True) if point is not None else ():
            if axis.is_the_users:
                values |= with_value(given | values, axis, position)
            elif axis.name == RATE.name:
                values[RATE.name] = rounded(self.rule.typical_lr * 10**position)
            else:
                # Decoupled decay acts through rate × decay × steps.
                moderate = 1 / (values[RATE.name] * steps) if self.rule.decoupled else penalty
                values[DECAY.name] = rounded(moderate * (4**position - 1) / 3)

        rate, decay = values.pop(RATE.name), values.pop(DECAY.name)
        rule = self.rule.replace(**values)
        if rate != peak:  # a schedule of the user's keeps its shape
            factor = rate / (peak or 1)
            rule = rule.replace(lr=schedules.scaled(rule.lr, factor) if callable(rule.lr) else rate)
        if callable(rule.lr) and steps < full:
            rule = rule.replace(lr=_hastened(_counting_steps(rule.lr, epoch), full / steps))
        if DECAY.name not in given:
            return Setting(rule, rate, decay, decay, values)
        return Setting(rule.replace(weight_decay=decay), rate, decay, 0.0, values)


def rule_from(item: object) -> Rule:
    """Return the rule that a name stands for, or a rule itself."""
    if isinstance(item, str):
        return named(item)
    if not isinstance(item, Rule):
        raise ValueError(f"An optimizer is a name such as 'adam', or a rule such as Adam(); got {item!r}.")
    return item


def field(
    optimizers: Optimizers | None = None,
    schedule_names: Iterable[str] | None = None,
    batch_sizes: Iterable[BatchSize] | None = None,
    search: Search | None = None,
    *,
    adopt: Callable[[object], Rule] = rule_from,
    has_l2: bool = True,
) -> dict[str, Contender]:
    """Return a contender, by label, for each combination of optimizer, schedule and batch size.

    Args:
        adopt: Turns each optimizer into a rule.
        has_l2: Whether the workload can decay the weights for a rule that cannot.
    """
    if optimizers is None:
        optimizers = DEFAULT_FIELD if schedule_names is None and batch_sizes is None else ["adamw"]
    rules = _labelled(optimizers, adopt)
    names = list(dict.fromkeys([DEFAULT_SCHEDULE] if schedule_names is None else _listed(schedule_names)))
    sizes = list(dict.fromkeys([None] if batch_sizes is None else _listed(batch_sizes)))
    for name in names:
        if name not in SCHEDULES:
            raise ValueError(f"There is no schedule {name!r}. Choose from: {', '.join(SCHEDULES)}.")
    for size in sizes:
        if size not in (None, "full"):
            require(Count, **{'A batch size is "full", or else it': size})
    if not (rules and names and sizes):
        raise ValueError("There is nothing to compare: a list of optimizers, schedules or batch sizes is empty.")

    axes, contenders = _axes(rules, wanted_axes(search), has_l2), {}
    for (label, rule), name, size in product(rules.items(), names, sizes):
        if schedule_names is not None and (callable(rule.lr) or not rule.scheduled):
            raise ValueError(f"{label} sets its own rate over time, so it cannot be given other schedules.")
        parts = [label] if schedule_names is None else [label, name]
        if size is not None:
            parts.append("full batch" if size == "full" else f"batch {size}")
        batch_size = size if size in (None, "full") else int(size)
        contenders[" + ".join(parts)] = Contender(rule, axes[label], name, batch_size)
    return contenders


def _axes(rules: Mapping[str, Rule], wanted: list[Axis], has_l2: bool) -> dict[str, tuple[Axis, ...]]:
    """Return the axes of each rule. One that lacks a setting spends its effort on the others."""
    always = {RATE.name: 0.0, DECAY.name: 0.0} if has_l2 else {RATE.name: 0.0}
    axes = {}
    for label, rule in rules.items():
        if not rule.typical_lr:
            raise ValueError(f"The search for a rate cannot start from 0. Give {rule.name} a positive lr.")
        applied = [axis_for(axis, rule.settings() | always) for axis in wanted]
        axes[label] = tuple(axis for axis in applied if axis)
    found = {axis.name for own in axes.values() for axis in own}
    for axis in wanted:
        if axis.is_the_users and axis.name not in found:
            known = sorted({name for rule in rules.values() for name in rule.settings()})
            raise ValueError(f"No contender has a setting {axis.name!r} to search. They have: {', '.join(known)}.")
    return axes


def _labelled(optimizers: Optimizers, adopt: Callable[[object], Rule]) -> dict[str, Rule]:
    if isinstance(optimizers, Mapping):
        rules = [adopt(item) for item in optimizers.values()]
        labels = [str(label) for label in optimizers]
    else:
        rules = [adopt(item) for item in _listed(optimizers)]
        labels = [_label(rule, rules) for rule in rules]
    for label, count in Counter(labels).items():
        if count > 1:
            raise ValueError(f"{label} is in the field twice. Name it once, or give each its own label.")
    return dict(zip(labels, rules, strict=True))


def _label(rule: Rule, rules: list[Rule]) -> str:
    """Return the rule's name, with the settings that set it apart from others of its kind."""
    siblings = [other.settings() for other in rules if other.name == rule.name]
    apart = [
        f"{name}={value!r}"
        for name, value in rule.settings().items()
        if name not in (RATE.name, DECAY.name) and any(other.get(name) != value for other in siblings)
    ]
    return f"{rule.name}({', '.join(apart)})" if apart else rule.name


def _listed(items: object) -> list:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _counting_steps(lr: Rate, epoch: int | None) -> Any:
    return lr if epoch is None else schedules.with_epoch_length(lr, epoch)


def _hastened(schedule: Callable[[int], float], factor: float) -> Callable[[int], float]:
    """A short run goes through the whole of the user's schedule, as it does through ours."""
    return lambda step: schedule(int(step * factor))


def _peak(lr: Rate, steps: int) -> float:
    return float(max(map(lr, range(0, steps, 1 + steps // 1000))) if callable(lr) else lr)
