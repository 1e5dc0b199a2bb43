"""What a rule may need that NumPy lacks. Each also works on real arrays, for debugging."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from downslope.rules.rule import Array, Scalar

# The tape that is recording an update, if one is. An argument cannot tell, since it may be a plain number.
recording: ContextVar[Any] = ContextVar("recording", default=None)


def total(x: Array) -> Scalar:
    """In a rule's `update`, return the sum of `x` over its elements and over all the parameters of the group.

    Parameters without a gradient are left out.
    """
    tape = recording.get()
    return tape.total(x) if tape else np.sum(x)


def noise(like: Array) -> Array:
    """In a rule's `update`, return standard normal numbers in the shape of an array.

    They are new for each call, update and parameter. They follow from the optimizer's `seed`, which its state keeps.
    """
    tape = recording.get()
    return tape.noise(like) if tape else np.random.default_rng().standard_normal(np.shape(like))


def epsilon(like: Array) -> Scalar:
    """Return the gap between 1 and the next number, in the precision that an array is updated in."""
    tape = recording.get()
    return tape.input("epsilon") if tape else np.finfo(like.dtype).eps


@contextmanager
def rough_products(allowed: bool) -> Iterator[None]:
    """Within this, a product of float32 matrices may round them to bfloat16, where that is faster."""
    if tape := recording.get():
        tape.is_rough = allowed
    yield
    if tape:
        tape.is_rough = False
