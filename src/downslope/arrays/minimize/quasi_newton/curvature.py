"""What recent steps show of the inverse Hessian."""

import math

import numpy as np

_ROOM, _FEWEST, _MOST = 2**16, 10, 100  # small problems can afford to remember more steps
_SCALE_MEMORY, _EVIDENCE_MEMORY = 0.97, 0.9
_FLOOR = 1e-12  # a variable that has not moved takes the mean scale


class Curvature:
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel (1994), whose two loops are matrix products.

    The usual method builds on a multiple of the identity, and crawls when variables differ in scale. This one also
    fits a scale to each variable, √(Σ s² / Σ y²) over the steps s and the changes y in the gradient, and builds on
    those whenever they have been the better guide to the next step.

    Attributes:
        unevenness: the recent evidence for those scales, as the logarithm of a ratio of misfits.
    """

    def __init__(self, size: int) -> None:
        memory = min(max(_ROOM // max(size, 1), _FEWEST), _MOST)
        self._s, self._y = np.empty((memory, size)), np.empty((memory, size))
        self._r_inverse = np.zeros((memory, memory))  # R is the triangle of S Yᵀ in which s is no later than y
        self._s_squares, self._y_squares, self._scales = np.zeros(size), np.zeros(size), np.ones(size)
        self._base: np.ndarray | float = 0.0
        self.pairs = 0
        self.unevenness = 0.0

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """Take in a step and the change in the gradient over it, if the function curved upwards there."""
        bend = step.dot(change)
        if not bend > 0:
            return
        unit = 1 / math.sqrt(bend)  # so that s·y = 1
        misfit = (step.dot(step) / bend) * (change.dot(change) / bend)
        if not 0.5 < misfit < 1e24:  # it is at least 1, unless a square underflowed
            return
        row = self.pairs % len(self._s)
        self.pairs += 1
        s, y = np.multiply(step, unit, out=self._s[row]), np.multiply(change, unit, out=self._y[row])
        steps, _, r_inverse = self._held()
        r_inverse[row] = r_inverse[:, row] = 0  # this drops the oldest pair
        r_inverse[:, row] = r_inverse.dot(steps.dot(y)) * -1
        r_inverse[row, row] = 1
        self._learn_scales(s * s, y * y, misfit)

    def _learn_scales(self, s_squares: np.ndarray, y_squares: np.ndarray, even_misfit: float) -> None:
        uneven_misfit = (s_squares / self._scales).sum() * y_squares.dot(self._scales)
        self.unevenness = _EVIDENCE_MEMORY * self.unevenness + np.log(even_misfit / uneven_misfit)
        for sums, squares in ((self._s_squares, s_squares), (self._y_squares, y_squares)):
            sums *= _SCALE_MEMORY
            sums += squares
            sums += _FLOOR * squares.sum() / squares.size
        np.sqrt(self._s_squares / self._y_squares, out=self._scales)
        # Under the first scales, which are even, the two misfits differ only by rounding.
        self._base = self._scales / y_squares.dot(self._scales) if self.unevenness > 1e-6 else 1 / y_squares.sum()

    def forget(self) -> None:
        self.pairs = 0
        self._r_inverse[...] = 0

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the step to the bottom of the modelled bowl."""
        s, y, r_inverse = self._held()
        alphas = r_inverse.dot(s.dot(gradient))
        step = alphas.dot(y)
        step -= gradient
        step *= self._base
        step -= (alphas + y.dot(step)).dot(r_inverse).dot(s)
        return step

    def _held(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = self.pairs
        return self._s[:count], self._y[:count], self._r_inverse[:count, :count]
