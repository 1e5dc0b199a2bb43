"""What a network is, apart from its weights."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Architecture(NamedTuple):
    sizes: tuple[int, ...]
    activation: str
    loss: str

    @property
    def parameter_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def layers(self, flat: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each layer's part of a flat buffer, as its weights with its biases for a last row."""
        for inputs, outputs in pairwise(self.sizes):
            size = (inputs + 1) * outputs
            yield flat[:size].reshape(inputs + 1, outputs)
            flat = flat[size:]
