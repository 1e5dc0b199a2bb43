"""The steps of L-BFGS, and when they end."""

import math
from functools import partial

import numpy as np

from downslope.arrays.minimize.objective import Measurement, Objective
from downslope.arrays.minimize.quasi_newton.caution import Caution
from downslope.arrays.minimize.quasi_newton.curvature import Curvature, rows_for
from downslope.arrays.minimize.quasi_newton.flat import Flat, rows_of
from downslope.arrays.minimize.quasi_newton.line_search import OBSTACLES, SearchLine
from downslope.arrays.minimize.quasi_newton.space import Box, Point
from downslope.arrays.minimize.quasi_newton.step import Walk, advance, begin
from downslope.arrays.minimize.result import Ending
from downslope.arrays.minimize.trail import Trail
from downslope.arrays.trees import rebuild
from downslope.kernels.runtime.cpython import holding_gil
from downslope.kernels.runtime.pointers import address_of

_NOISE_CHECK = 20  # a run that lasts this many steps can afford one call twice
_PATIENCE = 20  # idle steps
_RUNAWAY = 1e30


def descend(objective: Objective, tol: float, trail: Trail) -> Ending:
    """Step until the gradient is small, no step helps, or the gradient turns out to be noisy."""
    with np.errstate(all="ignore"):  # trial points may overflow, in the user's function too
        descent = _Descent(objective)
        cause = descent.take_steps(tol, trail)
    return Ending(descent.measurement(), cause, "L-BFGS")


class _Descent:
    """Owns a `Walk`, which has begun."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._walk = objective, Walk()
        self._flat = Flat(objective, self._walk.space)
        self._evaluate = self._flat.evaluate  # compiled code holds only its address
        self._walk.space.function = id(self._evaluate)
        self._allocate(self._walk, self._walk.space.size)
        holding_gil(begin)(address_of(self._walk))
        self._here = self._walk.line.origin
        self._first_norm, self._parts = self._here.norm, self._flat.views(self._x)

    def _allocate(self, walk: Walk, size: int) -> None:
        """Memory that is never written, such as that of limits on a large point, costs nothing."""
        rows = rows_for(size)
        vectors, pairs, alphas = self._memory = np.zeros((15, size)), np.empty((2, rows, size)), np.empty(rows)
        self._x, self._gradient, scales = vectors[:3]
        scales[:] = 1
        x_at, gradient_at, scales_at, *spare = rows_of(vectors)
        new = spare.pop
        short, doubted = Point(new(), new()), Point(new(), new())
        walk.line = SearchLine(Point(x_at, gradient_at), direction=new(), step=new(), short=short, doubted=doubted)
        s, y = rows_of(pairs)
        walk.curvature = Curvature(rows, s, y, address_of(alphas), s_squares=new(), y_squares=new(), scales=scales_at)
        walk.caution = Caution(is_blind=not self._objective.with_value, recent_moves=new())
        walk.space.limits, walk.change = Box(low=new(), high=new()), new()

    def take_steps(self, tol: float, trail: Trail) -> str | None:
        """Return the cause of ending, or None if the gradient is small."""
        walk, here, caution = self._walk, self._here, self._walk.caution
        if math.isnan(here.norm):
            return "bad start"
        step, point = partial(holding_gil(advance), address_of(walk)), partial(self._flat.tree, self._parts)
        too_far, too_steep = _RUNAWAY * (1 + math.sqrt(self._x.dot(self._x))), _RUNAWAY * here.norm
        for _ in range(trail.steps_left):
            if here.norm <= tol:
                return None
            if trail.steps == _NOISE_CHECK and self._is_noisy():
                return "noise"
            value = here.value if self._objective.with_value else None
            if walk.idle > _PATIENCE or not step():
                return self._why_stalled()
            if trail.stops_after_step(value, point):
                return "callback"
            if caution.longest > too_far or here.norm > too_steep:
                return "no bottom"
        return None if here.norm <= tol else "unfinished"

    def measurement(self) -> Measurement:
        gradient = rebuild(self._objective.start, iter(self._flat.views(self._gradient.copy())))
        value = self._here.value if self._objective.with_value else None
        return Measurement(self._flat.tree(self._parts), value, gradient, self._here.norm)

    def _is_noisy(self) -> bool:
        """Whether the function answers differently at one point, by more than a parallel sum's rounding would."""
        self._flat.x[:] = self._x
        self._flat.evaluate()
        change = self._flat.gradient - self._gradient
        return math.sqrt(change.dot(change)) > self._rounding()

    def _why_stalled(self) -> str:
        if self._is_noisy():
            return "noise"
        if self._here.norm < self._rounding():
            return "rounding"
        return OBSTACLES[self._walk.line.obstacle] or "kink"

    def _rounding(self) -> float:
        """The size of gradient that rounding may account for."""
        return math.sqrt(self._walk.space.precision) * self._first_norm
