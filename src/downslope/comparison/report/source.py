"""A tuned rule as Python, for the user to paste."""

from dataclasses import fields
from typing import Any

from downslope import schedules
from downslope.rules import RULES
from downslope.settings import Settings


def source_of(value: Any) -> str:
    """Return an expression for a rule, a schedule or a setting, given `import downslope as ds`."""
    if isinstance(value, Settings):
        kind, settings = type(value), value.settings()
        changed = [field.name for field in fields(value) if settings[field.name] != field.default]  # type: ignore[arg-type]
        return f"{_home_of(kind)}{kind.__name__}({keywords({name: settings[name] for name in changed})})"
    if isinstance(value, tuple) and any(map(callable, value)):
        return f"[{', '.join(map(source_of, value))}]"
    return getattr(value, "__name__", repr(value)).replace("<lambda>", "your_function")


def _home_of(kind: type) -> str:
    if kind in RULES.values():
        return "ds."
    return "ds.schedules." if kind.__module__ == schedules.__name__ else ""


def keywords(arguments: dict[str, Any]) -> str:
    """Return arguments as they stand in a call."""
    return ", ".join(f"{name}={source_of(value)}" for name, value in arguments.items())
