"""The loop around an `Optimizer`."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from downslope.arrays.minimize.objective import Measurement, Objective
from downslope.arrays.minimize.points import copied, difference, leaves, norm
from downslope.arrays.minimize.result import Ending
from downslope.arrays.minimize.trail import Trail
from downslope.arrays.optimizer import Optimizer
from downslope.arrays.trees import rebuild
from downslope.rules import Rule
from downslope.rules.rule import has_evaluation_weights
from downslope.schedules import with_epoch_length
from downslope.stepping.guard import NonFiniteError

_BLOW_UP = 1e4  # a gradient that ends this many times larger than it began has diverged, even while finite
_LAST_STEPS = 40  # these tell a run that circles from one that crawls


class RunOptions(NamedTuple):
    """The tolerance, and the keywords for `Optimizer`."""

    tol: float
    options: dict[str, Any]


def descend(objective: Objective, start: Any, rule: Rule, settings: RunOptions, trail: Trail) -> Ending:
    """Step by a rule until the gradient is small, or the steps run out."""
    run = RuleRun(objective, start, rule, settings)
    cause = run.take_steps(trail)
    measurement = run.verdict or objective.measurement(run.point())
    if math.isnan(measurement.norm) or cause == "high rate":
        is_finite = math.isfinite(measurement.norm + (measurement.value or 0))
        cause = "high rate" if trail.steps or is_finite else "bad start"
    elif cause != "callback" and measurement.norm > _BLOW_UP * (1 + run.first_norm):
        cause = "high rate"
    elif cause != "callback" and measurement.norm <= settings.tol:
        cause = None
    rate = "on a schedule" if callable(rule.lr) else f"at a rate of {rule.lr:g}"
    return Ending(measurement, cause, f"{type(rule).__name__} {rate}", rule)


class RuleRun:
    """Takes the steps, and reads the point that would be handed back only when that may end them.

    Attributes:
        verdict: the measurement that ended the steps, if one did.
    """

    def __init__(self, objective: Objective, start: Any, rule: Rule, settings: RunOptions) -> None:
        self._objective, self._tol, self._x = objective, settings.tol, copied(start)
        per_epoch, options = objective.batches.per_epoch, dict(settings.options)
        if isinstance(groups := options["groups"], Mapping):
            options["groups"] = {pattern: _by_epoch(change, per_epoch) for pattern, change in groups.items()}
        self._optimizer = Optimizer(self._x, _by_epoch(rule, per_epoch), bounds=objective.bounds, **options)
        self._averages = options["average"] is not None or has_evaluation_weights(rule)
        self._watch = _Watch(objective, leaves(self._x), settings.tol)
        self.first_norm = math.inf
        self.verdict: Measurement | None = None

    def take_steps(self, trail: Trail, judge_epochs: bool = True) -> str | None:
        """Return the cause of stopping, as far as the steps show it."""
        objective, x, step, point = self._objective, self._x, self._optimizer.step, self.point
        limit, per_epoch = trail.steps_left, objective.batches.per_epoch
        due, late_points = per_epoch if judge_epochs else limit, []
        late = (limit - _LAST_STEPS, limit - 1) if limit >= _LAST_STEPS else ()
        call, sees_small, stops = objective.call, self._watch.sees_small, trail.stops_after_step
        copy = x.copy if isinstance(x, np.ndarray) else partial(copied, x)
        for done, batch in zip(range(limit), objective.batches.shuffled(), strict=False):
            value, gradient = call(copy(), batch)
            if not done:
                self.first_norm = norm(objective.checked(gradient))
            if value is not None and not math.isfinite(value):
                return "high rate"
            # One batch says little about the rest, and a pass over them all costs an epoch: space those out.
            is_worth_judging = done == due if per_epoch > 1 else sees_small(gradient)
            if is_worth_judging:
                due += per_epoch * (1 + done // per_epoch // 4)
                gradient = rebuild(x, map(np.copy, objective.checked(gradient)))
                if (measurement := objective.measurement(point())).norm <= self._tol:
                    self.verdict = measurement
                    return None
            if done in late:
                late_points.append(copy())
            try:
                step(gradient)
            except NonFiniteError:
                return "high rate"
            if stops(value, point):
                return "callback"
        return self._why_unfinished(late_points)

    def point(self) -> Any:
        """Return a copy of the point that would be handed back."""
        point = self._optimizer.evaluation_weights()
        if self._averages and self._objective.batches.per_epoch == 1:
            # An average only nears a bound that the steps rest on, and would never be judged to be there.
            for name, average, stepped in zip(self._objective.arrays, leaves(point), leaves(self._x), strict=True):
                if limits := self._objective.limits.get(name):
                    np.copyto(average, stepped, where=(stepped == limits.low) | (stepped == limits.high))
        return point

    def _why_unfinished(self, late_points: list[Any]) -> str:
        if self._optimizer.rule.settings().get("weight_decay"):
            return "decay"
        if self._objective.batches.per_epoch > 1:
            return "noise"
        if not late_points:
            return "crawling"
        headway, stride = (norm(difference(self._x, point)) for point in late_points)
        return "circling" if headway < stride * _LAST_STEPS / 4 else "crawling"


class _Watch:
    """Tells whether a gradient is small. Its largest element, when last looked for, usually settles that alone."""

    def __init__(self, objective: Objective, points: list[np.ndarray], tol: float) -> None:
        self._objective, self._points, self._tol = objective, points, tol
        self._watch(0, 0)

    def sees_small(self, gradient: Any) -> bool:
        parts, index = self._objective.read(gradient), self._index
        part = parts[self._leaf]
        large = isinstance(part, np.ndarray) and part.size > index and abs(part.item(index)) > self._tol
        if large and self._is_off_its_bounds():
            return False
        parts = [np.zeros(()) if part is None else np.asarray(part) for part in parts]
        parts = self._objective.projected(self._points, parts)
        norms = [norm([part]) for part in parts]
        if math.hypot(*norms) <= self._tol:
            return True
        if max(norms) > 10 * self._tol:  # below that, few elements are above it
            leaf = norms.index(max(norms))
            self._watch(leaf, int(abs(parts[leaf]).argmax()))
        return False

    def _is_off_its_bounds(self) -> bool:
        low, high = self._range or (-math.inf, math.inf)
        return low < self._points[self._leaf].item(self._index) < high

    def _watch(self, leaf: int, index: int) -> None:
        self._leaf, self._index, point = leaf, index, self._points[leaf]
        limits = self._objective.limits.get(list(self._objective.arrays)[leaf]) if point.size else None
        self._range = limits and [np.broadcast_to(side, point.shape).item(index) for side in limits]


def _by_epoch(rule: Any, updates: int) -> Any:
    """Tell the schedule of a rule, or of a group's settings, how long an epoch is."""
    if isinstance(rule, Rule):
        return rule.replace(lr=with_epoch_length(rule.lr, updates))
    return {name: with_epoch_length(value, updates) for name, value in dict(rule).items()}
