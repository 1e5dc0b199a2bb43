"""`train`: checks what it is asked, runs the epochs, and does what is due between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from downslope.network.data import Data
from downslope.network.epochs import Diverged, Epochs, History
from downslope.network.network import Network
from downslope.network.run import Run, run_for
from downslope.network.workspace import Workspace
from downslope.rules import Rule
from downslope.settings import Count, Fraction, NonNegative, Whole, require
from downslope.stepping.options import Groups, Options, Plateau

_BLOW_UP = 1e4  # a loss that has grown this many times has diverged, even while it is finite


def train(
    net: Network,
    X: Any,
    y: Any,
    rule: Rule,
    epochs: int = 10,
    batch_size: int | None = 128,
    *,
    seed: int | None = 0,
    threads: int | None = None,
    shuffle: bool = True,
    order: Callable[[int], Any] | None = None,
    rows: Any = None,
    sample_weight: Any = None,
    dropout: float = 0.0,
    input_dropout: float = 0.0,
    l2: float = 0.0,
    groups: Groups | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    average: float | None = None,
    plateau: Plateau | None = None,
    validation: Sequence[Any] | None = None,
    metric: Callable[[Network], float] | None = None,
    patience: int | None = None,
    min_delta: float = 0.0,
    restore_best: bool = True,
    callback: Callable[[Network, History], bool | None] | None = None,
    progress: bool = False,
    record_batches: bool = False,
) -> History:
    """Train a network in place.

    A later call with an equal rule continues its state, schedule and shuffling, as if there had been one call;
    another rule starts afresh. After Ctrl-C the network is usable, and the next call finishes the epoch.

    Args:
        X: a 2-D array, which may be memory-mapped, or a SciPy sparse matrix.
        y: labels or values, as the network's loss takes them.
        batch_size: None for full batch. A short last batch is kept.
        seed: for shuffling and dropout.
        threads: None takes as many as help. The result is the same for any number.
        order: a function from the epoch (from 0) to its order of rows, in place of shuffling.
        rows: the numbers of the rows to train on, which saves copying them.
        sample_weight: each row's weight in the loss, rescaled to average 1.
        dropout: the share of hidden units dropped for each row. `input_dropout` is the same for inputs.
        l2: adds `l2 * w` to the gradient of the weights, but not of the biases.
        groups: as for `Optimizer`, as are `clip_norm`, `clip_value` and `average`. The names are "weights.0",
            "biases.0" and so on.
        plateau: lowers the rate when the watched score, or else the training loss, stops improving.
        validation: `(X, y)` or `(X, y, sample_weight)`, whose loss is watched after each epoch.
        metric: a function of the network, lower being better, to watch instead.
        patience: stop after this many epochs in a row that improve the best score by no more than `min_delta`.
        restore_best: end with the weights of the best epoch watched, however training ends.
        callback: called with the network and the history after each epoch. Return True to stop.
        progress: show a progress bar.
        record_batches: keep each batch's loss in the history.

    Raises:
        Diverged: if the loss blows up. The network is left with weights from before that.
    """
    if not isinstance(net, Network):
        raise TypeError(f"train takes a Network first, got {type(net).__name__}.")
    require(Whole, epochs=epochs)
    require(Whole | None, seed=seed)
    require(Count | None, batch_size=batch_size, patience=patience)
    require(Fraction, dropout=dropout, input_dropout=input_dropout)
    require(NonNegative, min_delta=min_delta)
    if patience and validation is None and metric is None:
        raise ValueError("patience needs something to watch: pass validation=(X, y) or a metric.")
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
        raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
    data = net._examples(X, y, sample_weight, rows=rows)
    held_out = None if validation is None else net._examples(*validation, role="validation ")
    batch_size = min(batch_size or data.rows, data.rows)

    options = Options(groups, clip_value, clip_norm, average, plateau, l2)
    run = run_for(net._run, net._architecture, net._parameters, rule, options)
    workspace = Workspace(net._architecture, run.weights, data, threads, run.gradient, batch_size)
    job = workspace.job
    job.dropout, job.input_dropout, job.shuffled = dropout, input_dropout, bool(shuffle) and order is None
    run.use_data(data.rows, batch_size)
    run.stepper.updater.use_team(job.team)
    net._run = run

    key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0] >> 1)
    loop = Epochs(run, workspace, key, order, record_batches)
    judge = _Judge(net, loop, held_out, metric, threads, min_delta)
    last = run.progress.epoch + epochs
    try:
        with _progress_bar(run, loop.history, last, progress) as on_turn:
            while run.progress.epoch < last:
                each_epoch = judge.watches or plateau or callback
                loop.until(run.progress.epoch + 1 if each_epoch else last, on_turn)
                _require_sound(net, loop, data, threads)
                run.show(net._parameters)
                score = judge.score_epoch()
                if plateau:
                    run.stepper.observe(score)
                if callback:
                    stop = callback(net, loop.history)
                    run.adopt_edits(net._parameters)
                    if stop:
                        break
                if patience and run.waited >= patience:
                    break
    except Diverged:
        net._run = None
        raise
    except BaseException:  # such as Ctrl-C, in the middle of an epoch
        if np.isfinite(run.weights).all():
            run.show(net._parameters)
        raise
    finally:
        if restore_best and run.best is not None:
            run.show(net._parameters, run.best)
    return loop.history


class _Judge:
    """Scores the network after each epoch, and keeps the best weights."""

    def __init__(
        self,
        net: Network,
        loop: Epochs,
        held_out: Data | None,
        metric: Callable[[Network], float] | None,
        threads: int | None,
        min_delta: float,
    ) -> None:
        self._net, self._loop, self._metric, self._min_delta = net, loop, metric, min_delta
        self._validation = held_out and Workspace(net._architecture, net._parameters, held_out, threads)
        self.watches = bool(held_out or metric)
        self._best_score, run = math.inf, loop.run
        if not self.watches:
            run.forget_best()
        elif run.best is not None:  # scored again, since an earlier call may have watched something else
            run.show(net._parameters, run.best)
            self._best_score = self._score(History())

    def _score(self, history: History) -> float:
        if self._validation:
            history.val_loss.append(self._validation.sweep())
        if self._metric:
            history.metric.append(float(self._metric(self._net)))
        return (history.metric or history.val_loss)[-1]

    def score_epoch(self) -> float:
        run, history = self._loop.run, self._loop.history
        if not self.watches:
            return history.loss[-1]
        score = self._score(history)
        run.waited = 0 if score < self._best_score - self._min_delta else run.waited + 1
        if score < self._best_score:
            run.best, self._best_score, history.best_epoch = run.shown.copy(), score, len(history.loss) - 1
        return score


def _require_sound(net: Network, loop: Epochs, data: Data, threads: int | None) -> None:
    """Catch the divergence that a finite loss hides, before the network is given the new weights."""
    run, loss = loop.run, loop.history.loss[-1]
    if not np.isfinite(run.weights).all():
        raise loop.diverged("the weights are no longer finite")
    # The first batch may just have been an easy one, so the earlier weights are tried on all the rows.
    if loss > _BLOW_UP * (1 + loop.first_loss):
        before = Workspace(net._architecture, net._parameters, data, threads).sweep()
        if loss > _BLOW_UP * (1 + before):
            raise loop.diverged(f"the loss grew from {before:.3g} to {loss:.3g}")


@contextmanager
def _progress_bar(run: Run, history: History, last: int, wanted: bool) -> Iterator[Callable[[], None]]:
    if not wanted:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    first, place = run.progress.epoch, run.progress
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Training", total=last - first)

        def refresh() -> None:
            loss = f", loss {history.loss[-1]:.4g}" if history.loss else ""
            done = place.epoch - first + place.position / place.rows
            bar.update(task, completed=done, description=f"Epoch {place.epoch} of {last}{loss}")

        yield refresh
