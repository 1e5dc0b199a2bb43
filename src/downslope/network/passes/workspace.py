"""Lays out the memory that the compiled passes work in, and runs them over a whole data set."""

import ctypes
from itertools import pairwise
from typing import Any

import numpy as np

from downslope.kernels.products import sparse
from downslope.kernels.products.errands import LINES
from downslope.kernels.products.rows import FETCHED_LINES, Source, source_of
from downslope.kernels.runtime.compiling import entry_point, machine_code
from downslope.kernels.runtime.host import REGISTER_BYTES, TILE_ROWS
from downslope.kernels.runtime.lanes import lane_count
from downslope.kernels.runtime.pointers import ALIGNMENT, Pointer, address_of, aligned_zeros
from downslope.kernels.runtime.threads import team_for, threads_for
from downslope.network.data.checks import Data
from downslope.network.passes import backprop, rowwise, unitwise
from downslope.network.passes.activations import ACTIVATIONS
from downslope.network.passes.architecture import Architecture
from downslope.network.passes.dealing import run_slice
from downslope.network.passes.losses import loss_kind
from downslope.network.passes.propagation import Layer, Propagation

_CACHE_PER_THREAD = 256_000  # bytes of activations and errors in one thread's part of a slice
# The rows that go through a wide layer together, sharing each block of its weights. AVX-512 comes with larger caches.
_GROUP_ROWS = 256 if REGISTER_BYTES >= 64 else 128
_WIDE_WORK = 150_000  # a wide layer's product takes at least this many multiply-adds of whole vectors
_AMPLE_ROWS = 512  # with more in a batch, a wide layer's products take no less time for each
_FEW_ROWS = 3  # a batch of no more is faster row by row
_WORK_PER_THREAD = 600_000  # weights times rows; less than this does not repay waking a thread for one sweep
_WORK_PER_CALL = 1_000_000_000  # after this much, Python gets a turn to notice Ctrl-C
_WORDS_APART = ALIGNMENT // 8  # between what two threads write
_MOST_KEPT_BYTES = 1 << 23
_MOST_KEPT_FOR_TRAINING = 1 << 25

_NO_SOURCE = Source()


class Workspace:
    """A `Propagation` for up to so many threads, with the memory behind it.

    With a `gradient` to write, it takes batches of up to `batch_size` rows. Without, it only goes forward.
    """

    def __init__(
        self,
        shape: Architecture,
        weights: np.ndarray,
        threads: int,
        gradient: np.ndarray | None = None,
        batch_size: int = 0,
    ) -> None:
        self._alive: list[object] = [weights, gradient]
        self.precision, self.lanes, self.threads = weights.dtype, lane_count(weights.dtype), threads
        self._bytes, sizes = 0, shape.sizes
        self._rows = min(batch_size or _AMPLE_ROWS, _AMPLE_ROWS)

        self.job = job = Propagation(depth=len(sizes) - 1, parameter_count=weights.size)
        job.activation, job.loss = ACTIVATIONS.index(shape.activation), loss_kind(shape.loss, sizes[-1])
        self._choose_passes(batch_size, sum(sizes), backward=gradient is not None)
        layers = self._layers(sizes, weights, gradient)
        job.layers, job.group = self._keep(layers), 1
        if any(layer.is_wide for layer in layers):
            self._allow_for_wide_layers(backward=gradient is not None)
        self._make_room(batch_size, backward=gradient is not None)

    def use_threads(self, threads: int) -> None:
        job = self.job
        job.team = job.joining_team = team_for(threads)
        by_units = unitwise.is_faster(job, self._rows, threads)
        job.stage_share = machine_code(unitwise.stage_share, self.precision) if by_units else 0

    @property
    def is_worth_keeping(self) -> bool:
        """Making one can take longer than a small job does. A large one had better give its memory back."""
        return self._bytes <= (_MOST_KEPT_FOR_TRAINING if self.job.gradient_share else _MOST_KEPT_BYTES)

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

    def _allow_for_wide_layers(self, backward: bool) -> None:
        job = self.job
        room = max(_MOST_KEPT_BYTES // self.precision.itemsize, job.parameter_count) // 3  # values, errors, products
        job.group = max(1, min(_GROUP_ROWS, room // job.height) // self.lanes)
        job.sparse_transposed_times = machine_code(sparse.transposed_times, self.precision)
        if backward:
            job.sparse_times = machine_code(sparse.times, self.precision)
            job.sparse_outer_sum = machine_code(sparse.outer_sum, self.precision)

    def _make_room(self, rows: int, backward: bool) -> None:
        job, threads = self.job, self.threads
        if backward:
            # Each slice rewrites the whole gradient, so where that is large, so are the slices.
            room = max(_CACHE_PER_THREAD // self.precision.itemsize, job.parameter_count)
            most_rows = threads * max(64, job.group * self.lanes, room // job.height)
        else:
            rows = most_rows = max(1, min(_WORK_PER_CALL // job.parameter_count, 1 << 16))
        slices = -(-rows // most_rows)
        strand_panels = -(-rows // (slices * job.strands * job.panel_rows))
        panels = job.strands * strand_panels
        job.capacity, job.losses_apart = panels * job.panel_rows, strand_panels + _WORDS_APART

        job.group = min(job.group, strand_panels)
        panel_size, group_rows = self.lanes * job.height, self.lanes * job.group
        job.values = self._zeros(panel_size * (panels if backward else threads * job.group), self.precision)
        job.errors = self._zeros(panel_size * max(2 * threads * job.group, _FEW_ROWS), self.precision)
        if job.sparse_transposed_times:
            job.spare_apart = sparse.spare_vectors(max(job.height, job.capacity if backward else 0))
            job.spare = self._zeros(self.lanes * job.spare_apart * threads, self.precision)
        job.errands_at = job.height if job.panel_rows == 1 else group_rows  # `rowwise` lists rows of weights there too
        errands = LINES + 3 * FETCHED_LINES * group_rows  # for the inputs, the targets and the row weights
        job.lists_apart = job.errands_at + errands + _WORDS_APART
        job.lists = self._zeros(job.lists_apart * threads, np.int64)
        job.losses = self._zeros(job.strands * job.losses_apart, np.float64)

    def _layers(self, sizes: tuple[int, ...], weights: np.ndarray, gradient: np.ndarray | None) -> Any:
        job, layers = self.job, (Layer * (len(sizes) - 1))()
        job.targets_at = sum(sizes) + len(sizes) - 1
        job.height = job.targets_at + 1 + sizes[-1] + self.lanes  # `turn` reads past the last unit
        odd_gradient = self._zeros(weights.size, self.precision) if job.strands == 2 else 0
        start, offset, below = address_of(weights), 0, 0
        for layer, (inputs, outputs) in zip(layers, pairwise(sizes), strict=True):
            layer.weights, layer.inputs, layer.outputs = start + offset, inputs, outputs
            layer.is_wide = job.panel_rows > 1 and self._is_wide(inputs, outputs)
            job.tiles += -(-outputs // TILE_ROWS)
            layer.below, layer.above = below, below + inputs + 1
            if gradient is not None:
                layer.gradient, layer.odd_gradient = address_of(gradient) + offset, odd_gradient + offset
                strips = -(-outputs // self.lanes)
                layer.turned, job.height = job.height, job.height + strips * self.lanes
                layer.cost = layer.full_cost = self._row_cost(outputs)
                layer.cost_before = job.cost
                job.cost += (inputs + 1) * layer.cost
            offset, below = offset + (inputs + 1) * outputs * weights.itemsize, layer.above
        job.height |= 1  # keeps panels out of each other's cache sets
        return layers

    def _is_wide(self, inputs: int, outputs: int) -> bool:
        """Whether passing over zeros may pay."""
        has_work = inputs * outputs * self._rows >= _WIDE_WORK * self.lanes
        return has_work and min(inputs, outputs) >= 3 * self.lanes

    def _row_cost(self, outputs: int) -> int:
        """Of one row of a layer's gradient, for sharing those out."""
        if self.job.panel_rows == 1:  # as the update is shared
            return outputs
        strips, rest = divmod(outputs, self.lanes)
        is_narrow = rest <= self.lanes // 2  # such a last strip takes a third less time
        return 3 * strips + (3 - is_narrow if rest else 0)

    def _zeros(self, count: int, dtype: Any) -> Any:
        zeros = aligned_zeros(count, dtype)
        self._bytes += zeros.nbytes
        return self._keep(zeros)

    def _keep(self, memory: object) -> Any:
        self._alive.append(memory)
        return address_of(memory)

    def point_at(self, data: Data) -> object:
        """Make the job read this data, and return what the caller must hold for as long as it does."""
        job, matrices = self.job, (data.X, data.y, data.weights)
        sources = [_NO_SOURCE if matrix is None else source_of(matrix, self.precision) for matrix in matrices]
        job.inputs, job.targets, job.row_weights = sources
        job.rows, job.subset, job.order = data.rows, address_of(data.subset), address_of(None)
        return data, sources

    def sweep(self, data: Data, threads: int, predictions: np.ndarray | None = None) -> float:
        """Go through all the rows in order, as one batch, and return their mean loss.

        Without targets it writes the predictions, and returns 0, or NaN if an input or an output is not finite.
        """
        job, run, loss = self.job, entry_point(_add_slice, self.precision), ctypes.c_double()
        _held = self.point_at(data)
        job.batch_rows, job.predictions = data.rows, address_of(predictions)
        if threads != job.team.shares:
            self.use_threads(threads)
        for start in range(0, data.rows, job.capacity):
            job.start, job.count, job.accumulate = start, min(job.capacity, data.rows - start), start
            run(address_of(job), address_of(loss))
        return loss.value / max(data.rows, 1)


class Sweeper:
    """Takes data through some weights. Any number of threads may call it at once."""

    def __init__(self, shape: Architecture, weights: np.ndarray) -> None:
        self._shape, self._weights, self._lanes = shape, weights, lane_count(weights.dtype)
        self._idle: list[Workspace] = []

    def forward(self, data: Data, threads: int | None, predictions: np.ndarray | None = None) -> float:
        """See `Workspace.sweep`."""
        threads = self._threads(threads, data.rows)
        try:
            workspace = self._idle.pop()  # which keeps other callers off it
        except IndexError:
            workspace = None
        if workspace is None or workspace.threads < threads:
            workspace = Workspace(self._shape, self._weights, threads)
        loss = workspace.sweep(data, threads, predictions)
        if workspace.is_worth_keeping:
            self._idle = [workspace]
        return loss

    def gradient(self, data: Data, threads: int | None) -> tuple[float, np.ndarray]:
        """Return the mean loss and its gradient."""
        threads = self._threads(threads, data.rows)
        gradient = aligned_zeros(self._weights.size, self._weights.dtype)
        return Workspace(self._shape, self._weights, threads, gradient, data.rows).sweep(data, threads), gradient

    def _threads(self, wanted: int | None, rows: int) -> int:
        panels = -(-rows // self._lanes) or 1
        return min(threads_for(wanted, rows * self._weights.size // _WORK_PER_THREAD), panels)


def _add_slice(job: Propagation, loss: Pointer[float]) -> int:
    loss[0] = run_slice(job, loss[0])
    return 0
