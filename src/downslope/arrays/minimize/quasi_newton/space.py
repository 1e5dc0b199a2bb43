"""The function and its limits, as compiled code sees them."""

import ctypes
import math

import numpy as np

from downslope.kernels.runtime import cpython
from downslope.kernels.runtime.compiling import compiled, summing
from downslope.kernels.runtime.pointers import Pointer, address, copy_bytes, struct

Vector = Pointer[float]


@struct
class Point(ctypes.Structure):
    """A vector, what the function gives there, and how it lies on the line that is being searched."""

    x: Vector
    gradient: Vector
    value: float  # 0 if the function gives none
    norm: float  # of the gradient without what a bound resists; NaN if anything here is not finite
    length: float  # as a multiple of the line's direction
    promise: float  # the change in value if the slope at the line's start had held
    slope: float  # as a share of that slope; NaN where it is no guide


@struct
class Box(ctypes.Structure):
    is_closed: int  # if not, there are no sides to read
    low: Vector
    high: Vector


@struct
class Space(ctypes.Structure):
    size: int
    function: int  # a Python function that reads `trial.x`, fills in `trial.gradient` and returns the value
    has_raised: int  # its exception then waits for the return to Python
    trial: Point
    bounds: Box  # the user's
    limits: Box  # those that steps keep to, which for a while may be tighter
    has_singles: int
    singles: Vector  # not zero for each variable that is in single precision
    precision: float  # the relative rounding of the coarsest point or gradient so far


@compiled
def evaluate(space: Space) -> None:
    """Call the function at the trial's `x`."""
    trial = space.trial
    trial.value = trial.norm = math.nan
    answer = 0 if space.has_raised else cpython.call(space.function)
    if not answer:
        space.has_raised = 1
        return
    trial.value = cpython.to_float(answer)
    cpython.release(answer)
    squares = dot(trial.gradient, trial.gradient, space.size)
    if math.isfinite(squares + trial.value):
        trial.norm = math.sqrt(free_squares(space.bounds, trial, space.size) if space.bounds.is_closed else squares)


@compiled
def place_trial(space: Space, origin: Vector, length: float, direction: Vector) -> None:
    """Put the trial as near to a point on a line as the limits, and the function's precision, allow."""
    size, x, low, high = space.size, space.trial.x, space.limits.low, space.limits.high
    for i in range(size):
        x[i] = origin[i] + length * direction[i]
    for i in range(size if space.limits.is_closed else 0):
        x[i] = low[i] if x[i] < low[i] else high[i] if x[i] > high[i] else x[i]
    for i in range(size if space.has_singles else 0):
        if space.singles[i]:
            x[i] = float(np.float32(x[i]))


@compiled
def resists(box: Box, i: int, x: float, uphill: float) -> bool:
    """Whether a variable is on a side of a closed box, and downhill lies beyond it."""
    return x <= box.low[i] if uphill > 0 else x >= box.high[i]


@summing
def free_squares(box: Box, point: Point, size: int) -> float:
    """The squared norm of the gradient, without what a closed box resists."""
    x, gradient, total = point.x, point.gradient, 0.0
    for i in range(size):
        total += 0.0 if resists(box, i, x[i], gradient[i]) else gradient[i] ** 2
    return total


@compiled
def copy_point(target: Point, source: Point, size: int) -> None:
    copy(target.x, source.x, size)
    copy(target.gradient, source.gradient, size)
    target.value, target.norm = source.value, source.norm
    target.length, target.promise, target.slope = source.length, source.promise, source.slope


@compiled
def copy(target: Vector, source: Vector, size: int) -> None:
    copy_bytes(address(target), address(source), 8 * size)


@compiled
def subtract(difference: Vector, end: Vector, start: Vector, size: int) -> None:
    for i in range(size):
        difference[i] = end[i] - start[i]


@summing
def dot(first: Vector, second: Vector, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total
