"""The user's function, with its start, bounds and data."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from downslope.arrays.bounds import checked_bounds, confine
from downslope.arrays.checks import checked_gradient
from downslope.arrays.minimize.batches import Batch, Batches
from downslope.arrays.minimize.points import copied, floating_copy, leaves, norm
from downslope.arrays.trees import gradient_reader, named_leaves, rebuild


class Measurement(NamedTuple):
    """What the function gives at a point, over all the data."""

    x: Any
    value: float | None
    gradient: Any
    norm: float  # of the projected gradient; NaN if the point or the gradient is not finite


class Objective:
    """Calls the function, counts the calls, and checks what comes back."""

    def __init__(self, function: Callable[..., Any], x0: Any, with_value: bool, bounds: Any, batches: Batches) -> None:
        self._function, self.with_value, self.batches = function, with_value, batches
        self.start = floating_copy(x0)
        self.arrays = dict(named_leaves(self.start))
        self.bounds, self.limits = bounds, checked_bounds(bounds, self.start)
        confine(self.arrays, self.limits)
        self.read = gradient_reader(self.start)
        self.calls = 0

    def call(self, x: Any, batch: Batch) -> tuple[float | None, Any]:
        """Return the value, if there is one, and the gradient as it came. The function may keep or change `x`."""
        self.calls += 1
        try:
            answer = self._function(x, *batch)
        except OverflowError:
            overflowed = (np.full(array.shape, np.inf) for array in self.arrays.values())
            return math.inf if self.with_value else None, rebuild(self.start, overflowed)
        return _split(answer) if self.with_value else (None, answer)

    def checked(self, gradient: Any) -> list[np.ndarray]:
        """Return the parts of a gradient, which the function may overwrite when it is next called."""
        try:
            parts = zip(self.arrays.items(), self.read(gradient), strict=True)
            return [checked_gradient(name, part, array) for (name, array), part in parts]
        except (TypeError, ValueError) as error:
            if _is_number(gradient):
                expected = "the gradient, after the value" if self.with_value else "the gradient"
                raise ValueError(
                    f"The function returned one number, like a loss, in place of {expected}. {error}"
                ) from None
            if not self.with_value and isinstance(gradient, tuple) and len(gradient) == 2 and _is_number(gradient[0]):
                raise ValueError("The function seems to return (value, gradient): pass with_value=True.") from None
            raise

    def measurement(self, x: Any, batches: Iterable[tuple[float, Batch]] | None = None) -> Measurement:
        """Return the mean over some batches, each with its share, or else over all the data."""
        total = 0.0
        means = [np.zeros(array.shape, np.result_type(array, float)) for array in self.arrays.values()]
        for share, batch in batches or self.batches.in_order():
            value, gradient = self.call(copied(x), batch)
            total += share * (value or 0.0)
            with np.errstate(all="ignore"):
                for mean, part in zip(means, self.checked(gradient), strict=True):
                    mean += share * part
        finite = all(np.isfinite(array).all() for array in (*leaves(x), *means))
        size = norm(self.projected(leaves(x), means)) if finite else math.nan
        return Measurement(x, total if self.with_value else None, rebuild(x, iter(means)), size)

    def projected(self, points: list[np.ndarray], parts: list[np.ndarray]) -> list[np.ndarray]:
        """Return a gradient without the elements that a bound resists."""
        return [
            np.where(self.limits[name].resists(point, part), 0, part) if name in self.limits else part
            for name, point, part in zip(self.arrays, points, parts, strict=True)
        ]


def _split(answer: Any) -> tuple[float, Any]:
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        found = "one number" if _is_number(answer) else type(answer).__name__
        raise ValueError(f"With with_value=True the function must return (value, gradient), but it returned {found}.")
    value, gradient = answer
    if isinstance(value, float):
        return float(value), gradient
    if not _is_number(value):
        advice = " They seem to be the wrong way round." if _is_number(gradient) else ""
        raise ValueError(f"In (value, gradient), the value must be one real number, got {value!r:.60}.{advice}")
    return float(np.asarray(value).item()), gradient


def _is_number(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return False
    array = np.asarray(value)
    return array.size == 1 and array.dtype.kind in "fiu"
