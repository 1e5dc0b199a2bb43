"""Training one network as its recipe says: by a rule, or by SciPy's L-BFGS."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from downslope.estimators.ensemble.recipes import ADAMW, Recipe, decay_groups
from downslope.estimators.ensemble.rows import Fold
from downslope.network import History, Network, train
from downslope.rules import Muon, Rule
from downslope.rules.scheduling import scheduled
from downslope.settings import Count, Settings
from downslope.stepping.options import Plateau

Metric = Callable[[Network], float]


class Oversight(NamedTuple):
    """What a network's training takes from the ensemble around it. `report` is called after each epoch."""

    threads: int
    stop: threading.Event
    report: Callable[[History], None] = lambda history: None


def train_by_rule(
    network: Network, fold: Fold, recipe: Recipe, metric: Metric | None, oversight: Oversight, seed: int
) -> History:
    """Train in batches. Called again with the same recipe and as many rows, it continues the optimizer."""
    batch_size = min(recipe.batch_size, len(fold.training))
    rule = _with_schedule(recipe, steps=recipe.epochs * -(-len(fold.training) // batch_size))
    groups = decay_groups(rule) or {}
    if isinstance(rule, Muon):  # which is meant for hidden layers
        groups[f"weights.{len(network.sizes) - 2}"] = ADAMW.replace(lr=rule.lr, weight_decay=rule.weight_decay)

    def after_epoch(network: Network, history: History) -> bool:
        oversight.report(history)
        return not recipe.stops and _stalled(history.loss, recipe)

    return train(
        network,
        fold.rows.X,
        fold.rows.y,
        rule,
        recipe.epochs,
        batch_size,
        seed=seed,
        threads=oversight.threads,
        shuffle=recipe.shuffle,
        rows=fold.training,
        sample_weight=fold.rows.weight,
        dropout=recipe.dropout,
        l2=_l2(network, recipe.alpha, batch_size),
        groups=groups,
        plateau=Plateau(factor=0.2, patience=2) if recipe.schedule == "adaptive" else None,
        validation=fold.validation,
        metric=metric,
        patience=recipe.patience if recipe.stops else None,
        min_delta=recipe.tol,
        restore_best=recipe.stops,
        callback=after_epoch,
        stop=oversight.stop,
    )


def train_by_lbfgs(
    network: Network, fold: Fold, recipe: Recipe, metric: Metric | None, oversight: Oversight
) -> History:
    """Train on the full batch. Each iteration counts as an epoch."""
    rows, history, best = fold.rows.take(fold.training), History(), network.parameters.copy()
    penalty = _l2(network, recipe.alpha, len(rows.y)) * _is_weight(network)
    watched = history.loss if not recipe.stops else history.metric if metric else history.val_loss

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        network.parameters[:] = parameters
        loss, gradient = network.gradient(*rows, threads=oversight.threads)
        return loss + (penalty * parameters**2).sum() / 2, gradient + penalty * parameters

    def after_iteration(intermediate_result: Any) -> None:
        network.parameters[:] = intermediate_result.x
        history.loss.append(float(intermediate_result.fun))
        if fold.validation:
            history.val_loss.append(network.evaluate(*fold.validation, threads=oversight.threads))
        if metric:
            history.metric.append(metric(network))
        if watched[-1] == min(watched):
            best[:] = network.parameters
        oversight.report(history)
        if oversight.stop.is_set() or _stalled(watched, recipe):
            raise StopIteration

    start, options = best.astype(np.float64), {"maxiter": recipe.epochs, "gtol": recipe.tol}
    try:
        minimize(objective, start, jac=True, method="L-BFGS-B", callback=after_iteration, options=options)
    finally:
        network.parameters[:] = best
    return history


class repeating(Settings):
    """Starts a schedule again every `steps` updates, so that a warm start has a rate to go on with."""

    schedule: Callable[[int], float]
    steps: Count

    def __call__(self, n: int) -> float:
        return self.schedule(n % self.steps)


def _with_schedule(recipe: Recipe, steps: int) -> Rule:
    rule = recipe.rule
    assert isinstance(rule, Rule)
    if callable(recipe.schedule):
        return rule.replace(lr=recipe.schedule)
    if recipe.schedule == "adaptive":
        return rule
    lr = scheduled(rule, steps, recipe.schedule).lr
    return rule.replace(lr=repeating(lr, steps)) if callable(lr) and lr is not rule.lr else rule


def _stalled(losses: list[float], recipe: Recipe) -> bool:
    if not recipe.patience or len(losses) <= recipe.patience:
        return False
    return min(losses[-recipe.patience :]) > min(losses[: -recipe.patience]) - recipe.tol


def _l2(network: Network, alpha: float, batch_size: int) -> float:
    """Convert scikit-learn's `alpha`, which is per batch, and goes with losses summed over outputs."""
    per_output = {"squared_error": 2, "poisson": 2, "binary_cross_entropy": 1}.get(network.loss)
    return alpha / batch_size * (per_output / network.sizes[-1] if per_output else 1)


def _is_weight(network: Network) -> np.ndarray:
    layers = zip(network.weights, network.biases, strict=True)
    return np.concatenate([np.arange(w.size + b.size) < w.size for w, b in layers])
