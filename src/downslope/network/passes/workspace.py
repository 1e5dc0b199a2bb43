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
from downslope.network.data.checks import Data
from downslope.network.passes import backprop, rowwise
from downslope.network.passes.activations import ACTIVATIONS
from downslope.network.passes.losses import loss_kind
from downslope.network.passes.propagation import Layer, Propagation, run_slice

_CACHE_PER_THREAD = 256_000  # bytes of activations and errors in one thread's part of a slice
_WORK_PER_THREAD = 120_000  # weights times rows; less than this does not repay sharing
_FEW_ROWS = 3  # a batch of no more is faster row by row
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
    """A `Propagation` over some data, with the memory behind it. With no `gradient` to write, it only goes forward."""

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
        self.precision, self.lanes = weights.dtype, lane_count(weights.dtype)
        sizes, rows = shape.sizes, max(1, min(batch_size or data.rows, data.rows))
        self.thread_choices, likely = _thread_choices(threads, weights.size, rows, self.lanes, batch_size is not None)

        self.job = job = Propagation(depth=len(sizes) - 1, batch_rows=rows, parameter_count=weights.size)
        job.activation, job.loss = ACTIVATIONS.index(shape.activation), loss_kind(shape.loss, sizes[-1])
        job.team = team_for(self.thread_choices[-1])
        job.team.shares = likely
        job.joining_team = job.team
        self._choose_passes(rows, sum(sizes), backward=gradient is not None)
        job.layers = self._keep(self._layers(sizes, weights, gradient))
        self._make_room(rows, backward=gradient is not None)
        self.use(data)

    def _choose_passes(self, rows: int, units: int, backward: bool) -> None:
        """These choices change how sums are rounded, so they must not depend on the threads."""
        job = self.job
        passes, job.panel_rows = (rowwise, 1) if backward and rows <= _FEW_ROWS else (backprop, self.lanes)
        job.panels_share, job.strands = machine_code(passes.panels_share, self.precision), 1
        if backward:
            job.gradient_share = machine_code(passes.gradient_share, self.precision)
        # Strands pass a gradient between threads instead of the activations, which pays if those are far larger.
        if backward and rows >= 4 * self.lanes and rows * units >= 2 * job.parameter_count:
            job.joining_share, job.strands = machine_code(backprop.joining_share, self.precision), 2

    def _make_room(self, rows: int, backward: bool) -> None:
        job, threads = self.job, self.thread_choices[-1]
        if backward:
            # Each slice rewrites the whole gradient, so where that is large, so are the slices.
            room = max(_CACHE_PER_THREAD // self.precision.itemsize, job.parameter_count)
            most_rows = job.team.shares * max(64, room // job.height)
        else:
            most_rows = max(1, min(_WORK_PER_CALL // job.parameter_count, 1 << 16))
        slices = -(-rows // most_rows)
        strand_panels = -(-rows // (slices * job.strands * job.panel_rows))
        panels = job.strands * strand_panels
        job.capacity, job.losses_apart = panels * job.panel_rows, strand_panels + ALIGNMENT // 8

        job.values = self._vectors(job.height * (panels if backward else threads))
        job.errors = self._vectors(job.height * 2 * threads)
        job.picked = self._keep(aligned_zeros(self.lanes * threads, np.int64))
        job.losses = self._keep(aligned_zeros(job.strands * job.losses_apart, np.float64))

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
        job.targets_at = sum(sizes) + len(sizes) - 1
        job.height = job.targets_at + 1 + sizes[-1] + self.lanes  # `turn` reads past the last unit
        odd_gradient = self._keep(aligned_zeros(weights.size, self.precision)) if job.strands == 2 else 0
        start, offset, below = address_of(weights), 0, 0
        for layer, (inputs, outputs) in zip(layers, pairwise(sizes), strict=True):
            layer.weights, layer.inputs, layer.outputs = start + offset, inputs, outputs
            layer.below, layer.above = below, below + inputs + 1
            if gradient is not None:
                layer.gradient, layer.odd_gradient = address_of(gradient) + offset, odd_gradient + offset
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
