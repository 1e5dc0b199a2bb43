"""Finds the names that other libraries do not promise to keep. Each library's are in one `private.py`."""

import pkgutil
from typing import Any


def find(name: str) -> Any:
    """Return the object at `module:name`, or None if it has gone."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None
