"""How far to trust a step. A leap over a valley or a pole can land where the gradient looks fine, or vanishes."""

import numpy as np

from downslope.arrays.minimize.quasi_newton.flat import Point
from downslope.stepping.limits import Limits

GROWTH = 4.0  # of one step over the last

_FIRST_SHARE, _FIRST_LENGTH = 0.03, 0.01
_FEW, _KEPT_SHARE = 12, 0.25  # a power of two, so that the limit is exact in any precision
_BOLD_SHARE, _FADING, _BOLD_STAKE, _BEND = 0.5, 0.5, 0.1, 0.25


def steepest_step(point: Point) -> np.ndarray:
    """Return a step with no curvature to go by. Its length is a small share of the variables that it moves."""
    downhill = point.projected / -np.linalg.norm(point.projected)
    return downhill * (_FIRST_SHARE * abs(point.x).dot(abs(downhill)) or _FIRST_LENGTH)


def keeping_signs(x: np.ndarray, bounds: Limits | None) -> Limits | None:
    """Return limits that also keep each variable from nearing zero, if there are few.

    A model's widths and rates have poles and plateaus there. While the other variables are far off, the gradient
    often leads towards them, and turns once those have settled.
    """
    if x.size > _FEW or not x.any():
        return bounds
    low, high = bounds or (-np.inf, np.inf)
    near_zero = _KEPT_SHARE * x
    return Limits(np.where(x > 0, np.maximum(low, near_zero), low), np.where(x < 0, np.minimum(high, near_zero), high))


class Caution:
    """Lets steps lengthen by degrees. Without values, which would show a bad step, it also asks more of them.

    Attributes:
        longest: the length of the longest step so far.
    """

    def __init__(self, start: Point) -> None:
        self._blind = start.value is None
        self._recent_moves = np.zeros(start.x.size)
        self.longest = 0.0

    def note(self, step: np.ndarray, length: float) -> None:
        self.longest = max(self.longest, length)
        if self._blind:
            self._recent_moves *= _FADING
            np.maximum(self._recent_moves, abs(step), out=self._recent_moves)

    def opening(self, direction: np.ndarray) -> float:
        """Return the multiple of a direction to try first."""
        return min(1.0, GROWTH * self.longest / np.sqrt(direction.dot(direction))) if self.longest else 1.0

    def doubts(self, near: Point, far: Point) -> bool:
        """Whether much of a step's effect lies in variables that move far, for their size and their recent moves."""
        if not self._blind or not self.longest:
            return self._blind  # a first step has only size to go by, and a peak's position dwarfs its width
        moves = abs(far.x - near.x)
        bold = (moves > self._recent_moves) & (moves > _BOLD_SHARE * abs(near.x))
        if not np.count_nonzero(bold):
            return False
        stakes = moves * (abs(near.gradient) + abs(far.gradient))
        return stakes.dot(bold) > _BOLD_STAKE * stakes.sum()


def changes_evenly(near: Point, halfway: Point, far: Point) -> bool:
    """Whether the gradient halfway is about what the two ends suggest, as it is exactly in a bowl."""
    moves = abs(far.x - near.x)
    bend = abs(near.gradient + far.gradient - 2 * halfway.gradient)
    return moves.dot(bend) <= _BEND * moves.dot(abs(near.gradient) + abs(far.gradient))
