"""One network of an ensemble: the inputs that it sees, and its training by a rule or by L-BFGS."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from downslope.estimators.recipes import ADAMW, Recipe, decay_groups, repeating, scheduled
from downslope.estimators.rows import Rows
from downslope.network import History, Network, train
from downslope.rules import Muon, Rule
from downslope.stepping.options import Plateau

Scorer = Callable[[Network, Rows], float]
Callback = Callable[[Network, History], bool]


@dataclass(eq=False)
class Member:
    """A network, with its place in the ensemble.

    Attributes:
        recipe: The name of its recipe.
        fold: Which rows it holds out.
        scale: A factor for each encoded input, where 0 leaves the input out; None takes them as they are.
        weight: Its share of the ensemble's output.
        loss, validation_loss, validation_score: Per epoch, over all its training so far.
        epochs: How many of those epochs the last call made.
    """

    network: Network
    recipe: str
    fold: int
    scale: np.ndarray | None
    weight: float = 0.0
    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_score: list[float] = field(default_factory=list)
    epochs: int = 0

    def inputs(self, X: Any) -> Any:
        """Return the encoded matrix as this network sees it."""
        if self.scale is None:
            return X
        used = np.flatnonzero(self.scale)
        if sparse.issparse(X):
            return (X[:, used] * self.scale[used]).tocsr()
        return X * self.scale if len(used) == len(self.scale) else X.take(used, axis=1) * self.scale[used]

    def logits(self, X: Any, threads: int | None = 1) -> np.ndarray:
        """Return the network's outputs for an encoded matrix, before any softmax."""
        return self.network.logits(self.inputs(X), threads)

    def fit(
        self,
        recipe: Recipe,
        rows: Rows,
        validation: Rows | None,
        seed: int,
        threads: int,
        scorer: Scorer | None,
        callback: Callback,
    ) -> None:
        """Train, or train further, and end at the best epoch if there are rows to judge by."""
        rows = rows._replace(X=self.inputs(rows.X))
        metric = None
        if validation is not None:
            validation = held_out = validation._replace(X=self.inputs(validation.X))
            metric = scorer and (lambda network: -scorer(network, held_out))
        watching = {"validation": validation, "metric": metric, "threads": threads, "callback": callback}
        if recipe.rule == "lbfgs":
            history = _train_lbfgs(self.network, rows, recipe, **watching)  # type: ignore[arg-type]
        else:
            history = _train_by_rule(self.network, rows, recipe, recipe.rule, seed, **watching)  # type: ignore[arg-type]
        self.epochs = len(history.loss)
        self.loss += history.loss
        self.validation_loss += history.val_loss
        self.validation_score += [-value for value in history.metric or history.val_loss]


def _train_by_rule(
    network: Network, rows: Rows, recipe: Recipe, rule: Rule, seed: int, callback: Callback, **watching: Any
) -> History:
    batch_size = min(recipe.batch_size, len(rows.y))
    steps = recipe.epochs * -(-len(rows.y) // batch_size)
    if callable(recipe.schedule):
        rule = rule.replace(lr=recipe.schedule)
    elif recipe.schedule != "adaptive" and (shaped := scheduled(rule, steps, recipe.schedule)) != rule:
        rule = shaped.replace(lr=repeating(shaped.lr, steps))  # type: ignore[arg-type]
    groups = decay_groups(rule) or {}
    if isinstance(rule, Muon):  # which is meant for hidden layers
        groups[f"weights.{len(network.sizes) - 2}"] = ADAMW.replace(lr=rule.lr, weight_decay=rule.weight_decay)
    return train(
        network,
        rows.X,
        rows.y,
        rule,
        recipe.epochs,
        batch_size,
        seed=seed,
        shuffle=recipe.shuffle,
        sample_weight=rows.weight,
        dropout=recipe.dropout,
        l2=_l2(network, recipe.alpha, batch_size),
        groups=groups,
        plateau=Plateau(factor=0.2, patience=2) if recipe.schedule == "adaptive" else None,
        patience=recipe.patience if recipe.stops else None,
        restore_best=recipe.stops,
        min_delta=recipe.tol,
        callback=lambda net, history: callback(net, history) or (not recipe.stops and _stalled(history.loss, recipe)),
        **watching,
    )


def _train_lbfgs(
    network: Network,
    rows: Rows,
    recipe: Recipe,
    validation: Rows | None,
    metric: Callable[[Network], float] | None,
    threads: int,
    callback: Callback,
) -> History:
    penalty = _l2(network, recipe.alpha, len(rows.y)) * _is_weight(network)
    history, start = History(), time.perf_counter()
    scores = history.loss if not recipe.stops else history.metric if metric else history.val_loss
    best = network.parameters.copy()

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        network.parameters[:] = parameters
        loss, gradient = network.gradient(*rows, threads=threads)
        return loss + (penalty * parameters**2).sum() / 2, gradient + penalty * parameters

    def after_iteration(intermediate_result: Any) -> None:
        network.parameters[:] = intermediate_result.x
        history.loss.append(float(intermediate_result.fun))
        history.seconds.append(time.perf_counter() - start - sum(history.seconds))
        if validation is not None:
            history.val_loss.append(network.evaluate(*validation, threads=threads))
        if metric:
            history.metric.append(metric(network))
        if scores[-1] == min(scores):
            best[:] = network.parameters
        if callback(network, history) or _stalled(scores, recipe):
            raise StopIteration

    options = {"maxiter": recipe.epochs, "gtol": recipe.tol}
    try:
        minimize(objective, best.astype(float), jac=True, method="L-BFGS-B", callback=after_iteration, options=options)
    finally:
        network.parameters[:] = best
    return history


def _stalled(losses: list[float], recipe: Recipe) -> bool:
    if not recipe.patience or len(losses) <= recipe.patience:
        return False
    return min(losses[-recipe.patience :]) > min(losses[: -recipe.patience]) - recipe.tol


def _l2(network: Network, alpha: float, batch_size: int) -> float:
    """Convert scikit-learn's `alpha`, which is per batch, and goes with losses summed over outputs."""
    per_output = {"squared_error": 2, "binary_cross_entropy": 1}.get(network.loss)
    return alpha / batch_size * (per_output / network.sizes[-1] if per_output else 1)


def _is_weight(network: Network) -> np.ndarray:
    layers = zip(network.weights, network.biases, strict=True)
    return np.concatenate([np.arange(w.size + b.size) < w.size for w, b in layers])
