"""Schedules by name, for whoever knows the length of a run and is given only a peak rate."""

from collections.abc import Callable

from downslope import schedules
from downslope.rules.rule import Rule
from downslope.settings import Rate

SCHEDULES: dict[str, Callable[[float, int], Rate]] = {
    "constant": lambda lr, steps: lr,
    "cosine": lambda lr, steps: schedules.cosine(lr, steps, warmup=steps // 10),
    "linear": schedules.linear,
    "exponential": lambda lr, steps: schedules.exponential(lr, 0.01 ** (1 / steps)),
    "invscaling": lambda lr, steps: schedules.inverse_sqrt(lr, warmup=steps // 20),
    "one_cycle": schedules.one_cycle,
}


def scheduled(rule: Rule, steps: int, shape: str = "cosine") -> Rule:
    """Return the rule with its rate as the peak of a schedule, unless it has one already or wants none."""
    if callable(rule.lr) or not rule.scheduled:
        return rule
    return rule.replace(lr=SCHEDULES[shape](rule.lr, steps))
