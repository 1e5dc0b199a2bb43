"""For each framework, a callback that has it validate, save and end with the averaged weights."""

from collections.abc import Iterable
from typing import Any


def set_mode(optimizers: Iterable[Any], training: bool) -> None:
    """Call `train()` or `eval()` on each optimizer that has them."""
    for optimizer in optimizers:
        if switch := getattr(optimizer, "train" if training else "eval", None):
            switch()
