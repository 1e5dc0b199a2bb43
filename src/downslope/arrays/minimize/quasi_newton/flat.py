"""The user's function as one of a single float64 vector."""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from downslope.arrays.complex_parts import as_real
from downslope.arrays.minimize.objective import Objective, Reading
from downslope.arrays.minimize.points import leaves
from downslope.arrays.trees import rebuild
from downslope.stepping.limits import Limits


class Point(NamedTuple):
    """A vector, and what the function gives there."""

    x: np.ndarray
    value: float | None
    gradient: np.ndarray
    projected: np.ndarray  # the gradient, without what a limit resists
    norm: float  # of the gradient without what a bound resists; NaN if anything here is not finite


class Flat:
    """Packs trees into vectors, and back.

    Attributes:
        bounds: the user's, if there are any.
        limits: those that steps keep to, which for a while may be tighter.
        precision: the relative rounding of the coarsest point or gradient so far.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective, self._arrays = objective, list(objective.arrays.values())
        self._batch = next(objective.batches.shuffled())
        reals = list(map(as_real, self._arrays))
        self._spans = [slice(*ends) for ends in pairwise([0, *accumulate(real.size for real in reals)])]
        self.size = self._spans[-1].stop
        self.is_double = all(real.dtype == float for real in reals)
        self.precision = float(np.finfo(float if self.is_double else np.float32).eps)
        self._is_plain = isinstance(objective.start, np.ndarray) and objective.start.dtype == float
        self.limits = self.bounds = self._packed_bounds() if objective.limits else None

    def _packed_bounds(self) -> Limits:
        bounds = Limits(np.full(self.size, -np.inf), np.full(self.size, np.inf))
        for (name, array), span in zip(self._objective.arrays.items(), self._spans, strict=True):
            if name in self._objective.limits:
                for whole, side in zip(bounds, self._objective.limits[name], strict=True):
                    whole[span].reshape(array.shape)[...] = side
        return bounds

    def start(self) -> Point:
        return self.at(self._packed(self._arrays))

    def nearest(self, x: np.ndarray) -> np.ndarray:
        """Return the nearest vector that the function can be given: within the limits, and in its precision."""
        if self.limits:
            x = np.minimum(np.maximum(x, self.limits.low), self.limits.high)
        return x if self.is_double else self._packed(leaves(self.tree(x)))

    def at(self, x: np.ndarray) -> Point:
        value, answer = self._objective.call(self.tree(x), self._batch)
        parts = self._objective.checked(answer)
        if parts[0].dtype.char in "fF":
            self.precision = float(np.finfo(np.float32).eps)
        return self.point(x, value, self._packed(parts))

    def point(self, x: np.ndarray, value: float | None, gradient: np.ndarray) -> Point:
        squares = float(gradient.dot(gradient))
        if not math.isfinite(squares + (value or 0)):
            return Point(x, value, gradient, gradient, math.nan)
        projected = gradient * ~self.limits.resists(x, gradient) if self.limits else gradient
        if self.bounds:
            free = projected if self.limits is self.bounds else gradient * ~self.bounds.resists(x, gradient)
            squares = free.dot(free)
        return Point(x, value, gradient, projected, math.sqrt(squares))

    def reading(self, point: Point) -> Reading:
        gradient = rebuild(self._objective.start, iter(self._views(point.gradient)))
        return Reading(self.tree(point.x), point.value, gradient, point.norm)

    def tree(self, x: np.ndarray) -> Any:
        """Return a copy of a vector in the structure and precision of the start."""
        if self._is_plain:
            return x.reshape(self._arrays[0].shape).copy()
        copies = (view.astype(array.dtype) for view, array in zip(self._views(x), self._arrays, strict=True))
        return rebuild(self._objective.start, copies)

    def _views(self, x: np.ndarray) -> list[np.ndarray]:
        return [
            (x[span].view(complex) if array.dtype.kind == "c" else x[span]).reshape(array.shape)
            for array, span in zip(self._arrays, self._spans, strict=True)
        ]

    def _packed(self, parts: list[np.ndarray]) -> np.ndarray:
        if self._is_plain:
            return parts[0].astype(float, order="C").ravel()
        x = np.empty(self.size)
        for view, part in zip(self._views(x), parts, strict=True):
            view[...] = part
        return x
