"""The training loop: compiled runs of many steps, with a turn for Python between them."""

import ctypes
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from downslope.kernels.products.rows import scrambled
from downslope.kernels.runtime.compiling import entry_point
from downslope.kernels.runtime.pointers import Pointer, address, address_of, struct
from downslope.kernels.updates.job import Update
from downslope.kernels.updates.rounds import update
from downslope.network.crew import Crew
from downslope.network.data.checks import Data, checked_indices
from downslope.network.passes.dealing import run_slice
from downslope.network.passes.propagation import Propagation
from downslope.network.state import Cursor, TrainingState

_MOST_ORDERED_ROWS = 1 << 20


class Diverged(FloatingPointError):
    """Training blew up, which almost always means that the rate is too high."""


@dataclass
class History:
    """What one call of `train` did. Each list has an entry for each epoch.

    Attributes:
        loss: the mean over rows, each taken before its batch's update.
        val_loss: the validation loss after the epoch, if there is a validation set.
        metric: the `metric` after the epoch, if there is one.
        lr: the rate of the epoch's first update.
        seconds: how long the epoch took.
        batch_loss: an array of each batch's mean loss, with `record_batches`.
        best_epoch: the position in these lists of the best epoch, if it was watched for and came in this call.
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    metric: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    batch_loss: list[np.ndarray] = field(default_factory=list)
    best_epoch: int | None = None


@struct
class _Loop(ctypes.Structure):
    passes: Pointer[Propagation]
    update: Pointer[Update]
    cursor: Pointer[Cursor]
    seed: int
    rows_done: int  # of the batch in hand
    batch_loss: float  # summed over them
    slices: int  # done in this turn
    # These have an entry for each epoch or step of this turn.
    orders: Pointer[int]
    epoch_losses: Pointer[float]
    batch_losses: Pointer[float]


def _take_turn(loop: _Loop, steps: int, slices: int) -> int:
    """Train for so many steps or slices, whichever ends first. Returns 0, or 1 if a loss is not finite."""
    job, cursor, step, epoch = loop.passes[0], loop.cursor[0], 0, 0
    for done in range(slices):
        loop.slices = done + 1
        job.key = scrambled(loop.seed, cursor.epoch)
        if address(loop.orders):
            job.order = loop.orders + epoch * cursor.rows
        job.batch_rows = min(cursor.batch_size, cursor.rows - cursor.position)
        job.start, job.accumulate = cursor.position + loop.rows_done, loop.rows_done
        job.count = min(job.capacity, job.batch_rows - loop.rows_done)
        loop.batch_loss = run_slice(job, loop.batch_loss)
        loop.rows_done += job.count
        if not math.isfinite(loop.batch_loss):
            return 1
        if loop.rows_done < job.batch_rows:
            continue

        update(loop.update[0])
        loop.batch_losses[step] = loop.batch_loss / job.batch_rows
        cursor.position += job.batch_rows
        cursor.loss += loop.batch_loss
        loop.rows_done, loop.batch_loss, step = 0, 0.0, step + 1
        if cursor.position == cursor.rows:
            loop.epoch_losses[epoch] = cursor.last_loss = cursor.loss / cursor.rows
            cursor.epoch, cursor.position, cursor.loss, epoch = cursor.epoch + 1, 0, 0.0, epoch + 1
        if step == steps:
            break
    return 0


class Epochs:
    """Runs a `TrainingState` through some data, and writes its `History`."""

    def __init__(
        self,
        state: TrainingState,
        crew: Crew,
        data: Data,
        order: Callable[[int], Any] | None,
        record_batches: bool,
    ) -> None:
        self.state, self.history, self.first_loss = state, History(), math.inf
        self._crew, self._order, self._record_batches = crew, order, record_batches
        self._held = crew.workspace.point_at(data)
        parts = crew.workspace.job, state.stepper.updater.job, state.cursor
        self._loop = _Loop(*map(address_of, parts), state.key)
        self._orders: dict[int, np.ndarray] = {}
        self._batch_losses: list[float] = []
        self._lap = time.perf_counter()

    def diverged(self, sign: str) -> Diverged:
        stepper = self.state.stepper
        rate = stepper.rate(max(stepper.steps - 1, 0))
        epoch = self.state.cursor.epoch + (self.state.cursor.position > 0 or not stepper.steps)
        advice = f"Try a lower learning rate, such as {rate / 10:.2g}, or clip_norm, or scale the data."
        return Diverged(
            f"Training diverged in epoch {epoch}, at update {stepper.steps} and a rate of {rate:g}: {sign}. {advice}"
        )

    def take_turn(self, last_epoch: int) -> None:
        """Train for a moment, or until this many epochs are done."""
        loop, cursor, stepper = self._loop, self.state.cursor, self.state.stepper
        first_epoch, first_step, batches_done = cursor.epoch, stepper.steps, cursor.batches_done
        threads, slices = self._crew.pacer.turn
        self._crew.use_threads(threads)
        if self._order:
            last_epoch = min(last_epoch, first_epoch + 1 + _MOST_ORDERED_ROWS // cursor.rows)
        steps = min((last_epoch - first_epoch) * cursor.batches - batches_done, slices)
        epochs = -(-(batches_done + steps) // cursor.batches)
        stepper.prepare_rates(steps)
        orders, epoch_losses, batch_losses = self._orders_from(first_epoch, epochs), np.empty(epochs), np.empty(steps)
        loop.orders, loop.epoch_losses, loop.batch_losses = map(address_of, (orders, epoch_losses, batch_losses))

        started = time.perf_counter()
        with self.state.turn:
            failed = entry_point(_take_turn, self.state.weights.dtype)(address_of(loop), steps, slices)
        self._crew.pacer.record(loop.slices, time.perf_counter() - started)
        if failed:
            raise self.diverged("the loss is no longer finite")
        first_start, ended = first_step - batches_done, cursor.epoch - first_epoch
        starts = [first_start + i * cursor.batches for i in range(ended)]
        self._record(starts, epoch_losses, batch_losses[: stepper.steps - first_step])

    def _orders_from(self, first: int, count: int) -> np.ndarray | None:
        if self._order is None:
            return None
        rows, known = self.state.cursor.rows, self._orders
        self._orders = {
            epoch: known[epoch] if epoch in known else checked_indices(self._order(epoch), rows, "order")
            for epoch in range(first, first + count)
        }
        if any(len(order) != rows for order in self._orders.values()):
            raise ValueError(f"order must give {rows} row numbers for each epoch.")
        return self._orders[first] if count == 1 else np.stack(list(self._orders.values()))

    def _record(self, starts: list[int], epoch_losses: np.ndarray, batch_losses: np.ndarray) -> None:
        """Note the epochs that have just ended, given the step at which each began."""
        history = self.history
        if self.first_loss == math.inf and len(batch_losses):
            self.first_loss = batch_losses[0]
        if self._record_batches:
            self._batch_losses += batch_losses.tolist()
            for start in starts:
                later = self.state.stepper.steps - start - self.state.cursor.batches
                ended = len(self._batch_losses) - later
                history.batch_loss.append(np.array(self._batch_losses[:ended]))
                del self._batch_losses[:ended]
        if starts:
            before, self._lap = self._lap, time.perf_counter()
            history.loss += epoch_losses[: len(starts)].tolist()
            history.lr += map(self.state.stepper.rate, starts)
            history.seconds += [(self._lap - before) / len(starts)] * len(starts)
