"""Mini-batches of the user's own arrays."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from downslope.settings import Count, Whole, require

Batch = tuple[Any, ...]


class Batches:
    """Cuts an array, or a tuple of them, into batches of rows. With no data, each batch is empty."""

    def __init__(self, data: Any, size: int | None, seed: int | None) -> None:
        require(Count | None, batch_size=size)
        require(Whole | None, seed=seed)
        if data is None and size is not None:
            raise ValueError("batch_size needs rows to cut up: pass data=(X, y).")
        arrays = () if data is None else data if isinstance(data, tuple) else (data,)
        self._arrays = tuple(map(_indexable, arrays))
        lengths = [array.shape[0] if array.shape else 0 for array in self._arrays] or [1]
        if len(set(lengths)) > 1 or not lengths[0]:
            raise ValueError(f"The arrays in data must have the same number of rows, at least 1, got {lengths}.")
        self._rows, self._seed = lengths[0], seed
        self._size = min(size or self._rows, self._rows)
        self._starts = range(0, self._rows, self._size)
        self.per_epoch = len(self._starts)

    def shuffled(self) -> Iterator[Batch]:
        """Yield batches without end, in a new order each epoch."""
        if self.per_epoch == 1:
            yield from repeat(self._arrays)
        random = np.random.default_rng(self._seed)
        while True:
            order = random.permutation(self._rows)
            for start in self._starts:
                rows = order[start : start + self._size]
                yield tuple(array[rows] for array in self._arrays)

    def in_order(self) -> Iterator[tuple[float, Batch]]:
        """Yield one epoch's batches, each after its share of the rows."""
        for start in self._starts:
            stop = min(start + self._size, self._rows)
            yield (stop - start) / self._rows, tuple(array[start:stop] for array in self._arrays)

    def sample(self, count: int) -> list[tuple[float, Batch]]:
        """Return an epoch as `in_order` does, or if that is more than `count` batches, so many of random rows."""
        if count >= self.per_epoch:
            return list(self.in_order())
        random = np.random.default_rng(self._seed).spawn(1)[0]  # not the rows that training sees first
        chosen = random.choice(self._rows, (count, self._size), replace=False)
        return [(1 / count, tuple(array[rows] for array in self._arrays)) for rows in chosen]


def _indexable(array: Any) -> Any:
    """Return something whose rows go by position: a pandas object's go by label."""
    return array.tocsr() if hasattr(array, "tocsr") else np.asanyarray(array)
