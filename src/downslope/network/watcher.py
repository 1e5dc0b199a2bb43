"""What is due after an epoch: checking for divergence, scoring the network, and keeping the best weights."""

import math
from collections.abc import Callable

import numpy as np

from downslope.network.data.checks import Data
from downslope.network.epochs import Epochs, History
from downslope.network.network import Network
from downslope.network.passes.workspace import Sweeper

_BLOW_UP = 1e4  # a loss that has grown this many times has diverged, even while it is finite
_LARGE_LOSS = 1e6  # far below any whose gradient could overflow when squared


class Watcher:
    """Decides which weights the network shows during one call of `train`."""

    def __init__(
        self,
        net: Network,
        loop: Epochs,
        data: Data,
        held_out: Data | None,
        metric: Callable[[Network], float] | None,
        threads: int | None,
        min_delta: float,
    ) -> None:
        self._state = state = loop.state
        self._net, self._loop, self._metric, self._min_delta = net, loop, metric, min_delta
        self._data, self._held_out, self._threads = data, held_out, threads
        self._sweeper = Sweeper(state.architecture, state.network_weights)
        self.watches = bool(held_out or metric)
        self._best_score, self._checked = math.inf, 0
        if not self.watches:
            state.forget_best()
        elif state.best is not None:  # scored again, since an earlier call may have watched something else
            state.show(state.best)
            self._best_score = self._score(History())
        if state.cursor.judged < state.cursor.epoch and not state.cursor.position:  # interrupted as it ended
            self._judge(History())

    def keep_progress(self) -> None:
        """While the loss is near its lowest, show the weights, so that a late divergence does not lose them."""
        losses = self._loop.history.loss
        if len(losses) > 1 and losses[-1] <= 1.5 * min(losses):
            self._state.show_if_finite()

    def end_epoch(self) -> None:
        history = self._loop.history
        self._require_sound()
        if self._judge(history):
            history.best_epoch = len(history.loss) - 1

    def _judge(self, history: History) -> bool:
        """Show and score the weights, and return whether they are the best so far."""
        state = self._state
        state.show()
        score = self._score(history) if self.watches else state.cursor.last_loss
        improved = self.watches and score < self._best_score
        with state.turn:
            if self.watches:
                state.waited = 0 if score < self._best_score - self._min_delta else state.waited + 1
            if state.stepper.options.plateau:
                state.stepper.observe(score)
            state.cursor.judged = state.cursor.epoch
            if improved:
                state.best, self._best_score = state.shown.copy(), score
        return improved

    def _score(self, history: History) -> float:
        if self._held_out:
            history.val_loss.append(self._sweeper.forward(self._held_out, self._threads))
        if self._metric:
            history.metric.append(float(self._metric(self._net)))
        return (history.metric or history.val_loss)[-1]

    def _require_sound(self) -> None:
        """Catch the divergence that a finite loss hides, before the network is given the new weights."""
        loop, state = self._loop, self._state
        losses, self._checked = loop.history.loss[self._checked :], len(loop.history.loss)
        if not np.isfinite(state.weights).all():
            raise loop.diverged("the weights are no longer finite")
        # The first batch may just have been an easy one, so the earlier weights are tried on all the rows.
        if losses[-1] > _BLOW_UP * (1 + loop.first_loss):
            before = self._sweeper.forward(self._data, self._threads)
            if losses[-1] > _BLOW_UP * (1 + before):
                raise loop.diverged(f"the loss grew from {before:.3g} to {losses[-1]:.3g}")
        if max(losses) > _LARGE_LOSS and not all(p.is_finite() for p in state.stepper.parameters.values()):
            raise loop.diverged("the gradients are so large that the rule's state overflowed")
