"""Who takes part in a comparison, and what a point of the search means for each."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

from downslope import schedules
from downslope.rules import Rule, named
from downslope.rules.scheduling import SCHEDULES
from downslope.search.tuning import Point
from downslope.settings import Count, Rate, require

DEFAULT_FIELD = (
    *("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"),
    *("adamw", "schedulefreeadamw", "muon"),
)
DEFAULT_SCHEDULE = "cosine"

Optimizers = Iterable[str | Rule] | Mapping[str, str | Rule]
BatchSize = int | Literal["full"]


class Setting(NamedTuple):
    """A rule with its peak rate and its weight decay. The trainer applies the decay, as `l2`, if the rule has none."""

    rule: Rule
    lr: float
    weight_decay: float
    l2: float


@dataclass(frozen=True)
class Contender:
    """A rule, with the schedule and batch size that it trains under. `None` is the comparison's own size."""

    rule: Rule
    schedule: str = DEFAULT_SCHEDULE
    batch_size: BatchSize | None = None

    def batch_rows(self, rows: int, usual: int) -> int:
        """Return the size of a batch when training on `rows` rows."""
        return rows if self.batch_size == "full" else min(self.batch_size or usual, rows)

    def setting_at(self, point: Point | None, rows: int, epochs: int, batches: int) -> Setting:
        """Return the setting at a point of the search, for a run of this length; for `None`, the rule as given."""
        rule, steps = self.rule, epochs * batches
        own_decay = rule.settings().get("weight_decay")
        peak = _peak(schedules.with_epoch_length(rule.lr, batches), steps)
        if point is None:
            return Setting(rule, peak, own_decay or 0.0, 0.0)

        rate = _rounded(rule.typical_lr * 10**point.rate)
        # A schedule of the user's keeps its shape.
        rule = rule.replace(lr=schedules.scaled(rule.lr, rate / (peak or 1)) if callable(rule.lr) else rate)
        # Decoupled decay acts through rate × decay × steps, and a penalty is a prior that the rows outweigh.
        unit = 1 / (rate * steps) if rule.decoupled else 1 / rows
        decay = _rounded(unit * 4 ** (point.decay - 1)) if point.decay else 0.0
        if own_decay is None:
            return Setting(rule, rate, decay, l2=decay)
        return Setting(rule.replace(weight_decay=decay), rate, decay, l2=0.0)


def field(
    optimizers: Optimizers | None = None,
    schedule_names: Iterable[str] | None = None,
    batch_sizes: Iterable[BatchSize] | None = None,
) -> dict[str, Contender]:
    """Return a contender, by label, for each combination of optimizer, schedule and batch size."""
    if optimizers is None:
        optimizers = DEFAULT_FIELD if schedule_names is None and batch_sizes is None else ["adamw"]
    rules = _labelled(optimizers)
    names = list(dict.fromkeys([DEFAULT_SCHEDULE] if schedule_names is None else _listed(schedule_names)))
    sizes = list(dict.fromkeys([None] if batch_sizes is None else _listed(batch_sizes)))
    for name in names:
        if name not in SCHEDULES:
            raise ValueError(f"There is no schedule {name!r}. Choose from: {', '.join(SCHEDULES)}.")
    for size in sizes:
        if size not in (None, "full"):
            require(Count, **{'A batch size is "full", or else it': size})

    contenders = {}
    for (label, rule), name, size in product(rules.items(), names, sizes):
        if schedule_names is not None and (callable(rule.lr) or not rule.scheduled):
            raise ValueError(f"{label} sets its own rate over time, so it cannot be given other schedules.")
        batch = "full batch" if size == "full" else f"batch {size}"
        parts = [label, *[name] * (schedule_names is not None), *[batch] * (size is not None)]
        contenders[" + ".join(parts)] = Contender(rule, name, size if size in (None, "full") else int(size))
    if not contenders:
        raise ValueError("There is nothing to compare: a list of optimizers, schedules or batch sizes is empty.")
    return contenders


def _labelled(optimizers: Optimizers) -> dict[str, Rule]:
    if isinstance(optimizers, Mapping):
        labels, rules = [str(label) for label in optimizers], [_rule(item) for item in optimizers.values()]
    else:
        rules = [_rule(item) for item in _listed(optimizers)]
        labels = [_label(rule, rules) for rule in rules]
    for label, count in Counter(labels).items():
        if count > 1:
            raise ValueError(f"{label} is in the field twice. Name it once, or give each its own label.")
    return dict(zip(labels, rules, strict=True))


def _label(rule: Rule, rules: list[Rule]) -> str:
    """Return the rule's name, with the settings that set it apart from others of its kind."""
    siblings = [other.settings() for other in rules if type(other) is type(rule)]
    apart = [
        f"{name}={value!r}"
        for name, value in rule.settings().items()
        if name not in ("lr", "weight_decay") and any(other[name] != value for other in siblings)
    ]
    return f"{rule.name}({', '.join(apart)})" if apart else rule.name


def _rule(item: object) -> Rule:
    if isinstance(item, str):
        return named(item)
    if not isinstance(item, Rule):
        raise ValueError(f"An optimizer is a name such as 'adam', or a rule such as Adam(); got {item!r}.")
    if not item.typical_lr:
        raise ValueError(f"The search for a rate cannot start from 0. Give {item.name} a positive lr.")
    return item


def _listed(items: object) -> list:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _peak(lr: Rate, steps: int) -> float:
    return float(max(map(lr, range(0, steps, 1 + steps // 1000))) if callable(lr) else lr)


def _rounded(value: float) -> float:
    """Three digits are plenty, and what is reported is then exactly what was run."""
    return round(value, 2 - math.floor(math.log10(value)))
