"""What recent steps show of the inverse Hessian."""

import ctypes
import math

import numpy as np

from downslope.kernels.runtime.compiling import compiled, entry_point, summing
from downslope.kernels.runtime.pointers import Pointer, address_of, struct

_ROOM, _FEWEST, _MOST = 2**16, 10, 100  # small problems can afford to remember more steps
_SCALE_MEMORY, _EVIDENCE_MEMORY = 0.97, 0.9
_FLOOR = 1e-20  # a variable that has not moved takes the mean scale
_NO_EVIDENCE = 1e-6  # the first scales are even, so their misfit differs only by rounding


@struct
class _Memory(ctypes.Structure):
    size: int
    rows: int
    pairs: int  # learned so far; the oldest are overwritten
    s: Pointer[float]  # a row for each step
    y: Pointer[float]  # and for the change in the gradient over it, both scaled so that s·y = 1
    alphas: Pointer[float]
    s_squares: Pointer[float]
    y_squares: Pointer[float]
    scales: Pointer[float]
    step: Pointer[float]
    change: Pointer[float]
    gamma: float  # fits the scales, or else the identity, to the last pair
    unevenness: float


class Curvature:
    """The memory of L-BFGS (Nocedal, 1980), with a scale for each variable.

    The usual method builds on a multiple of the identity, and crawls when variables differ in scale. This one also
    fits the scales √(Σ s² / Σ y²), and builds on those whenever they have been the better guide to the next step.
    """

    def __init__(self, size: int) -> None:
        rows = min(max(_ROOM // max(size, 1), _FEWEST), _MOST)
        self._scales, self._step, self._change = np.ones((3, size))
        self._arrays = (*np.empty((2, rows, size)), np.empty(rows), *np.zeros((2, size)))
        addresses = map(address_of, (*self._arrays, self._scales, self._step, self._change))
        self._memory = _Memory(size, rows, 0, *addresses)
        self._address = address_of(self._memory)

    @property
    def pairs(self) -> int:
        return self._memory.pairs

    @property
    def unevenness(self) -> float:
        """The recent evidence for the scales, as the logarithm of a ratio of misfits."""
        return self._memory.unevenness

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """Take in a step and the change in the gradient over it, if the function curved upwards there."""
        self._step[:], self._change[:] = step, change
        entry_point(_learn)(self._address)

    def forget(self) -> None:
        self._memory.pairs = 0

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the step to the bottom of the modelled bowl."""
        self._step[:] = gradient
        entry_point(_solve)(self._address)
        return -self._step


def _learn(memory: _Memory) -> None:
    size, step, change = memory.size, memory.step, memory.change
    bend = _dot(step, change, size)
    step_squared, change_squared = _dot(step, step, size) / bend, _dot(change, change, size) / bend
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


def _solve(memory: _Memory) -> None:
    """Multiply `step` by the inverse Hessian, in place."""
    size, q, scales, gamma = memory.size, memory.step, memory.scales, memory.gamma
    newest, oldest = memory.pairs - 1, max(memory.pairs - memory.rows, 0)
    for pair in range(newest, oldest - 1, -1):
        row = pair % memory.rows
        memory.alphas[row] = _dot(memory.s + row * size, q, size)
        _add(q, -memory.alphas[row], memory.y + row * size, size)
    uneven = memory.unevenness > _NO_EVIDENCE
    for i in range(size):
        q[i] *= gamma * scales[i] if uneven else gamma
    for pair in range(oldest, newest + 1):
        row = pair % memory.rows
        beta = _dot(memory.y + row * size, q, size)
        _add(q, memory.alphas[row] - beta, memory.s + row * size, size)


@compiled
def _add(into: Pointer[float], factor: float, values: Pointer[float], size: int) -> None:
    for i in range(size):
        into[i] += factor * values[i]


@compiled
def _add_squares(sums: Pointer[float], values: Pointer[float], floor: float, size: int) -> None:
    for i in range(size):
        sums[i] = _SCALE_MEMORY * sums[i] + values[i] * values[i] + floor


@summing
def _dot(first: Pointer[float], second: Pointer[float], size: int) -> float:
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total


@summing
def _squares_times(values: Pointer[float], scales: Pointer[float], size: int) -> float:
    total = 0.0
    for i in range(size):
        total += values[i] * values[i] * scales[i]
    return total


@summing
def _squares_over(values: Pointer[float], scales: Pointer[float], size: int) -> float:
    total = 0.0
    for i in range(size):
        total += values[i] * values[i] / scales[i]
    return total
