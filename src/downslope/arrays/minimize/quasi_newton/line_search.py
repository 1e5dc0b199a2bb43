"""How far to go along a direction, judged by the slope, and by the value too if there is one."""

import ctypes
import math

from downslope.arrays.minimize.quasi_newton.caution import GROWTH, Caution, changes_evenly, doubts, opening
from downslope.arrays.minimize.quasi_newton.space import (
    Point,
    Space,
    Vector,
    copy_point,
    dot,
    evaluate,
    place_trial,
    subtract,
)
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import struct

OBSTACLES = (None, "rounding", "edge", "mismatch", "kink")  # as `result.CAUSES` calls them
_NONE, _ROUNDING, _EDGE, _MISMATCH, _KINK = range(len(OBSTACLES))

_MOST_TRIALS = 30
# Between these two slopes, the step is taken: they are the approximate Wolfe conditions of Hager and Zhang (2005),
# which for a parabola ensure that the value fell.
_STILL_STEEP, _TOO_FAR_UP = 0.9, -0.8
_STEEPENING = 1.5
_FURTHEST = 30.0  # times the last trial
_ENOUGH_FALL = 0.01
_VALUE_NOISE = 1e-6


@struct
class SearchLine(ctypes.Structure):
    """It bends where it meets a limit."""

    origin: Point
    direction: Vector
    step: Vector  # from the origin to a trial
    short: Point  # the furthest trial that was too short
    doubted: Point  # a trial that waits for a look halfway
    obstacle: int  # what last turned the search back


@compiled
def search(line: SearchLine, space: Space, caution: Caution) -> bool:
    """Lengthen a step that is too short until one is too long, and close in. Return whether to go to the trial."""
    near, trial, size = line.origin, space.trial, space.size
    near.length, near.promise, near.slope, line.obstacle = 0.0, 0.0, 1.0, _NONE
    long_length, long_slope, was_surprised = math.inf, math.nan, False
    is_new = _try(line, space, near, opening(caution, line.direction, size))
    for _ in range(_MOST_TRIALS):
        if not is_new:
            line.obstacle = line.obstacle or _ROUNDING
            break
        obstacle = _obstacle(near, trial)
        if obstacle != _NONE:
            long_length, long_slope, line.obstacle = trial.length, trial.slope, obstacle
        elif doubts(caution, near, trial, size) and _surprises_halfway(line, space, near):
            long_length, long_slope, was_surprised = line.doubted.length, math.nan, True
            continue
        elif trial.slope <= _STILL_STEEP or was_surprised:
            return True
        else:
            near = line.short
            copy_point(near, trial, size)
        is_new = _try(line, space, near, _next_length(caution, near, long_length, long_slope))
    # A step that is too short may still serve, unless the value belies it.
    copy_point(trial, near, size)
    return near.length > 0 and near.value <= line.origin.value


@compiled
def _try(line: SearchLine, space: Space, near: Point, length: float) -> bool:
    """Move the trial along the line. Return whether that is a new point."""
    origin, trial, step, size = line.origin, space.trial, line.step, space.size
    place_trial(space, origin.x, length, line.direction)
    subtract(step, trial.x, origin.x, size)
    promise = dot(origin.gradient, step, size)
    if promise == near.promise:
        return False
    trial.length, trial.promise = length, promise
    if -math.inf < promise < 0:
        evaluate(space)
        trial.slope = dot(trial.gradient, step, size) / promise
    else:  # a limit has bent the line uphill
        trial.norm = trial.slope = math.nan
    return True


@compiled
def _obstacle(near: Point, trial: Point) -> int:
    if math.isnan(trial.norm):
        return _EDGE
    if trial.value < near.value + _ENOUGH_FALL * trial.promise:
        return _NONE
    if trial.slope < _TOO_FAR_UP:
        return _KINK
    return _MISMATCH if trial.value > near.value + _VALUE_NOISE * abs(near.value) else _NONE


@compiled
def _surprises_halfway(line: SearchLine, space: Space, near: Point) -> bool:
    """Look halfway to the trial, and leave it there if the step's two ends do not foretell what is found."""
    far, trial = line.doubted, space.trial
    copy_point(far, trial, space.size)
    is_new = _try(line, space, near, (near.length + far.length) / 2)
    if is_new and (math.isnan(trial.slope) or not changes_evenly(near, trial, far, space.size)):
        return True
    copy_point(trial, far, space.size)
    return False


@compiled
def _next_length(caution: Caution, near: Point, long_length: float, long_slope: float) -> float:
    """Return where the slope would be level, if it changed evenly and gives a hint of that."""
    if long_length == math.inf:
        if near.slope < 1 and not caution.keeps_signs:  # a curve fit is safer without such a leap
            return near.length * min(1 / (1 - near.slope), _FURTHEST)
        return near.length * (GROWTH if near.slope < _STEEPENING else 2.0)
    share = near.slope / (near.slope - long_slope) if -math.inf < long_slope < 0 else 0.3
    return near.length + min(max(share, 0.1), 0.9) * (long_length - near.length)
