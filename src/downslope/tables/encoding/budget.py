"""How many inputs a table can afford."""

from downslope.tables.encoding.categories import MOST_LEVELS

MAX_ENCODED_VALUES = 2**32

_MOST_BINS, _FEWEST_BINS = 32, 3
_MOST_RAMPS = 400
_FEWEST_LEVELS = 32
# Past this many values (512 MiB) in all, columns get fewer bins and levels.
_COMFORTABLE_VALUES = 2**27


def levels_for(shape: tuple[int, int]) -> int:
    """Return how many of a category's levels get an input, in a table of this shape."""
    return min(MOST_LEVELS, max(2 * _room(shape), _FEWEST_LEVELS))


def bins_for(shape: tuple[int, int], numbers: int) -> int:
    """Return the bins for each of so many numbers: more for more rows, or none if too few are affordable."""
    affordable = min(_MOST_BINS, _MOST_RAMPS // max(numbers, 1), _room(shape) - 1)
    bins = min(round(2.2 * shape[0] ** 0.25), affordable)
    return bins if bins >= _FEWEST_BINS else 0


def check_encoded_size(rows: int, inputs: int) -> None:
    """Refuse a matrix that is too large."""
    if rows * inputs > MAX_ENCODED_VALUES:
        raise ValueError(
            f"{rows:,} rows of {inputs:,} inputs are more than the limit of {MAX_ENCODED_VALUES:,} encoded values. "
            "Use fewer rows or columns, or a sparse matrix."
        )


def _room(shape: tuple[int, int]) -> int:
    """Return how many inputs each column can comfortably have."""
    return _COMFORTABLE_VALUES // (shape[0] * shape[1])
