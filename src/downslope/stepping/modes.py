"""Swaps the weights to predict with into the parameters, and back."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from downslope.stepping.interrupts import to_the_end

TRAINING_WEIGHTS = "training_weights"  # what a state saved during evaluation calls those that were set aside


class Modes:
    """`train`, `eval` and `evaluating`, for an optimizer that supplies the last four methods."""

    _turn: threading.RLock  # held by whoever steps, swaps, saves or loads
    _evaluating = False
    _set_aside: Mapping[Any, Any] = MappingProxyType({})  # the training weights of the parameters that hold others
    _blocks = 0  # of `evaluating`, that are open

    def eval(self) -> None:
        """Put the weights to predict with in the parameters, until `train`.

        They differ from the training weights only under `average`, or a rule such as `ScheduleFreeAdamW`.
        """
        with self._turn:
            if not self._evaluating:
                averages = self._averages()
                to_the_end(self._enter, True, averages, {key: self._copy(key) for key in averages})

    def train(self) -> None:
        """Put the training weights back, exactly as they were before `eval`."""
        with self._turn:
            if self._evaluating:
                to_the_end(self._enter, False, self._set_aside, {})

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the weights to predict with in the parameters, for the length of a `with` block."""
        was_evaluating, blocks = self._evaluating, self._blocks
        try:
            self._blocks = blocks + 1
            self.eval()
            yield
        finally:
            self._blocks = blocks
            if not was_evaluating:
                self.train()

    def _enter(self, evaluating: bool, weights: Mapping[Any, Any], set_aside: Mapping[Any, Any]) -> None:
        for key, value in weights.items():
            self._put(key, value)
        self._evaluating, self._set_aside = evaluating, set_aside

    def _require_training_weights(self) -> None:
        """Before a step in evaluation mode, which does no harm if that has changed no weight."""
        if self._blocks:
            raise RuntimeError("The parameters hold the evaluation weights: leave `evaluating()` before stepping.")
        if not all(self._holds(key, value) for key, value in self._set_aside.items()):
            raise RuntimeError(
                "The parameters hold the evaluation weights, since `eval()` was called or the state was saved while "
                "evaluating. Call the optimizer's `train()` before taking gradients."
            )
        self.train()

    def _averages(self) -> dict[Any, Any]:
        """Return the weights to predict with, for each parameter that has other ones than it trains with."""
        raise NotImplementedError

    def _copy(self, key: Any) -> Any:
        raise NotImplementedError

    def _put(self, key: Any, weights: Any) -> None:
        raise NotImplementedError

    def _holds(self, key: Any, weights: Any) -> bool:
        raise NotImplementedError
