"""Columns of text as Arrow holds them. A look at their bytes is several times quicker than its string functions."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FALSE = pa.scalar(False)


def as_mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(_FALSE) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(cells, pattern))


def trimmed(cells: pa.Array) -> pa.Array:
    """Return the cells without spaces around them."""
    # As signed bytes, every kind of space is at most the plain one.
    may_have_spaces = _content(cells).view(np.int8).min(initial=127) <= ord(" ")
    return pc.utf8_trim_whitespace(cells) if may_have_spaces else cells


def may_have_digits(cells: pa.Array) -> bool:
    """Whether there is a digit, or any letter of another script."""
    content = _content(cells)
    return bool(content.max(initial=0) > 127 or (content - ord("0")).min(initial=255) < 10)


def is_in(cells: pa.Array, words: Collection[str]) -> np.ndarray:
    """Return which cells are among `words`."""
    endings = np.zeros(256, bool)
    endings[[word.encode()[-1] if word else 0 for word in words]] = True
    found = endings[byte_from_end(cells, 1)]
    if found.any():
        found[found] = as_mask(pc.is_in(cells.filter(found), pa.array(list(words), cells.type)))
    return found


def without(cells: pa.Array, words: Collection[str]) -> pa.Array:
    """Return the cells with `words` made null."""
    unwanted = is_in(cells, words)
    # Not by `pc.if_else`, which in pyarrow 18 garbles a slice of an array.
    return cells.take(pa.array(np.arange(len(cells)), mask=unwanted)) if unwanted.any() else cells


def count_of(cells: pa.Array, sign: str) -> int:
    """Return how often an ASCII sign occurs in all the cells."""
    return int(np.count_nonzero(_content(cells) == ord(sign)))


def byte_from_end(cells: pa.Array, place: int) -> np.ndarray:
    """Return each cell's last byte, or its last but one and so on, or 0 if it is too short."""
    data, bounds = _buffers(cells)
    if not len(data):
        return np.zeros(len(cells), np.uint8)
    positions = bounds[1:] - place
    return data.take(positions, mode="clip") * (positions >= bounds[:-1])


def with_sign_replaced(cells: pa.Array, old: str, new: str) -> pa.Array:
    """Return the cells with one ASCII sign for another."""
    data, bounds = _buffers(cells)
    data = data[: bounds[-1]]
    replaced = data ^ (data == ord(old)) * np.uint8(ord(old) ^ ord(new))
    buffers = [*cells.buffers()[:2], pa.py_buffer(replaced)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def _content(cells: pa.Array) -> np.ndarray:
    data, bounds = _buffers(cells)
    return data[bounds[0] : bounds[-1]]


def _buffers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes that the cells lie among, and where each starts and the last one ends."""
    _, offsets, data = cells.buffers()
    if not len(cells) or data is None:
        return np.empty(0, np.uint8), np.zeros(len(cells) + 1, np.int64)
    precision = np.int64 if pa.types.is_large_string(cells.type) else np.int32
    bounds = np.frombuffer(offsets, precision, cells.offset + len(cells) + 1)
    return np.frombuffer(data, np.uint8), bounds[cells.offset :]
