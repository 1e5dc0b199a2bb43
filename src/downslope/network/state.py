"""What training remembers from one call of `train` to the next."""

import ctypes
import threading
from typing import Any

import numpy as np

from downslope.kernels.runtime.pointers import address_of, aligned_zeros, struct
from downslope.kernels.updates.job import GRADIENT
from downslope.network.crew import Crew, CrewSpec
from downslope.network.merging import merge_if_alike
from downslope.network.passes.architecture import Architecture
from downslope.network.passes.workspace import Workspace
from downslope.rules import Rule
from downslope.schedules import with_epoch_length
from downslope.settings import Whole, require
from downslope.stepping.options import Options
from downslope.stepping.saving import complete, export_state, import_state, is_same_rule
from downslope.stepping.stepper import Stepper


@struct
class Cursor(ctypes.Structure):
    """The place in the data. Compiled code moves it along with the weights, so an interrupt cannot part them."""

    epoch: int
    position: int  # the rows of this epoch that are done
    loss: float  # summed over them
    last_loss: float  # the mean of the epoch before
    judged: int  # the epochs that early stopping and the plateau have seen
    rows: int
    batch_size: int

    @property
    def batches(self) -> int:
        """In an epoch."""
        return -(-self.rows // self.batch_size)

    @property
    def batches_done(self) -> int:
        """In this epoch."""
        return self.position // self.batch_size

    def is_possible(self) -> bool:
        return 0 < self.batch_size <= self.rows and self.position < self.rows and not self.position % self.batch_size


class TrainingState:
    """The weights that gradients are taken at, the rule's state, the place in the data, and the best epoch.

    The network itself only ever shows the weights to predict with, which may be averaged or from an earlier epoch.
    """

    def __init__(self, architecture: Architecture, network_weights: np.ndarray, rule: Rule, options: Options) -> None:
        self.network_weights = network_weights
        self.turn = threading.RLock()  # held while it changes, since another thread may be saving it
        self.architecture, self.cursor = architecture, Cursor(rows=1, batch_size=1)
        count = architecture.parameter_count
        self.weights, self.gradient, self.shown = (aligned_zeros(count, network_weights.dtype) for _ in range(3))
        self.stepper = Stepper(self._named(self.weights), rule, options, threads=1)
        self.stepper.updater.arrays[:, GRADIENT] = [address_of(g) for g in self._named(self.gradient).values()]
        merge_if_alike(self.stepper)
        self.key = int(np.random.SeedSequence(options.seed).generate_state(1, np.uint64)[0] >> 1)  # for its draws
        self._crew: Crew | None = None
        self.forget_best()

    def _named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        named = {}
        for index, layer in enumerate(self.architecture.layers(flat)):
            named[f"weights.{index}"], named[f"biases.{index}"] = layer[:-1], layer[-1]
        return named

    def forget_best(self) -> None:
        self.best: np.ndarray | None = None
        self.waited = 0  # epochs since the watched score improved

    def use_data(self, rows: int, batch_size: int) -> None:
        """An epoch that was interrupted goes on from where it was, unless the batches have changed."""
        cursor = self.cursor
        if (cursor.rows, cursor.batch_size) != (rows, batch_size):
            cursor.rows, cursor.batch_size, cursor.position, cursor.loss = rows, batch_size, 0, 0
        self.stepper.use_epoch_length(*_epoch_length(cursor, self.stepper.steps))

    def crew(self, threads: int | None) -> Crew:
        """Return a crew for the present batches: if possible the last call's, which knows its pace."""
        spec = CrewSpec.of(self.weights, self.cursor.batch_size, threads)
        if self._crew and self._crew.spec == spec:
            return self._crew
        workspace = Workspace(self.architecture, self.weights, spec.choices[-1], self.gradient, spec.batch_size)
        crew = Crew(spec, workspace, self.stepper.updater)
        self._crew = crew if workspace.is_worth_keeping else None
        return crew

    def show(self, weights: np.ndarray | None = None) -> None:
        """Give the network these weights, or else the present ones to predict with."""
        if weights is None and self.stepper.averages:
            weights = np.concatenate([p.evaluation_weights().ravel() for p in self.stepper.parameters.values()])
        with self.turn:
            self.network_weights[:] = self.shown[:] = self.weights if weights is None else weights

    def show_if_finite(self) -> None:
        if np.isfinite(self.weights).all():
            self.show()

    def adopt_edits(self) -> bool:
        """Go on from the network's weights if the user has written to them, and say whether they have."""
        if np.array_equal(self.network_weights, self.shown):
            return False
        if not np.isfinite(self.network_weights).all():
            raise ValueError("The network's weights hold NaN or infinity. Set them again, or make a new network.")
        self.weights[:] = self.shown[:] = self.network_weights
        for parameter in self.stepper.parameters.values():
            parameter.forget_averages()
        return True

    def export(self) -> dict[str, Any]:
        """Return a copy, as JSON values and arrays."""
        arrays = {"weights": self.weights, "shown": self.shown, "best": self.best}
        return {
            **{name: getattr(self.cursor, name) for name in Cursor.__annotations__},
            **{name: None if array is None else array.copy() for name, array in arrays.items()},
            "waited": self.waited,
            "rates": self._sample_rates(self.cursor, self.stepper.steps),
            "optimizer": export_state(self.stepper),
        }

    def resume(self, saved: dict[str, Any]) -> None:
        """Go on from what `export` gave, if that came from an equal rule."""
        with complete("checkpoint"):
            optimizer = saved["optimizer"]
            for name, parameter in self.stepper.parameters.items():
                if not is_same_rule(optimizer["parameters"][name]["rule"], parameter.rule.rule):
                    return
            require(Whole, **{name: saved[name] for name in ("epoch", "position", "waited")})
            cursor = Cursor(*(saved[name] for name in Cursor.__annotations__))
            if not cursor.is_possible():
                raise ValueError("The checkpoint's place in the data is impossible.")
            rates = self._sample_rates(cursor, optimizer["steps"])
            if len(rates) != len(saved["rates"]) or not np.allclose(rates, saved["rates"], rtol=1e-9, atol=0):
                return
            import_state(self.stepper, optimizer, same_options=False)
            self.weights[:], self.shown[:] = saved["weights"], saved["shown"]
            self.cursor, self.best, self.waited = cursor, saved["best"], saved["waited"]

    def _sample_rates(self, cursor: Cursor, steps: int) -> list[float]:
        """Functions cannot be saved or compared, so they are told apart by the first and last rates they gave."""
        rates = (with_epoch_length(rule.lr, *_epoch_length(cursor, steps)) for rule in self.stepper.rules)
        return [float(lr(step)) for lr in rates if callable(lr) for step in (0, max(steps - 1, 0))]


def _epoch_length(cursor: Cursor, steps: int) -> tuple[int, int]:
    """The arguments of `with_epoch_length`."""
    return cursor.batches, cursor.epoch * cursor.batches + cursor.batches_done - steps
