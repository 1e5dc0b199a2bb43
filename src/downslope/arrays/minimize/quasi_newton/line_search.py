"""How far to go along a direction, judged by the slope, and by the value too if there is one."""

import math
from typing import NamedTuple

import numpy as np

from downslope.arrays.minimize.quasi_newton.caution import GROWTH, Caution, changes_evenly
from downslope.arrays.minimize.quasi_newton.flat import Flat, Point

_MOST_TRIALS = 30
# A trial's slope is measured as a share of the slope at the start. Between these two, the step is taken: they are
# the approximate Wolfe conditions of Hager and Zhang (2005), which for a parabola ensure that the value fell.
_STILL_STEEP, _TOO_FAR_UP = 0.9, -0.8
_STEEPENING = 1.5
_ENOUGH_FALL = 0.01
_VALUE_NOISE = 1e-6


class Found(NamedTuple):
    """The point to go to, if any, and the obstacle that last turned the search back: one of `result.CAUSES`."""

    point: Point | None
    obstacle: str | None


class _Trial(NamedTuple):
    length: float
    point: Point
    promise: float  # the change in value if the slope had held
    slope: float  # NaN where it is no guide


class LineSearch:
    """A search along a line, which bends where it meets a bound."""

    def __init__(self, flat: Flat, origin: Point, direction: np.ndarray, caution: Caution) -> None:
        self._flat, self._origin, self._direction, self._caution = flat, origin, direction, caution
        self._short = _Trial(0.0, origin, 0.0, 1.0)

    def run(self) -> Found:
        """Lengthen a step that is too short until one is too long, and then close in."""
        trial = self._try(self._caution.opening(self._direction))
        long: _Trial | None = None
        obstacle, doubted = None, False
        for _ in range(_MOST_TRIALS):
            if trial is None:
                return self._found(obstacle or "rounding")
            if blocked := self._obstacle(trial):
                long, obstacle = trial, blocked
            elif halfway := self._surprise_before(trial):
                long, trial, doubted = trial._replace(slope=math.nan), halfway, True
                continue
            elif trial.slope <= _STILL_STEEP or doubted:
                return Found(trial.point, obstacle)
            else:
                self._short = trial
            growth = GROWTH if trial.slope < _STEEPENING else 2
            trial = self._try(self._between(long) if long else growth * trial.length)
        return self._found(obstacle)

    def _found(self, obstacle: str | None) -> Found:
        """A step that is too short may still serve, unless the value belies it."""
        point, value = self._short.point, self._origin.value
        rose = point.value is not None and value is not None and point.value > value
        return Found(point if self._short.length and not rose else None, obstacle)

    def _try(self, length: float) -> _Trial | None:
        """Return None where there is no new point to try."""
        origin = self._origin
        x = self._flat.nearest(origin.x + length * self._direction)
        step = x - origin.x
        promise = origin.gradient.dot(step)
        if promise == self._short.promise:
            return None
        if not -math.inf < promise < 0:  # a bound has bent the line uphill
            return _Trial(length, origin._replace(norm=math.nan), promise, math.nan)
        point = self._flat.at(x)
        return _Trial(length, point, promise, point.gradient.dot(step) / promise)

    def _obstacle(self, trial: _Trial) -> str | None:
        if math.isnan(trial.point.norm):
            return "edge"
        value, lowest = trial.point.value, self._short.point.value
        if value is not None and lowest is not None:
            if value < lowest + _ENOUGH_FALL * trial.promise:
                return None
            if trial.slope >= _TOO_FAR_UP and value > lowest + _VALUE_NOISE * abs(lowest):
                return "mismatch"
        return "kink" if trial.slope < _TOO_FAR_UP else None

    def _surprise_before(self, trial: _Trial) -> _Trial | None:
        """Look halfway along a doubtful step, and return that trial if the step's two ends do not foretell it."""
        if not self._caution.doubts(self._short.point, trial.point):
            return None
        halfway = self._try((self._short.length + trial.length) / 2)
        if halfway and not math.isnan(halfway.slope) and changes_evenly(self._short.point, halfway.point, trial.point):
            return None
        return halfway

    def _between(self, long: _Trial) -> float:
        """Return where the slope would be level, if it changed evenly."""
        short = self._short
        share = short.slope / (short.slope - long.slope) if -math.inf < long.slope < 0 else 0.3
        return short.length + min(max(share, 0.1), 0.9) * (long.length - short.length)
