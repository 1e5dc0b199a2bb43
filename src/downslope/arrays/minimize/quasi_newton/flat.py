"""The user's function as one of a single float64 vector."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from downslope.arrays.minimize.objective import Objective
from downslope.arrays.minimize.quasi_newton.space import Box, Point, Space
from downslope.arrays.trees import rebuild
from downslope.kernels.runtime.pointers import address_of

_DOUBLE, _SINGLE = (float(np.finfo(dtype).eps) for dtype in (np.float64, np.float32))


class Flat:
    """Fills in a `Space`, and owns its memory. A complex number takes two places in a vector.

    Attributes:
        x, gradient: the trial's. `x` is the start at first.
    """

    def __init__(self, objective: Objective, space: Space) -> None:
        self._objective, self._space, self._arrays = objective, space, list(objective.arrays.values())
        self._batch = next(objective.batches.shuffled())
        sizes = [array.size * (2 if array.dtype.kind == "c" else 1) for array in self._arrays]
        self._spans = [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]
        self._is_plain = isinstance(objective.start, np.ndarray) and objective.start.dtype == float

        memory = np.zeros((5, sum(sizes)))
        self.x, self.gradient, low, high, singles = memory
        self._xs, self._gradients = self.views(self.x), self.views(self.gradient)
        for view, array in zip(self._xs, self._arrays, strict=True):
            view[...] = array
        if objective.limits:
            self._fill_bounds(low, high)
        for array, span in zip(self._arrays, self._spans, strict=True):
            if _is_single(array):
                singles[span] = space.has_singles = 1

        x_at, gradient_at, low_at, high_at, space.singles = rows_of(memory)
        space.size, space.precision = sum(sizes), _SINGLE if space.has_singles else _DOUBLE
        space.trial, space.bounds = Point(x_at, gradient_at), Box(bool(objective.limits), low_at, high_at)

    def _fill_bounds(self, low: np.ndarray, high: np.ndarray) -> None:
        low[:], high[:] = -np.inf, np.inf
        for name, low_view, high_view in zip(self._objective.arrays, self.views(low), self.views(high), strict=True):
            if limits := self._objective.limits.get(name):
                low_view[...], high_view[...] = limits

    def evaluate(self) -> float:
        """Call the function at `x`, fill in `gradient`, and return the value or 0."""
        value, answer = self._objective.call(self.tree(self._xs), self._batch)
        first = self._gradients[0]
        if (
            self._is_plain
            and type(answer) is np.ndarray
            and answer.dtype is first.dtype
            and answer.shape == first.shape
        ):
            first[...] = answer
        else:
            for view, part in zip(self._gradients, self._objective.checked(answer), strict=True):
                view[...] = part
                if _is_single(part):
                    self._space.precision = _SINGLE
        return value or 0.0

    def views(self, vector: np.ndarray) -> list[np.ndarray]:
        """Return the parts of a vector, in the shapes of the start's."""
        return [
            (vector[span].view(complex) if array.dtype.kind == "c" else vector[span]).reshape(array.shape)
            for array, span in zip(self._arrays, self._spans, strict=True)
        ]

    def tree(self, views: list[np.ndarray]) -> Any:
        """Return a copy of a vector's parts in the structure and precision of the start."""
        if self._is_plain:
            return views[0].copy()
        copies = (view.astype(array.dtype) for view, array in zip(views, self._arrays, strict=True))
        return rebuild(self._objective.start, copies)


def rows_of(matrix: np.ndarray) -> list[Any]:
    """Return the address of each row."""
    start, stride = address_of(matrix), matrix.strides[0]
    return [start + row * stride for row in range(len(matrix))]


def _is_single(array: np.ndarray) -> bool:
    return array.dtype.char in "fF"
