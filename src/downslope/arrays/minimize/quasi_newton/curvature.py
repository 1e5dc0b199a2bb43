"""What recent steps show of the inverse Hessian."""

import ctypes
import math

from downslope.arrays.minimize.quasi_newton.space import Vector, dot
from downslope.kernels.runtime.compiling import compiled, summing
from downslope.kernels.runtime.pointers import struct

_ROOM, _FEWEST, _MOST = 2**16, 10, 100  # small problems can afford to remember more steps
_SCALE_MEMORY, _EVIDENCE_MEMORY = 0.97, 0.9
_FLOOR = 1e-20  # a variable that has not moved takes the mean scale
_NO_EVIDENCE = 1e-6  # the first scales are even, so their misfit differs only by rounding


@struct
class Curvature(ctypes.Structure):
    """The memory of L-BFGS (Nocedal, 1980), with a scale for each variable.

    The usual method builds on a multiple of the identity, and crawls when variables differ in scale. This one also
    fits the scales √(Σ s² / Σ y²), and builds on those whenever they have been the better guide to the next step.
    """

    rows: int
    s: Vector  # a row for each step
    y: Vector  # and for the change in the gradient over it, both scaled so that s·y = 1
    alphas: Vector  # one for each row
    s_squares: Vector
    y_squares: Vector
    scales: Vector  # which start at 1
    pairs: int  # learned so far; the oldest are overwritten
    gamma: float  # fits the scales, or else the identity, to the last pair
    unevenness: float  # the recent evidence for the scales, as the logarithm of a ratio of misfits


def rows_for(size: int) -> int:
    return min(max(_ROOM // max(size, 1), _FEWEST), _MOST)


@compiled
def learn(memory: Curvature, step: Vector, change: Vector, size: int) -> None:
    """Take in a step and the change in the gradient over it, if the function curved upwards there."""
    bend = dot(step, change, size)
    step_squared, change_squared = dot(step, step, size) / bend, dot(change, change, size) / bend
    even_misfit = step_squared * change_squared  # at least 1, unless a square underflowed
    if not (bend > 0 and 0.5 < even_misfit < 1e24):
        return
    row, unit = memory.pairs % memory.rows * size, 1 / math.sqrt(bend)
    s, y = memory.s + row, memory.y + row
    for i in range(size):
        s[i], y[i] = unit * step[i], unit * change[i]
    memory.pairs += 1

    uneven_misfit = _squares_over(s, memory.scales, size) * _squares_times(y, memory.scales, size)
    memory.unevenness = _EVIDENCE_MEMORY * memory.unevenness + math.log(even_misfit / uneven_misfit)
    _add_squares(memory.s_squares, s, _FLOOR * step_squared / size, size)
    _add_squares(memory.y_squares, y, _FLOOR * change_squared / size, size)
    s_squares, y_squares, scales = memory.s_squares, memory.y_squares, memory.scales
    for i in range(size):
        scales[i] = math.sqrt(s_squares[i] / y_squares[i])
    memory.gamma = 1 / (_squares_times(y, scales, size) if memory.unevenness > _NO_EVIDENCE else change_squared)


@compiled
def to_newton_step(memory: Curvature, gradient: Vector, size: int) -> None:
    """Turn a gradient into the step to the bottom of the modelled bowl."""
    q, scales, gamma = gradient, memory.scales, -memory.gamma
    newest, oldest = memory.pairs - 1, max(memory.pairs - memory.rows, 0)
    for pair in range(newest, oldest - 1, -1):
        row = pair % memory.rows
        memory.alphas[row] = dot(memory.s + row * size, q, size)
        _add(q, -memory.alphas[row], memory.y + row * size, size)
    uneven = memory.unevenness > _NO_EVIDENCE
    for i in range(size):
        q[i] *= gamma * scales[i] if uneven else gamma
    for pair in range(oldest, newest + 1):
        row = pair % memory.rows
        beta = dot(memory.y + row * size, q, size)
        _add(q, -memory.alphas[row] - beta, memory.s + row * size, size)


@compiled
def _add(into: Vector, factor: float, values: Vector, size: int) -> None:
    for i in range(size):
        into[i] += factor * values[i]


@compiled
def _add_squares(sums: Vector, values: Vector, floor: float, size: int) -> None:
    for i in range(size):
        sums[i] = _SCALE_MEMORY * sums[i] + values[i] * values[i] + floor


@summing
def _squares_times(values: Vector, scales: Vector, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += values[i] * values[i] * scales[i]
    return total


@summing
def _squares_over(values: Vector, scales: Vector, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += values[i] * values[i] / scales[i]
    return total
