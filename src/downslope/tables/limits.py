"""Sizes past which a table is refused, all well above real use."""

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 20_000
MAX_CLASSES = 1_000


def check_width(columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that each line holds one row, or keep fewer columns."
        )
