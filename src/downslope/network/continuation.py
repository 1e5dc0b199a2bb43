"""Lets one call of `train` go on from the last, or from a checkpoint."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import numpy as np

from downslope.network.epochs import Diverged
from downslope.network.passes.architecture import Architecture
from downslope.network.state import TrainingState
from downslope.rules import Rule
from downslope.stepping.options import Options


class Continuation:
    """Keeps a network's training state: in use, or as a checkpoint held it."""

    def __init__(self, architecture: Architecture, network_weights: np.ndarray, saved: dict[str, Any] | None) -> None:
        self._architecture, self._network_weights = architecture, network_weights
        self._state: TrainingState | dict[str, Any] | None = deepcopy(saved)
        self._in_training = threading.Lock()

    @property
    def epochs(self) -> int:
        if isinstance(self._state, TrainingState):
            return self._state.cursor.epoch
        return self._state["epoch"] if self._state else 0

    def paused(self) -> AbstractContextManager[Any]:
        """Hold up any thread that is training, so that the weights and the state can be copied together."""
        return self._state.turn if isinstance(self._state, TrainingState) else nullcontext()

    def export(self) -> dict[str, Any] | None:
        return self._state.export() if isinstance(self._state, TrainingState) else deepcopy(self._state)

    @contextmanager
    def training(self, rule: Rule, options: Options, restore_best: bool) -> Iterator[TrainingState]:
        """Yield the state to train, and leave the network with the right weights however training ends."""
        if not self._in_training.acquire(blocking=False):
            raise RuntimeError("This network is already being trained, by another thread or the call around this one.")
        with ExitStack() as on_exit:
            on_exit.callback(self._in_training.release)
            state = self._state_for(rule, options)
            if state.adopt_edits():
                state.forget_best()
            self._state = state
            try:
                yield state
            except Diverged:
                self._state = None
                raise
            except BaseException:  # such as Ctrl-C, in the middle of an epoch
                state.show_if_finite()
                raise
            finally:
                if restore_best and state.best is not None:
                    state.show(state.best)

    def _state_for(self, rule: Rule, options: Options) -> TrainingState:
        """Go on from the kept state if the rule is equal, and otherwise start afresh."""
        kept = self._state
        if isinstance(kept, TrainingState):
            if (kept.stepper.rules[0], kept.stepper.options) == (rule, options):
                return kept
            kept = kept.export() if type(kept.stepper.rules[0]) is type(rule) else None
        state = TrainingState(self._architecture, self._network_weights, rule, options)
        if kept is not None:
            state.resume(kept)
        return state
