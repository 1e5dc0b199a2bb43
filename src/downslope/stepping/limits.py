"""Bounds on the weights, folded into a rule's loop."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from downslope.rules.rule import Array, State

# A bound that differs among the elements reaches the loop in a slot. It is given, so it is never saved or loaded.
BOUND_SLOTS = ("lower_bound", "upper_bound")


class Limits(NamedTuple):
    """The lowest and highest values of an array, which broadcast to its shape. An open side is infinite."""

    low: np.ndarray
    high: np.ndarray

    def slots(self) -> dict[str, np.ndarray]:
        """Return the sides that need a slot. Like any slot's, their values are finite."""
        return {name: np.nan_to_num(side) for name, side in zip(BOUND_SLOTS, self, strict=True) if side.ndim}

    def resists(self, w: np.ndarray, g: np.ndarray) -> np.ndarray:
        """Return where a weight is on a bound, and downhill lies beyond it."""
        return np.where(g > 0, w <= self.low, w >= self.high)

    def fence(self, holds: bool) -> "Fence":
        low, high = (name if side.ndim else float(side) for name, side in zip(BOUND_SLOTS, self, strict=True))
        return Fence(low, high, holds)


@dataclass(frozen=True)
class Fence:
    """Limits as a rule sees them: each a number, or the name of a slot.

    Attributes:
        holds: whether a weight that is pressed against a bound sits out the update. A rule that mixes elements
            needs this, or the gradient that the bound resists would push the other weights off their minimum.
    """

    low: float | str
    high: float | str
    holds: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple(side for side in (self.low, self.high) if isinstance(side, str))

    def inside(self, w: Array, state: State) -> Array:
        """Return the nearest weights within the limits."""
        low, high = self._sides(state)
        w = w if self.low == -np.inf else np.where(w < low, low, w)
        return w if self.high == np.inf else np.where(w > high, high, w)

    def resists(self, w: Array, g: Array, state: State) -> Array:
        return self._sides(state).resists(w, g)

    def _sides(self, state: State) -> Limits:
        sides: list[Array] = [getattr(state, side) if isinstance(side, str) else side for side in (self.low, self.high)]
        return Limits(*sides)
