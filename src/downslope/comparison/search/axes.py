"""The settings that a search may move, each on a scale where a step means about the same for every optimizer."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from downslope.rules.scanning import rounded

Point = tuple[float, ...]  # a position on each of a contender's axes
Search = Iterable[str] | Mapping[str, Any]

_ELEMENT = re.compile(r"(\w+)\[(\d+)\]")


class Axis(NamedTuple):
    """One setting, and where to look for its best value.

    The rate's position is in powers of ten above the optimizer's usual rate. The weight decay's is a level: 0 is
    none, 1 is moderate, and each after that is about four times as strong. A range that the user gave runs from
    0 to 1, and choices are numbered.

    Attributes:
        scan: The positions of the first look. The first is used until then.
        step: The distance between the positions of a closer look.
        span: The user's lowest and highest value.
        choices: The user's values, if they are to be taken as they are.
    """

    name: str
    scan: tuple[float, ...]
    step: float
    low: float = -math.inf
    high: float = math.inf
    span: tuple[float, float] | None = None
    choices: tuple[Any, ...] = ()

    @property
    def is_the_users(self) -> bool:
        return bool(self.span or self.choices)

    def value(self, position: float) -> Any:
        """Return the value at a position among the user's choices, or in the user's range."""
        if self.span is None:
            return self.choices[round(position)]
        low, high = self.span
        if 0.9 <= high < 1 and low >= 0:  # a momentum, for which 0.99 is as far from 0.9 as that is from 0
            value = round(1 - rounded((1 - low) * ((1 - high) / (1 - low)) ** position), 12)
        elif low > 0 and high >= 5 * low:
            value = rounded(low * (high / low) ** position)
        else:
            value = low + rounded((high - low) * position)
        if isinstance(low, int) and isinstance(high, int):
            return round(value)
        return min(max(value, low), high)


# Runs with a warm-up and a decay bear higher rates than the usual ones.
RATE = Axis("lr", scan=(0.5, -0.25, 1.25), step=0.25, low=-15, high=15)
DECAY = Axis("weight_decay", scan=(0.0, 1.0), step=1.0, low=0.0)


def wanted_axes(search: Search | None) -> list[Axis]:
    """Return the axes that a `search` argument asks for, the rate's first."""
    if search is None:
        return [RATE, DECAY]
    own = {axis.name: axis for axis in (RATE, DECAY)}
    if isinstance(search, Mapping):
        given = {name: _users_axis(name, values) for name, values in search.items() if values is not None}
        if unranged := search.keys() - given.keys() - own.keys():
            raise _needs_range(min(unranged))
        # A name without a range, as the command line allows, makes the list complete.
        if len(given) < len(search):
            own = {name: axis for name, axis in own.items() if name in search}
        return list((own | given).values())
    names = {search} if isinstance(search, str) else set(search)
    if unranged := names - own.keys():
        raise _needs_range(min(unranged))
    return [axis for name, axis in own.items() if name in names]


def axis_for(axis: Axis, settings: Mapping[str, Any]) -> Axis | None:
    """Return an axis as it applies to an optimizer with these settings, or `None` if it has no such setting."""
    name, index = _parts(axis.name)
    if name not in settings:
        return None
    if index is not None and not (isinstance(settings[name], tuple) and index < len(settings[name])):
        raise ValueError(f"There is no {axis.name} to search: {name} is {settings[name]!r}.")
    if axis.span is None:
        return axis
    present = settings[name] if index is None else settings[name][index]
    if isinstance(present, tuple):
        raise ValueError(f"{name} is several numbers. Give a range for one, as '{name}[0]', or a list of choices.")
    low, high = axis.span
    return axis._replace(span=(float(low), float(high))) if isinstance(present, float) else axis


def with_value(settings: Mapping[str, Any], axis: Axis, position: float) -> dict[str, Any]:
    """Return the one setting that a position on one of the user's axes changes."""
    name, index = _parts(axis.name)
    if index is None:
        return {name: axis.value(position)}
    elements = list(settings[name])
    elements[index] = axis.value(position)
    return {name: tuple(elements)}


def _users_axis(name: str, values: Any) -> Axis:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(values, tuple) and len(values) == 2 and all(map(_is_number, values)):
        low, high = values
        if not -math.inf < low < high < math.inf or (name == RATE.name and low <= 0):
            raise ValueError(f"The range of {name} must rise from one finite value to another, got {values}.")
        step = min(0.25, RATE.step / math.log10(high / low)) if name == RATE.name else 0.2
        return Axis(name, (0.5, 0.2, 0.8), step, 0.0, 1.0, span=values)
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ValueError(f"search takes a range (low, high) or a list of choices for {name}, got {values!r}.")
    return Axis(name, tuple(map(float, range(len(values)))), 1.0, 0.0, len(values) - 1.0, choices=tuple(values))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _parts(name: str) -> tuple[str, int | None]:
    """Split a name such as "betas[1]"."""
    element = _ELEMENT.fullmatch(name)
    return (element[1], int(element[2])) if element else (name, None)


def _needs_range(name: str) -> ValueError:
    return ValueError(f"Only lr and weight_decay can be searched without a range. Give {name} one, as (low, high).")
