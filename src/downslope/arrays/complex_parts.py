"""A complex array is stepped as its real and imaginary parts, as in torch."""

import numpy as np


def as_real(array: np.ndarray) -> np.ndarray:
    """Return a complex array with each element's two parts side by side: a view if it can be, or else a copy."""
    if array.dtype.kind != "c":
        return array
    dense = np.require(np.atleast_1d(array), array.dtype.name, ["C_CONTIGUOUS", "ALIGNED"])
    return dense.view(dense.real.dtype)


def like(array: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Undo `as_real`: return a view of `real` that is complex if `array` is."""
    return real.view(array.dtype.name).reshape(array.shape) if array.dtype.kind == "c" else real
