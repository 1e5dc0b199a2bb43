"""Training one network as its recipe says: by a rule, or by SciPy's L-BFGS."""

import threading
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy

from downslope.estimators.ensemble.recipes import ADAMW, Recipe, decay_groups
from downslope.estimators.ensemble.rows import Fold
from downslope.network import History, Network, train
from downslope.rules import Rule
from downslope.rules.scheduling import scheduled
from downslope.settings import Count, Settings
from downslope.stepping.options import Plateau
from downslope.tables.task.targets import Target

Metric = Callable[[Network], float]


class Oversight(NamedTuple):
    """What a network's training takes from the ensemble around it. `report` is called after each epoch."""

    threads: int
    stop: threading.Event
    report: Callable[[History], None] = lambda history: None


def starting_network(recipe: Recipe, inputs: int, fold: Fold, target: Target, seed: int) -> Network:
    """Return an untrained network that gives the best constant for a fold's training rows."""
    network, rows = recipe.network(inputs, target, seed), fold.rows.targets(fold.training)
    network.biases[-1][:] = target.starting_outputs(rows.y, rows.weight)
    return network


def train_by_rule(
    network: Network, fold: Fold, recipe: Recipe, metric: Metric | None, oversight: Oversight, seed: int
) -> History:
    """Train in batches. Called again with the same recipe and as many rows, it continues the optimizer."""
    batch_size = min(recipe.batch_size, len(fold.training))
    rule = _with_schedule(recipe, steps=recipe.epochs * -(-len(fold.training) // batch_size))
    groups = decay_groups(rule) or {}
    if rule.auxiliary() is not rule:  # a rule for matrices is meant for hidden layers
        groups[f"weights.{len(network.sizes) - 2}"] = _for_last_layer(rule)

    def after_epoch(network: Network, history: History) -> bool:
        oversight.report(history)
        return _stalled(history, recipe)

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
        l2=recipe.alpha * l2_per_alpha(network.loss, network.sizes[-1], batch_size),
        groups=groups,
        plateau=Plateau(factor=0.2, patience=2) if recipe.schedule == "adaptive" else None,
        validation=fold.validation and fold.validation[:3],
        metric=metric,
        restore_best=recipe.stops,
        callback=after_epoch,
        stop=oversight.stop,
    )


def train_by_lbfgs(
    network: Network, fold: Fold, recipe: Recipe, metric: Metric | None, oversight: Oversight
) -> History:
    """Train on the full batch. Each iteration counts as an epoch."""
    rows, history, best = fold.rows.take(fold.training), History(), network.parameters.copy()
    penalty = recipe.alpha * l2_per_alpha(network.loss, network.sizes[-1], len(rows.y)) * _is_weight(network)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        network.parameters[:] = parameters
        loss, gradient = network.gradient(*rows[:3], threads=oversight.threads)
        return loss + (penalty * parameters**2).sum() / 2, gradient + penalty * parameters

    def after_iteration(intermediate_result: Any) -> None:
        network.parameters[:] = intermediate_result.x
        history.loss.append(float(intermediate_result.fun))
        if fold.validation:
            history.val_loss.append(network.evaluate(*fold.validation[:3], threads=oversight.threads))
        if metric:
            history.metric.append(metric(network))
        watched = _watched(history, recipe)
        if watched[-1] == min(watched):
            best[:] = network.parameters
        oversight.report(history)
        if oversight.stop.is_set() or _stalled(history, recipe):
            raise StopIteration

    start, options = best.astype(np.float64), {"maxiter": recipe.epochs, "gtol": recipe.tol}
    try:
        scipy.optimize.minimize(
            objective, start, jac=True, method="L-BFGS-B", callback=after_iteration, options=options
        )
    finally:
        network.parameters[:] = best
    return history


class repeating(Settings):
    """Starts a schedule again every `steps` updates, so that a warm start has a rate to go on with."""

    schedule: Callable[[int], float]
    steps: Count

    def __call__(self, n: int) -> float:
        return self._rates(n % self.steps)

    @cached_property
    def _rates(self) -> Callable[[int], float]:
        return _remembering(self.schedule)


@lru_cache(8)
def _remembering(schedule: Callable[[int], float]) -> Callable[[int], float]:
    """The folds share a schedule, whose rates would otherwise take a tenth of a small table's time."""
    return lru_cache(4096)(schedule)


def _with_schedule(recipe: Recipe, steps: int) -> Rule:
    rule = recipe.rule
    assert isinstance(rule, Rule)
    if callable(recipe.schedule):
        return rule.replace(lr=recipe.schedule)
    if recipe.schedule in ("adaptive", "constant"):
        return rule
    lr = scheduled(rule, steps, recipe.schedule).lr
    return rule.replace(lr=repeating(lr, steps)) if callable(lr) and lr is not rule.lr else rule


def _for_last_layer(rule: Rule) -> Rule:
    return ADAMW.replace(lr=rule.auxiliary().lr, weight_decay=rule.settings().get("weight_decay", 0.0))


def _watched(history: History, recipe: Recipe) -> list[float]:
    return (history.metric or history.val_loss) if recipe.stops else history.loss


def _stalled(history: History, recipe: Recipe) -> bool:
    """Whether the last `patience` epochs have improved on the earlier ones by no more than `tol`."""
    scores = _watched(history, recipe)
    if not recipe.patience or len(scores) <= recipe.patience:
        return False
    return min(scores[-recipe.patience :]) >= min(scores[: -recipe.patience]) - recipe.tol


def l2_per_alpha(loss: str, outputs: int, batch_size: int) -> float:
    """Return `train`'s `l2` for a scikit-learn `alpha` of 1, which is per batch and goes with other forms of loss."""
    if loss == "cross_entropy":
        return 1 / batch_size
    halved = loss in ("squared_error", "poisson")
    return (2 if halved else 1) / (outputs * batch_size)


def _is_weight(network: Network) -> np.ndarray:
    layers = zip(network.weights, network.biases, strict=True)
    return np.concatenate([np.arange(w.size + b.size) < w.size for w, b in layers])
