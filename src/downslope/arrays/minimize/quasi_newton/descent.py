"""The steps of L-BFGS, and when they end."""

import math
from functools import partial

import numpy as np

from downslope.arrays.minimize.objective import Objective
from downslope.arrays.minimize.quasi_newton import scipy_opening
from downslope.arrays.minimize.quasi_newton.caution import Caution, keeping_signs, steepest_step
from downslope.arrays.minimize.quasi_newton.curvature import Curvature
from downslope.arrays.minimize.quasi_newton.flat import Flat, Point
from downslope.arrays.minimize.quasi_newton.line_search import Found, LineSearch
from downslope.arrays.minimize.result import Ending
from downslope.arrays.minimize.trail import Trail

_UNEVEN = 3.0  # the evidence of uneven scales at which SciPy's method, which ignores them, is left
_NOISE_CHECK = 20  # a run that lasts this many steps can afford one call twice
_PATIENCE = 20  # steps that neither move the point nor shrink the gradient
_NO_MOVE = 100  # roundings
_SETTLED = 0.01  # signs may change once all but this share of the gradient presses for it
_RUNAWAY = 1e30


def descend(objective: Objective, tol: float, trail: Trail) -> Ending:
    """Step until the gradient is small, no step helps, or the gradient turns out to be noisy."""
    flat, methods = Flat(objective), []
    with np.errstate(all="ignore"):  # trial points may overflow, in the user's function too
        descent = _Descent(flat, tol, trail)
        if objective.with_value and scipy_opening.suits(flat) and not descent.is_over():
            scipy_opening.run(flat, descent.point, descent.follow_scipy)
            methods += ["SciPy's L-BFGS-B"] * bool(trail.steps)
        opening_steps = trail.steps
        while not descent.is_over():
            descent.step()
    methods += ["L-BFGS"] * (trail.steps > opening_steps or not methods)
    return Ending(flat.reading(descent.point), descent.cause, " and then ".join(methods))


class _Descent:
    """The present point, what the way there has shown, and the cause of failing once there is one."""

    def __init__(self, flat: Flat, tol: float, trail: Trail) -> None:
        self._flat, self._tol, self._trail = flat, tol, trail
        self.point = self._start = flat.start()
        self.cause = "bad start" if math.isnan(self.point.norm) else None
        flat.limits = keeping_signs(self.point.x, flat.bounds)
        self._curvature = Curvature(flat.size)
        self._caution = Caution(self.point)
        self._least_norm, self._idle = self.point.norm, 0

    def is_over(self) -> bool:
        if not self.cause and self.point.norm > self._tol and not self._trail.steps_left:
            self.cause = "unfinished"
        return bool(self.cause) or self.point.norm <= self._tol

    def follow_scipy(self, point: Point) -> bool:
        """Take a step that SciPy found, and return whether it should go on."""
        limits = self._flat.limits
        self._move(point)
        return limits is self._flat.limits and not self.is_over() and self._curvature.unevenness < _UNEVEN

    def step(self) -> None:
        found = self._search()
        if found.point is None and (self._curvature.pairs or self._keeps_signs):
            self._free_signs()
            self._curvature.forget()
            found = self._search()
        if found.point is not None:
            self._move(found.point)
        if not self.is_over() and (found.point is None or self._idle > _PATIENCE):
            self.cause = self._why_stalled(found.obstacle)

    def _search(self) -> Found:
        direction = self._newton_direction() if self._curvature.pairs else None
        if direction is None:
            direction = steepest_step(self.point)
        return LineSearch(self._flat, self.point, direction, self._caution).run()

    def _newton_direction(self) -> np.ndarray | None:
        point, limits = self.point, self._flat.limits
        direction = self._curvature.newton_step(point.projected)
        if limits:
            direction *= (point.projected == point.gradient) & ~limits.resists(point.x, -direction)
        return direction if -math.inf < direction.dot(point.projected) < 0 else None

    def _move(self, point: Point) -> None:
        before, self.point = self.point, point
        step, change = point.x - before.x, point.gradient - before.gradient
        if self._flat.limits:
            change *= step != 0  # the curvature is that of the variables that are free
        self._curvature.learn(step, change)
        length = math.sqrt(step.dot(step))
        self._caution.note(step, length)
        if self._keeps_signs and math.sqrt(point.projected.dot(point.projected)) < _SETTLED * point.norm:
            self._free_signs()
        if point.norm < self._least_norm:
            self._least_norm, self._idle = point.norm, 0
        else:
            self._idle += length <= _NO_MOVE * self._flat.precision * math.sqrt(point.x.dot(point.x))

        if self._trail.stops_after_step(before.value, partial(self._flat.tree, point.x)):
            self.cause = "callback"
        elif length == self._caution.longest and self._has_run_away():
            self.cause = "no bottom"
        elif self._trail.steps == _NOISE_CHECK and not self.is_over() and self._is_noisy():
            self.cause = "noise"

    @property
    def _keeps_signs(self) -> bool:
        return self._flat.limits is not self._flat.bounds

    def _free_signs(self) -> None:
        self._flat.limits = self._flat.bounds
        self.point = self._flat.point(self.point.x, self.point.value, self.point.gradient)

    def _has_run_away(self) -> bool:
        far = self._caution.longest > _RUNAWAY * (1 + abs(self._start.x).max())
        return far or self.point.norm > _RUNAWAY * self._start.norm

    def _is_noisy(self) -> bool:
        """Whether the function answers differently at one point, by more than a parallel sum's rounding would."""
        change = self._flat.at(self.point.x).gradient - self.point.gradient
        return float(np.linalg.norm(change)) > math.sqrt(self._flat.precision) * self._start.norm

    def _why_stalled(self, obstacle: str | None) -> str:
        if self._is_noisy():
            return "noise"
        if self.point.norm < math.sqrt(self._flat.precision) * self._start.norm:
            return "rounding"
        return obstacle or "kink"
