"""The record of a descent, whichever method takes its steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from downslope.arrays.minimize.points import copied, leaves
from downslope.arrays.trees import rebuild
from downslope.stepping.options import asks_to_stop


class Trail:
    """Counts the steps, keeps the path, and calls the callback.

    Attributes:
        values: if the function gives them, the value that each step started from.
    """

    def __init__(
        self, start: Any, max_steps: int, callback: Callable[[Any, int], Any] | None = None, record_path: bool = False
    ) -> None:
        self._max_steps, self._callback = max_steps, callback
        self._points = [copied(start)] if record_path else []
        self.steps = 0
        self.values: list[float] = []

    @property
    def steps_left(self) -> int:
        return self._max_steps - self.steps

    def stops_after_step(self, from_value: float | None, point: Callable[[], Any]) -> bool:
        """Note a step, and return whether the callback asks to stop. `point` makes a copy of where it led."""
        self.steps += 1
        if from_value is not None:
            self.values.append(from_value)
        if self._points:
            self._points.append(point())
        return self._callback is not None and asks_to_stop(self._callback(point(), self.steps))

    def path(self) -> Any:
        """Return the points stacked along a new first axis, if they were kept."""
        if not self._points:
            return None
        return rebuild(self._points[0], map(np.stack, zip(*map(leaves, self._points), strict=True)))
