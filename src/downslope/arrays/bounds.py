"""Reads `bounds=(low, high)` into the lowest and highest values of each named array."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.arrays.trees import named_leaves, spread
from downslope.stepping.limits import Limits

_FORM = "bounds must be a tuple (low, high), each a number, None, or arrays in the structure of the parameters"


def checked_bounds(bounds: Any, params: Any) -> dict[str, Limits]:
    """Return the limits of each array that has any, in its own precision."""
    if bounds is None:
        return {}
    arrays = dict(named_leaves(params))
    lows, highs = (spread(side, params, "bounds") for side in _sides(bounds, params))
    limits = {}
    for (name, array), low, high in zip(arrays.items(), lows, highs, strict=True):
        low, high = _numbers(low, -np.inf, name, array), _numbers(high, np.inf, name, array)
        if np.isneginf(low).all() and np.isposinf(high).all():
            continue
        if array.dtype.kind == "c":
            raise ValueError(f"{name!r} is complex, so it has no order and cannot have bounds. Give None for it.")
        _require_room(name, low, high)
        limits[name] = _rounded_inwards(low, high, array.dtype.type)
    return limits


def confine(arrays: Mapping[str, np.ndarray], limits: Mapping[str, Limits]) -> None:
    """Move whatever lies outside its limits onto them, in place."""
    for name, (low, high) in limits.items():
        np.clip(arrays[name], low, high, out=arrays[name])


def _sides(bounds: Any, params: Any) -> tuple[Any, Any]:
    advice = "For a pair for each variable, as SciPy takes, pass tuple(zip(*pairs))."
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise ValueError(f"{_FORM}. {advice}")
    low, high = bounds
    two_variables = isinstance(params, np.ndarray) and params.shape == (2,)
    if two_variables and np.shape(low) == np.shape(high) == (2,):
        pair_of_arrays = isinstance(low, np.ndarray) and not isinstance(bounds, np.ndarray)
        if not pair_of_arrays and (not isinstance(bounds, tuple) or np.array_equal(low, high)):
            raise ValueError(f"{_FORM}, and {bounds!r} may be a pair for each variable. {advice}")
    return low, high


def _numbers(side: Any, open_value: float, name: str, array: np.ndarray) -> np.ndarray:
    values = np.asarray(side)
    if values.dtype.kind == "O":
        values = np.array([open_value if value is None else value for value in values.flat]).reshape(values.shape)
    if values.dtype.kind not in "fiu" or np.isnan(values).any():
        raise ValueError(f"The bounds of {name!r} must be real numbers, or None for an open side, got {side!r}.")
    try:
        np.broadcast_to(values, array.shape)
    except ValueError:
        raise ValueError(f"{name!r} has shape {array.shape}, but its bounds have shape {values.shape}.") from None
    return values.astype(float)


def _require_room(name: str, low: np.ndarray, high: np.ndarray) -> None:
    low, high = np.broadcast_arrays(low, high)
    crossed = (low > high) | (low == np.inf) | (high == -np.inf)
    if crossed.any():
        at = np.unravel_index(crossed.argmax(), crossed.shape)
        where = f" at {[*map(int, at)]}" if at else ""
        raise ValueError(f"The bounds of {name!r} cross{where}: nothing lies from {low[at]:g} up to {high[at]:g}.")


def _rounded_inwards(low: np.ndarray, high: np.ndarray, real: Any) -> Limits:
    """A bound that float32 cannot hold must still hold, unless no float32 lies between the two."""
    with np.errstate(over="ignore"):
        near_low, near_high = low.astype(real), high.astype(real)
    inner_low = np.where(near_low < low, np.nextafter(near_low, real(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, real(-np.inf)), near_high)
    if (no_room := inner_low > inner_high).any():
        return Limits(np.where(no_room, near_low, inner_low), np.where(no_room, near_low, inner_high))
    return Limits(inner_low, inner_high)
