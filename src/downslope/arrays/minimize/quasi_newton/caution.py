"""How far to trust a step. A leap over a valley or a pole can land where the gradient looks fine, or vanishes."""

import ctypes
import math

from downslope.arrays.minimize.quasi_newton.space import Point, Space, Vector, dot, free_squares
from downslope.kernels.runtime.compiling import compiled, summing
from downslope.kernels.runtime.pointers import struct

GROWTH = 4.0  # of one step over the last

_FIRST_SHARE, _FIRST_LENGTH = 0.03, 0.01
_FEW, _KEPT_SHARE = 12, 0.25  # a power of two, so that the limit is exact in any precision
_SETTLED = 0.01  # signs may change once all but this share of the gradient presses for it
_BOLD_SHARE, _FADING, _BOLD_STAKE, _BEND = 0.5, 0.5, 0.1, 0.25


@struct
class Caution(ctypes.Structure):
    """Lets steps lengthen by degrees. Without values, which would show a bad step, it also asks more of them."""

    is_blind: int
    recent_moves: Vector
    longest: float  # the length of the longest step so far
    keeps_signs: int


@compiled
def keep_signs(caution: Caution, space: Space, x: Vector) -> None:
    """Set limits that also keep each variable from nearing zero, if there are few.

    A model's widths and rates have poles and plateaus there. While the other variables are far off, the gradient
    often leads towards them, and turns once those have settled.
    """
    if space.size > _FEW or not dot(x, x, space.size):
        free_signs(caution, space)
        return
    bounds, limits = space.bounds, space.limits
    caution.keeps_signs = limits.is_closed = 1
    for i in range(space.size):
        low, high = (bounds.low[i], bounds.high[i]) if bounds.is_closed else (-math.inf, math.inf)
        limits.low[i] = max(low, _KEPT_SHARE * x[i]) if x[i] > 0 else low
        limits.high[i] = min(high, _KEPT_SHARE * x[i]) if x[i] < 0 else high


@compiled
def free_signs(caution: Caution, space: Space) -> None:
    bounds, limits = space.bounds, space.limits
    caution.keeps_signs = 0
    limits.is_closed, limits.low, limits.high = bounds.is_closed, bounds.low, bounds.high


@compiled
def note_step(caution: Caution, space: Space, step: Vector, length: float, end: Point) -> None:
    caution.longest = max(caution.longest, length)
    recent = caution.recent_moves
    for i in range(space.size if caution.is_blind else 0):
        recent[i] = max(_FADING * recent[i], abs(step[i]))
    if caution.keeps_signs and math.sqrt(free_squares(space.limits, end, space.size)) < _SETTLED * end.norm:
        free_signs(caution, space)


@compiled
def to_steepest_step(gradient: Vector, x: Vector, size: int) -> None:
    """Turn a gradient into a step with no curvature to go by: a small share of the variables that it moves."""
    norm, reach = math.sqrt(dot(gradient, gradient, size)), 0.0
    for i in range(size):
        gradient[i] /= -norm
        reach += abs(x[i] * gradient[i])
    length = _FIRST_SHARE * reach if reach else _FIRST_LENGTH
    for i in range(size):
        gradient[i] *= length


@compiled
def opening(caution: Caution, direction: Vector, size: int) -> float:
    """Return the multiple of a direction to try first."""
    if not caution.longest:
        return 1.0
    return min(1.0, GROWTH * caution.longest / math.sqrt(dot(direction, direction, size)))


@summing
def doubts(caution: Caution, near: Point, far: Point, size: int) -> bool:
    """Whether much of a step's effect lies in variables that move far, for their size and their recent moves."""
    if not caution.is_blind or not caution.longest:
        return bool(caution.is_blind)  # a first step has only size to go by, and a peak's position dwarfs its width
    stakes = bold_stakes = 0.0
    for i in range(size):
        move = abs(far.x[i] - near.x[i])
        stake = move * (abs(near.gradient[i]) + abs(far.gradient[i]))
        stakes += stake
        bold_stakes += stake if move > max(caution.recent_moves[i], _BOLD_SHARE * abs(near.x[i])) else 0.0
    return bold_stakes > _BOLD_STAKE * stakes


@summing
def changes_evenly(near: Point, halfway: Point, far: Point, size: int) -> bool:
    """Whether the gradient halfway is about what the two ends suggest, as it is exactly in a bowl."""
    stakes = bend = 0.0
    for i in range(size):
        move = abs(far.x[i] - near.x[i])
        stakes += move * (abs(near.gradient[i]) + abs(far.gradient[i]))
        bend += move * abs(near.gradient[i] + far.gradient[i] - 2 * halfway.gradient[i])
    return bend <= _BEND * stakes
