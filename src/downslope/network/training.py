"""`train`: checks what it is asked, runs the epochs, and does what is due between them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from downslope.network.epochs import Epochs, History
from downslope.network.network import Network, examples_for
from downslope.network.state import TrainingState
from downslope.network.watcher import Watcher
from downslope.rules import Rule
from downslope.settings import Count, Fraction, NonNegative, Whole, require
from downslope.stepping.options import Groups, Options, Plateau, asks_to_stop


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
    stop: threading.Event | None = None,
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
        seed: for shuffling, dropout and a rule's noise.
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
        stop: once this is set, training ends within a moment, as after Ctrl-C, which only the main thread sees.
        progress: show a progress bar.
        record_batches: keep each batch's loss in the history.

    Raises:
        Diverged: if the loss blows up. The network is left with weights from before that.
    """
    if not isinstance(net, Network):
        raise TypeError(f"train takes a Network first, got {type(net).__name__}.")
    require(Whole, epochs=epochs)
    require(Count | None, batch_size=batch_size, patience=patience)
    require(Fraction, dropout=dropout, input_dropout=input_dropout)
    require(NonNegative, min_delta=min_delta)
    if patience and validation is None and metric is None:
        raise ValueError("patience needs something to watch: pass validation=(X, y) or a metric.")
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
        raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
    data = examples_for(net, X, y, sample_weight, threads=threads, rows=rows)
    held_out = None if validation is None else examples_for(net, *validation, threads=threads, role="validation ")
    batch_size = min(batch_size or data.rows, data.rows)

    options = Options(groups, clip_value, clip_norm, average, plateau, l2, seed)

    with net.continuation.training(rule, options, restore_best) as state:
        state.use_data(data.rows, batch_size)
        crew = state.crew(threads)
        job = crew.workspace.job
        job.dropout, job.input_dropout, job.shuffled = dropout, input_dropout, bool(shuffle) and order is None
        loop, cursor = Epochs(state, crew, data, order, record_batches), state.cursor
        watcher = Watcher(net, loop, data, held_out, metric, threads, min_delta)
        last, each_epoch = cursor.epoch + epochs, watcher.watches or plateau or callback

        with _progress_bar(state, loop.history, last, progress) as refresh_bar:
            while (epoch := cursor.epoch) < last:
                if stop and stop.is_set():
                    state.show_if_finite()
                    break
                loop.take_turn(epoch + 1 if each_epoch else last)
                refresh_bar()
                if cursor.epoch == epoch:
                    continue
                if not each_epoch and cursor.epoch < last:
                    watcher.keep_progress()
                    continue
                watcher.end_epoch()
                if callback:
                    result = callback(net, loop.history)
                    state.adopt_edits()
                    if asks_to_stop(result):
                        break
                if patience and state.waited >= patience:
                    break
    return loop.history


@contextmanager
def _progress_bar(state: TrainingState, history: History, last: int, wanted: bool) -> Iterator[Callable[[], None]]:
    if not wanted:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    first, cursor = state.cursor.epoch, state.cursor
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Training", total=last - first)

        def refresh() -> None:
            loss = f", loss {history.loss[-1]:.4g}" if history.loss else ""
            done = cursor.epoch - first + cursor.position / cursor.rows
            bar.update(task, completed=done, description=f"Epoch {cursor.epoch} of {last}{loss}")

        yield refresh
