"""How much each of the user's columns matters: the rise in loss when its values are shuffled among held-out rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from downslope.estimators.ensemble.rows import Rows
from downslope.estimators.ensemble.shortcut import Voter
from downslope.estimators.model import Model
from downslope.tables.threads import map_on_threads

# Every column's trial runs the networks again, so a wide table has fewer rows in each, and then fewer trials.
_MOST_COLUMNS = 200
_MOST_ROWS, _FEWEST_ROWS, _ROWS_IN_ALL = 2000, 200, 30_000
_BATCH_VALUES = 2**20


class Sitting(NamedTuple):
    """Encoded rows with their true labels or values, and the folds that did not train on them."""

    folds: list[list[Voter]]
    rows: Rows

    def estimates(self, model: Model) -> np.ndarray:
        """Return probabilities, or values in the target's units."""
        return model.target.estimates(model.predictions_of(self.folds, self.rows.X), self.rows.effects)


def importances(model: Model, sittings: list[Sitting], workers: int) -> np.ndarray:
    """Return a share for each column of the table that the user gave."""
    columns = _candidates(model, sittings[0])
    wanted = np.clip(_ROWS_IN_ALL // len(columns), _FEWEST_ROWS, _MOST_ROWS) // len(sittings)
    random = np.random.default_rng(model.seed)
    samples = [Sitting(folds, rows.take(random.permutation(len(rows.y))[:wanted])) for folds, rows in sittings]
    rises = np.sum(map_on_threads(partial(_rises, model, columns), samples, workers), axis=0).clip(min=0)

    schema, shares = model.columns.schema, np.zeros(model.columns.count)
    places = [schema.inputs.index(schema.columns[j].name) for j in columns] if schema else columns
    shares[places] = rises / (rises.sum() or 1)
    return shares


def _rises(model: Model, columns: np.ndarray, sitting: Sitting) -> np.ndarray:
    """Return the total that each column adds to the loss of rows in random order, if each has its neighbour's value."""
    rows, target, origins = sitting.rows, model.target, model.encoder.columns
    count = len(rows.y)
    neighbours = rows.take(np.roll(np.arange(count), 1))
    line_origins = np.array([line.column for line in target.trend.lines])
    weight = np.ones(count) if rows.weight is None else rows.weight

    def losses(trials: np.ndarray) -> np.ndarray:
        X = _swapped(rows.X, neighbours.X, origins == trials[:, None])
        effects = rows.effects
        if effects is not None:
            effects = _swapped(effects, neighbours.effects, line_origins == trials[:, None])
        estimates = Sitting(sitting.folds, Rows(X, rows.y, effects=effects)).estimates(model)
        by_row = target.losses(estimates, np.concatenate([rows.y] * len(trials)))
        return (by_row.reshape(len(trials), count) * weight).sum(axis=1)

    trials = np.append(-1, columns)  # the first shuffles nothing
    step = max(_BATCH_VALUES // max(rows.X.size, len(origins)), 1)
    totals = np.concatenate([losses(trials[start : start + step]) for start in range(0, len(trials), step)])
    return totals[1:] - totals[0]


def _swapped(own: Any, other: Any, masks: np.ndarray) -> Any:
    """Stack a copy of `own` for each mask, with the columns that it marks taken from `other`."""
    if sparse.issparse(own):
        return sparse.vstack([own + (other - own) * mask for mask in masks], "csr")
    return np.where(masks[:, None], other, own).reshape(-1, own.shape[1])


def _candidates(model: Model, sitting: Sitting) -> np.ndarray:
    """Return all the columns in use, or if they are very many, those that move the first layers most."""
    origins, X = model.encoder.columns, sitting.rows.X
    count = origins.max() + 1
    if count <= _MOST_COLUMNS:
        return np.arange(count)
    squares = np.ravel((X * X).sum(axis=0))
    pull = np.zeros(len(origins))
    for member in model.folds()[0]:
        scale = np.ones(len(origins)) if member.scale is None else member.scale
        used, layer = np.flatnonzero(scale), np.square(member.network.weights[0]).sum(axis=1)
        pull[used] += scale[used] ** 2 * layer / (layer.sum() or 1)
    return np.argsort(-np.bincount(origins, pull * squares), kind="stable")[:_MOST_COLUMNS]
