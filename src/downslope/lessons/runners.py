"""One rule's way over a surface."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from downslope.lessons.surfaces import Surface
from downslope.rules import Rule

_NUDGE = 6e-6  # the cube root of float64's precision, where rounding and curvature cost the same


@dataclass(frozen=True, eq=False)
class Runner:
    """A rule's points, shaped (steps + 1, 2), and the function's value at each. They end at the goal."""

    rule: Rule
    path: np.ndarray
    values: np.ndarray
    diverged: bool
    stuck: bool  # at rest, or no lower for the last third of its steps
    steps: int | None = None
    chosen: Literal["given", "staged", "tuned"] = "given"  # how its rate came about

    def until(self, goal: float | None) -> "Runner":
        """Return the runner stopped where it first reaches a goal, if it does."""
        if goal is None or not (reached := np.flatnonzero(self.values <= goal)).size:
            return self
        end = int(reached[0]) + 1
        return replace(self, path=self.path[:end], values=self.values[:end], diverged=False, stuck=False, steps=end - 1)

    @property
    def rate(self) -> str:
        """The rate in words."""
        if callable(self.rule.lr):
            return "scheduled rate"
        return f"rate {self.rule.lr:g}" if self.chosen == "given" else f"{self.chosen} rate {self.rule.lr:g}"

    @property
    def outcome(self) -> str:
        """How it ended, in words."""
        if self.steps is not None:
            return f"{self.steps:,} step{'s' * (self.steps != 1)}"
        if self.diverged:
            return "diverged"
        return "stuck" if self.stuck else f"not there after {len(self.path) - 1:,}"


def caveat(runners: Iterable[Runner]) -> str:
    """Return what a reader must know before comparing the counts, if anything."""
    if any(runner.chosen == "staged" for runner in runners):
        return "Staged rates are set to show each idea, so the counts are no ranking. Tuning finds the fastest rates."
    return ""


def run(surface: Surface, rule: Rule) -> Runner:
    """Follow a rule until it reaches the goal, diverges or runs out of steps."""
    from downslope.arrays.minimize import minimize

    values = [height(surface, *surface.start)]
    goal = -math.inf if surface.goal is None else surface.goal

    def is_over(point: np.ndarray, steps: int) -> bool:
        values.append(height(surface, *point))
        return not goal < values[-1] < math.inf

    with np.errstate(all="ignore"):
        # No tolerance: a runner that lingers on a saddle or a plateau may yet get away.
        result = minimize(
            partial(_slope, surface), surface.start, rule, surface.steps, tol=0, callback=is_over, record_path=True
        )
    finite = np.isfinite(values)
    diverged = result.status == "diverged" or not finite.all()
    lowest = np.minimum.accumulate(values)
    whole_fall, late_fall = lowest[0] - lowest[-1], lowest[len(lowest) * 2 // 3 - 1] - lowest[-1]
    stuck = result.success or bool(late_fall < 1e-4 * whole_fall)
    return Runner(rule, result.path[finite], np.array(values)[finite], diverged, stuck).until(surface.goal)


def height(surface: Surface, x: float, y: float) -> float:
    """Return the function's value, or NaN where `math` finds it too large or undefined."""
    try:
        return float(surface.function(np.float64(x), np.float64(y)))
    except (ArithmeticError, ValueError):
        return math.nan


def _slope(surface: Surface, point: np.ndarray) -> np.ndarray:
    x, y = point.tolist()
    dx, dy = _NUDGE * max(1, abs(x)), _NUDGE * max(1, abs(y))
    across = height(surface, x + dx, y) - height(surface, x - dx, y)
    up = height(surface, x, y + dy) - height(surface, x, y - dy)
    return np.array([across / (2 * dx), up / (2 * dy)])
