"""Finds a rule's rate by short runs, each with its whole schedule."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from downslope.arrays.bounds import confine
from downslope.arrays.minimize import by_rule
from downslope.arrays.minimize.objective import Objective
from downslope.arrays.minimize.points import copied, difference, dot, leaves, norm
from downslope.arrays.minimize.result import Ending
from downslope.arrays.minimize.trail import Trail
from downslope.arrays.optimizer import Optimizer
from downslope.arrays.trees import named_leaves
from downslope.rules import Rule
from downslope.rules.scanning import beside_best, best_of, rounded
from downslope.rules.scheduling import scheduled
from downslope.stepping.guard import NonFiniteError

_SHORTENING, _SHORTEST, _LONGEST = 10, 30, 1000
_LOWERING = 0.25  # the power of that shortening by which the best pilot's rate is lowered
_THROWN = 1e12  # a pilot that ends so many first steps away has diverged, even while finite
_MOST_PILOTS = 12
_FIRST_MOVE = 0.1  # the search is centred on the rate whose first step is this share of the point's size
_SCAN, _STEP, _REACH = (0.0, -1.0, 1.0), 0.5, 12.0  # in powers of ten from that rate
_STEPS_PER_SAMPLED_BATCH = 4

# Advice to change the rate is no use to someone who gave none.
_OUR_OWN_RATE: dict[str | None, str] = {"high rate": "no rate", "crawling": "unfinished", "circling": "unfinished"}


def descend(objective: Objective, start: Any, rule: Rule, settings: by_rule.RunOptions, trail: Trail) -> Ending:
    """Find a rate for a rule, and step by it."""
    steps = max(trail.steps_left, 1)
    pilots = _Pilots(objective, start, rule, settings, steps)
    with np.errstate(all="ignore"):  # some pilots are meant to fail
        rate, length = pilots.search()
    ending = by_rule.descend(objective, start, scheduled(pilots.rule.replace(lr=rate), length), settings, trail)
    choice = f"{type(rule).__name__} at a {'peak ' * rule.scheduled}rate of {rate:g}"
    method = f"{choice} (from {len(pilots.heights)} pilot runs of {pilots.length} steps)"
    return ending._replace(method=method, cause=_OUR_OWN_RATE.get(ending.cause, ending.cause))


class _Pilots:
    """Short runs from one start, judged on one sample of the data."""

    def __init__(self, objective: Objective, start: Any, rule: Rule, settings: by_rule.RunOptions, steps: int) -> None:
        self._objective, self._start, self._settings, self._steps = objective, start, settings, steps
        self.length = min(max(steps // _SHORTENING, _SHORTEST), _LONGEST, steps)
        self._sample = objective.batches.sample(max(1, self.length // _STEPS_PER_SAMPLED_BATCH))
        self._first_move = _FIRST_MOVE * (_typical_size(leaves(start)) or 1)
        self.rule = rule
        self.heights: dict[float, float] = {}
        self._converged: set[float] = set()
        self._best: tuple[float, Any] | None = None  # its position, and the point where it ended

    def search(self) -> tuple[float, int]:
        """Return the rate, and the length of its schedule."""
        _, batch = self._sample[0]
        gradient = leaves(self._objective.measurement(self._start, [(1.0, batch)]).gradient)
        self.rule = _for_gradients_like(gradient, self.rule)
        centre = self._central_rate(gradient)
        positions, best = list(_SCAN), 0.0
        while positions and len(self.heights) < _MOST_PILOTS:
            for position in positions:
                self._try(position, rounded(centre * 10**position))
            best = best_of(self.heights, 0)
            if best in self._converged:
                return rounded(centre * 10**best), self.length
            positions = beside_best(self.heights, _SCAN, _STEP, -_REACH, _REACH)
        # A longer run has more time to arrive, and more noise to lose.
        return rounded(centre * 10**best * (self.length / self._steps) ** _LOWERING), self._steps

    def _central_rate(self, gradient: list[np.ndarray]) -> float:
        """One step shows how far the rule moves at its usual rate, whether or not that depends on the gradient."""
        usual = self.rule.typical_lr
        if usual == 1:  # Adadelta and Prodigy size their own steps, from a tiny first one
            return usual
        moved = leaves(copied(self._start))
        with suppress(NonFiniteError):
            Optimizer(moved, self.rule).step(gradient)
        return usual * self._first_move / (_typical_size(difference(moved, self._start)) or self._first_move)

    def _try(self, position: float, rate: float) -> None:
        rule = scheduled(self.rule.replace(lr=rate), self.length)
        run = by_rule.RuleRun(self._objective, self._start, rule, self._settings)
        cause = run.take_steps(Trail(self._start, self.length), judge_epochs=False)
        end = run.point()
        diverged = cause == "high rate" or not norm(difference(end, self._start)) < _THROWN * self._first_move
        height = math.inf if diverged else self._height(position, end)
        self.heights[position] = height if math.isfinite(height) else math.inf
        if cause is None:
            self._converged.add(position)
        if math.isfinite(height) and position == best_of(self.heights, 0):
            self._best = position, end
            if not self._objective.with_value:
                self.heights = {other: above - height for other, above in self.heights.items()}

    def _height(self, position: float, end: Any) -> float:
        """Return the function's value, or without one its rise from the end of the best pilot."""
        if self._objective.with_value:
            return self._objective.measurement(end, self._sample).value or 0.0
        if self._best is None:
            return 0.0
        best_position, best_end = self._best
        is_bolder = position > best_position
        timid, bold = (best_end, end) if is_bolder else (end, best_end)
        rise = self._rise(timid, bold, crowding=2)
        if rise < 0:  # a wall just beside the timid end is easily missed, so a higher rate must win a closer look
            rise = self._rise(timid, bold, crowding=4)
        return rise if is_bolder else -rise

    def _rise(self, near: Any, far: Any, crowding: int) -> float:
        """Integrate the gradient along a line, exactly for a quartic. The nodes crowd the near end, by this power."""
        line, rise = difference(far, near), 0.0
        for node, weight in zip(*np.polynomial.legendre.leggauss(2 * crowding), strict=True):
            root = float(node + 1) / 2
            point = copied(near)
            for array, change in zip(leaves(point), line, strict=True):
                array += root**crowding * change
            confine(dict(named_leaves(point)), self._objective.limits)  # against rounding
            slope = dot(leaves(self._objective.measurement(point, self._sample).gradient), line)
            rise += slope * weight / 2 * crowding * root ** (crowding - 1)
        return rise


def _for_gradients_like(gradient: list[np.ndarray], rule: Rule) -> Rule:
    """Drop the decay, which would move the minimum, and keep `eps` as small beside these gradients as it is meant."""
    settings, size = rule.settings(), _typical_size(gradient)
    if "weight_decay" in settings:
        rule = rule.replace(weight_decay=0.0)
    if isinstance(settings.get("eps"), float) and 0 < size < math.inf:
        rule = rule.replace(eps=rounded(settings["eps"] * size))
    return rule


def _typical_size(arrays: list[np.ndarray]) -> float:
    return norm(arrays) / math.sqrt(sum(array.size for array in arrays) or 1)
