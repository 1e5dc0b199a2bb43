"""Choosing between ways to learn one target, by a brief trial on held-out rows."""

import threading

import numpy as np

from downslope.estimators.ensemble.recipes import trial_for
from downslope.estimators.ensemble.rows import Division, given_weights
from downslope.estimators.ensemble.solvers import Oversight, starting_network, train_by_rule
from downslope.tables.task.values import Values
from downslope.tables.threads import map_on_threads

_MOST_FOLDS = 2
_MOST_ROWS = 10_000


def best_target(candidates: dict[Values, Division], seed: int, workers: int) -> Values:
    """Return the target under which a small network finds held-out rows likeliest, given the rows as each sees them."""

    def misfit(trial: tuple[Values, int]) -> float:
        target, number = trial
        fold = candidates[target].fold(number)
        fold = fold._replace(training=fold.training[:: 1 + len(fold.training) // _MOST_ROWS])
        recipe, held = trial_for(len(fold.training)), fold.validation
        assert held is not None
        network = starting_network(recipe, fold.rows.X.shape[1], fold, target, seed + number)
        train_by_rule(network, fold, recipe, None, Oversight(1, threading.Event()), seed + number)
        predictions = target.predictions(network.logits(held.X, threads=1).astype(np.float64))
        estimates, truth = (target.estimates(values, held.effects) for values in (predictions, held.y))
        return target.misfit(estimates, truth, given_weights(held, target))

    folds = min(_MOST_FOLDS, *(division.folds for division in candidates.values()))
    trials = [(target, number) for target in candidates for number in range(folds)]
    misfits = map_on_threads(misfit, trials, workers)
    return list(candidates)[np.reshape(misfits, (-1, folds)).sum(axis=1).argmin()]
