"""Immutable values whose annotations say which settings are valid. Rules and schedules are built on this."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Real
from typing import Annotated, Any, NamedTuple, Self, dataclass_transform

import numpy as np


class Check(NamedTuple):
    """What a setting must be, in words and as a test."""

    expected: str
    holds: Callable[[Any], bool]


def is_number(value: object) -> bool:
    return isinstance(value, (float, int, Real)) and not isinstance(value, bool) and math.isfinite(value)


def _fraction(value: Any) -> bool:
    return is_number(value) and 0 <= value < 1


def _whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and int(value) >= 0


NonNegative = Annotated[float, Check("a finite number of at least 0", lambda x: is_number(x) and x >= 0)]
Positive = Annotated[float, Check("a finite number above 0", lambda x: is_number(x) and x > 0)]
Fraction = Annotated[float, Check("at least 0 and below 1", _fraction)]
Factor = Annotated[float, Check("above 0 and at most 1", lambda x: is_number(x) and 0 < x <= 1)]
Whole = Annotated[int, Check("a whole number of at least 0", _whole)]
Count = Annotated[int, Check("a whole number of at least 1", lambda x: _whole(x) and x >= 1)]
Flag = Annotated[bool, Check("True or False", lambda x: isinstance(x, bool))]
Betas = Annotated[
    tuple[float, float],
    Check(
        "two numbers, each at least 0 and below 1",
        lambda x: isinstance(x, tuple) and len(x) == 2 and all(map(_fraction, x)),
    ),
]
Schedule = Annotated[Callable[[int], float], Check("a schedule, or a function of a count", callable)]
Rate = Annotated[
    float | Callable[[int], float],
    Check("a finite number of at least 0, or a schedule", lambda x: callable(x) or (is_number(x) and x >= 0)),
]


def require(kind: Any, **values: object) -> None:
    """Raise a ValueError that names the first value that is not of an annotated kind, such as `Count`."""
    if type(None) in getattr(kind, "__args__", ()):  # `Count | None`
        kind, values = kind.__args__[0], {name: value for name, value in values.items() if value is not None}
    for check in getattr(kind, "__metadata__", ()) if values else ():
        for name, value in values.items():
            if isinstance(check, Check) and not check.holds(value):
                raise ValueError(f"{name} must be {check.expected}, got {value!r}.")


@dataclass_transform(frozen_default=True)
class Settings:
    """Makes each subclass a frozen dataclass, checked when it is created."""

    def __init_subclass__(cls) -> None:
        with suppress(NameError):  # under `from __future__ import annotations`, the checks are still text
            cls.__annotations__ = inspect.get_annotations(cls, eval_str=True)
        dataclasses.dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = plain(getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            require(field.type, **{field.name: value})

    def settings(self) -> dict[str, Any]:
        """Return the settings by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed."""
        settings = self.settings()
        if unknown := changes.keys() - settings.keys():
            raise ValueError(f"{type(self).__name__} has no setting {min(unknown)!r}; it has {', '.join(settings)}.")
        return type(self)(**settings | changes)


def plain(value: Any) -> Any:
    """Tuples and Python numbers hash, compare and print the same wherever they came from."""
    if type(value) in (float, int, bool, type(None)):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)  # such as Hydra's
    return tuple(map(plain, value)) if is_list else value
