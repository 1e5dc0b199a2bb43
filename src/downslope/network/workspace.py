"""Lays out the memory that the compiled passes work in, and runs them over a whole data set."""

import ctypes
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from downslope.kernels.products.rows import source_of
from downslope.kernels.runtime.compiling import entry_point, machine_code
from downslope.kernels.runtime.lanes import lane_count
from downslope.kernels.runtime.pointers import ALIGNMENT, Pointer, address_of, aligned_zeros
from downslope.kernels.runtime.threads import team_for, threads_for
from downslope.network.activations import ACTIVATIONS
from downslope.network.backprop import Layer, Propagation, gradient_share, panels_share, run_slice
from downslope.network.data import Data
from downslope.network.losses import loss_kind

_CACHE_PER_THREAD = 256_000  # bytes of activations and errors in one thread's part of a slice
_WORK_PER_THREAD = 120_000  # weights times rows; less than this does not repay sharing
_UPDATE_ROWS = 32  # an update takes about as long as this many rows
_WORK_PER_CALL = 1_000_000_000  # after this much, Python gets a turn to notice Ctrl-C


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


class Workspace:
    """A `Propagation` over some data, with the memory behind it. Without a `gradient` to write, it only goes forward."""

    def __init__(
        self,
        shape: Architecture,
        weights: np.ndarray,
        data: Data,
        threads: int | None,
        gradient: np.ndarray | None = None,
        batch_size: int | None = None,
    ) -> None:
        self._alive: list[object] = [weights, gradient]
        sizes, self.precision = shape.sizes, weights.dtype
        self.lanes = lanes = lane_count(self.precision)
        rows = min(batch_size or data.rows, data.rows)
        self.thread_choices, likely = _thread_choices(threads, weights.size, rows, lanes, timed=batch_size is not None)
        most_threads = self.thread_choices[-1]
        self.job = job = Propagation(team=team_for(most_threads), depth=len(sizes) - 1, batch_rows=max(rows, 1))
        job.team.shares = likely
        job.activation, job.loss = ACTIVATIONS.index(shape.activation), loss_kind(shape.loss, sizes[-1])
        job.panels_share = machine_code(panels_share, self.precision)

        job.layers = self._keep(self._layers(sizes, weights, gradient))
        if gradient is None:
            most = min(_WORK_PER_CALL // weights.size, 1 << 16)
        else:
            # Each slice rewrites the whole gradient, so where that is large, so are the slices.
            room = max(_CACHE_PER_THREAD // weights.itemsize, weights.size)
            most = likely * max(64, room // job.height)
            job.gradient_share = machine_code(gradient_share, self.precision)
        slices = -(-max(rows, 1) // max(most, 1))
        panels = -(-max(rows, 1) // (slices * lanes))
        job.capacity = panels * lanes

        job.values = self._vectors(job.height * (most_threads if gradient is None else panels))
        job.errors = self._vectors(job.height * 2 * most_threads)
        job.picked = self._keep(aligned_zeros(lanes * most_threads, np.int64))
        job.losses = self._keep(aligned_zeros(panels + ALIGNMENT // 8, np.float64))
        self.use(data)

    def use(self, data: Data) -> None:
        job = self.job
        self._data: list[object] = [data]
        job.rows, job.subset = data.rows, address_of(data.subset)
        for name, matrix in (("inputs", data.X), ("targets", data.y), ("row_weights", data.weights)):
            if matrix is not None:
                self._data.append(source := source_of(matrix, self.precision))
                setattr(job, name, source)

    def _layers(self, sizes: tuple[int, ...], weights: np.ndarray, gradient: np.ndarray | None) -> object:
        job, layers = self.job, (Layer * (len(sizes) - 1))()
        job.height = sum(sizes) + len(sizes) + sizes[-1] + self.lanes  # `turn` reads past the last unit
        start, offset, below = address_of(weights), 0, 0
        for layer, (inputs, outputs) in zip(layers, pairwise(sizes), strict=True):
            layer.weights, layer.inputs, layer.outputs = start + offset, inputs, outputs
            layer.below, layer.above = below, below + inputs + 1
            if gradient is not None:
                layer.gradient = address_of(gradient) + offset
                strips = -(-outputs // self.lanes)
                layer.turned, job.height = job.height, job.height + strips * self.lanes
                narrow = 0 < outputs % self.lanes <= self.lanes // 2  # a last strip that takes a third less time
                layer.cost, layer.cost_before = 3 * strips - narrow, job.cost
                job.cost += (inputs + 1) * layer.cost
            offset, below = offset + (inputs + 1) * outputs * weights.itemsize, layer.above
        job.height |= 1  # keeps panels out of each other's cache sets
        return layers

    def _vectors(self, count: int) -> Any:
        return self._keep(aligned_zeros(count * self.lanes, self.precision))

    def _keep(self, memory: object) -> Any:
        self._alive.append(memory)
        return address_of(memory)

    def sweep(self) -> float:
        """Go through all the rows in order, as one batch, and return their mean loss.

        Without targets it writes the predictions, and returns 0, or NaN if an input or an output is not finite.
        """
        job, run, loss = self.job, entry_point(_add_slice, self.precision), ctypes.c_double()
        for start in range(0, job.rows, job.capacity):
            job.start, job.count, job.accumulate = start, min(job.capacity, job.rows - start), start
            run(address_of(job), address_of(loss))
        return loss.value / max(job.rows, 1)


def _thread_choices(threads: int | None, weights: int, rows: int, lanes: int, timed: bool) -> tuple[list[int], int]:
    """Return the numbers of threads that are worth timing, and the one that is likely to be best."""
    likely = threads_for(threads, min(rows * weights // _WORK_PER_THREAD, -(-rows // lanes)))
    if threads or not timed:
        return [likely], likely
    most = threads_for(None, 2 * (rows + _UPDATE_ROWS) * weights // _WORK_PER_THREAD)
    return sorted({likely, most, *(2**power for power in range(most.bit_length()))}), likely


def _add_slice(job: Propagation, loss: Pointer[float]) -> int:
    loss[0] = run_slice(job, loss[0])
    return 0
