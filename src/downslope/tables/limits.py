"""Sizes past which a table is refused, all well above real use."""

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 20_000
MAX_CLASSES = 1_000


def check_size(size: int) -> None:
    """Refuse a file that unpacks to too many bytes."""
    if size > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES // 2**30} GiB, which is the limit. Take a sample.")


def check_width(columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > MAX_COLUMNS:
        raise ValueError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Is each line one row?")
