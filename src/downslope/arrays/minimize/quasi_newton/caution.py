"""How far to trust a step. A leap over a valley or a pole can land where the gradient looks fine, or vanishes."""

import math

import numpy as np

from downslope.arrays.minimize.quasi_newton.flat import Point

GROWTH = 4.0  # of one step over the last

_FIRST_SHARE, _FIRST_LENGTH = 0.03, 0.01
_FEW, _NEAR_ZERO, _APPROACH = 12, 0.02, 0.5
_BOLD_SHARE, _FADING, _BOLD_STAKE, _BEND = 0.5, 0.5, 0.1, 0.25


def first_length(point: Point) -> float:
    """Return the length of a step with no curvature to go by: a small share of the variables that it would move."""
    return _FIRST_SHARE * float(abs(point.x) @ abs(point.projected)) / point.norm or _FIRST_LENGTH


class Caution:
    """Lets steps lengthen by degrees. Without values, which would show a bad step, it also asks more of them.

    Attributes:
        longest: the length of the longest step so far.
    """

    def __init__(self, start: Point) -> None:
        self._start, self._blind = start.x, start.value is None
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

    def limit(self, x: np.ndarray, direction: np.ndarray) -> float:
        """Return the most that may be tried. A model's few widths and rates have poles at zero, and near it slowly."""
        if not self._blind or x.size > _FEW:
            return math.inf
        variables = zip(self._start.tolist(), x.tolist(), direction.tolist(), strict=True)
        to_zero = [now / -pace for was, now, pace in variables if was * pace < 0 and now / was > _NEAR_ZERO]
        return _APPROACH * min(to_zero, default=math.inf)

    def doubts(self, near: Point, far: Point) -> bool:
        """Whether much of a step's effect lies in variables that move far, for their size and their recent moves."""
        if not self._blind:
            return False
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
