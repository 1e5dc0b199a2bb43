"""What parameters and gradients must be, with errors that name the one at fault."""

from typing import Any

import numpy as np

from downslope.arrays.trees import named_leaves
from downslope.stepping.saving import complete


def checked_parameters(params: Any) -> dict[str, np.ndarray]:
    """Return the arrays by name, if each can be updated in place."""
    arrays: dict[str, np.ndarray] = {}
    for name, array in named_leaves(params):
        if not isinstance(array, np.ndarray):
            raise TypeError(
                f"Parameter {name!r} is a {type(array).__name__}, but only NumPy arrays can be updated in place."
            )
        if array.dtype.name not in ("float32", "float64", "complex64", "complex128"):
            raise TypeError(f"Parameter {name!r} has dtype {array.dtype}; it must be float32, float64 or complex.")
        if name in arrays:
            raise ValueError(f"Two parameters are both named {name!r}. Rename one.")
        _require_writable(name, array)
        arrays[name] = np.asarray(array)
    if not arrays:
        raise ValueError("There are no parameters to optimize.")
    _require_separate(arrays)
    return arrays


def require_unchanged(name: str, array: np.ndarray, layout: dict[str, Any]) -> None:
    """Check that a parameter still has the `__array_interface__` that it came with."""
    _require_writable(name, array)
    if array.__array_interface__ != layout:
        raise ValueError(f"Parameter {name!r} was reshaped or resized since the optimizer was made. Make a new one.")


def require_in_place(name: str, container: Any, key: Any, item: Any) -> None:
    """After `params["w"] = params["w"] * 2`, the optimizer would be updating an array that nobody uses."""
    keys = container if isinstance(container, dict) else range(len(container))
    if key not in keys or container[key] is not item:
        raise ValueError(
            f"Parameter {name!r} was replaced or removed since the optimizer was made. Write into it instead, "
            "as in `w[...] = new`, or make a new optimizer."
        )


def checked_gradient(name: str, gradient: Any, parameter: np.ndarray) -> np.ndarray:
    """Return a gradient as an array, if it suits its parameter."""
    if np.ma.is_masked(gradient):
        raise ValueError(f"The gradient of parameter {name!r} has masked elements. Fill them, say with zeros.")
    try:
        array = np.asarray(gradient)
    except ValueError as error:
        raise ValueError(f"The gradient of parameter {name!r} is not an array: {error}") from error
    if array.dtype.kind not in "fiu" + parameter.dtype.kind:
        found = f"dtype {array.dtype}" if isinstance(gradient, np.ndarray) else type(gradient).__name__
        raise TypeError(f"The gradient of parameter {name!r} must be an array of real numbers, got {found}.")
    if array.shape != parameter.shape:
        raise ValueError(f"Parameter {name!r} has shape {parameter.shape}, but its gradient has shape {array.shape}.")
    return array


def checked_training_weights(saved: Any, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a copy of the weights that were set aside when a state was saved."""
    with complete("optimizer state"):
        for name, weights in saved.items():
            if weights.shape != arrays[name].shape or not np.isfinite(weights).all():
                raise ValueError(f"The saved training weights of {name!r} have the wrong shape, or are not finite.")
    return {name: weights.copy() for name, weights in saved.items()}


def _require_writable(name: str, array: np.ndarray) -> None:
    if not array.flags.writeable:
        raise ValueError(f"Parameter {name!r} is read-only, so it cannot be updated in place. Pass a copy.")


def _require_separate(arrays: dict[str, np.ndarray]) -> None:
    """Memory that is listed twice would be stepped twice."""
    open_spans: list[tuple[int, str]] = []
    for (start, end), name in sorted((np.lib.array_utils.byte_bounds(a), name) for name, a in arrays.items()):
        array = arrays[name]
        axes = zip(array.strides, array.shape, strict=True)
        if array.size and any(stride == 0 and length > 1 for stride, length in axes):
            raise ValueError(f"Parameter {name!r} is broadcast, so its elements share memory. Pass a copy.")
        open_spans = [(stop, other) for stop, other in open_spans if stop > start]
        for _, other in open_spans:
            if np.shares_memory(array, arrays[other]):
                raise ValueError(
                    f"Parameters {other!r} and {name!r} share memory. List tied weights once, and add their gradients."
                )
        open_spans.append((end, name))
