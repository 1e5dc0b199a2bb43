"""Points and gradients, which are arrays or trees of them."""

import math
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np

from downslope.arrays.trees import named_leaves, rebuild


def leaves(tree: Any) -> list[Any]:
    return [tree] if isinstance(tree, np.ndarray) else [leaf for _, leaf in named_leaves(tree)]


def copied(tree: Any) -> Any:
    return tree.copy() if isinstance(tree, np.ndarray) else rebuild(tree, (leaf.copy() for leaf in leaves(tree)))


def dot(first: Iterable[Any], second: Iterable[Any]) -> float:
    """Return the inner product of two lists of arrays, taking a complex number as its two parts."""
    return sum(float(np.vdot(a, b).real) for a, b in zip(first, second, strict=True))


def norm(parts: list[Any]) -> float:
    return math.sqrt(abs(dot(parts, parts)))  # integers may have wrapped around


def difference(end: Any, start: Any) -> list[np.ndarray]:
    return [a - b for a, b in zip(leaves(end), leaves(start), strict=True)]


def floating_copy(x0: Any) -> Any:
    """Return a starting point as arrays that can be stepped."""
    tree = _lists_as_arrays(x0)
    arrays = []
    for name, leaf in named_leaves(tree):
        array = np.asarray(leaf)
        if array.dtype.kind not in "fiuc" or not np.isfinite(array).all():
            where = "x0" if leaf is tree else f"x0's {name!r}"
            raise ValueError(f"{where} must hold finite numbers, got {np.array2string(array, threshold=6)}.")
        double = "complex128" if array.dtype.kind == "c" else "float64"
        dtype = array.dtype.name if array.dtype.name in ("float32", "complex64") else double
        arrays.append(np.array(array, dtype, order="C"))
    if not arrays:
        raise ValueError("There are no parameters to optimize.")
    return rebuild(tree, iter(arrays))


def _lists_as_arrays(tree: Any) -> Any:
    """A list of numbers is one vector, not a tree of scalars."""
    if isinstance(tree, dict):
        return {key: _lists_as_arrays(child) for key, child in tree.items()}
    if type(tree) not in (list, tuple):
        return tree
    if tree and all(isinstance(leaf, Number) for leaf in leaves(tree)) and not isinstance(tree[0], dict):
        return np.array(tree)
    return type(tree)(map(_lists_as_arrays, tree))
