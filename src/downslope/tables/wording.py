"""Counts, lists and cells as they appear in messages."""

from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 6) -> str:
    """Quote the first few items for a message."""
    items = list(items)
    shown = ", ".join(repr(shorten(item) if isinstance(item, str) else item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def shorten(text: str, most: int = 50) -> str:
    """Cut a long cell down for a message."""
    return text if len(text) <= most else text[: most - 3] + "..."


def counted(count: int, noun: str) -> str:
    """Write "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
