"""Going over the validation rows once the ensemble is trained."""

from typing import Any

import numpy as np
from scipy import sparse

from downslope.estimators.ensemble.rows import Division, Rows, given_weights
from downslope.estimators.ensemble.shortcut import Voter
from downslope.estimators.model import Model, Review
from downslope.estimators.review.importances import Sitting, importances
from downslope.estimators.review.intervals import Spread
from downslope.tables.task.values import Values


def review(model: Model, folds: list[list[Voter]], division: Division, workers: int) -> Review:
    """Score a model on the encoded rows that each fold validated on, and learn from its errors there."""
    if not division.validates:
        return Review()
    target, sittings = model.target, _sittings(model, folds, division)
    rows = Rows(*map(_joined, zip(*(sitting.rows for sitting in sittings), strict=True)))
    estimates = _joined([sitting.estimates(model) for sitting in sittings])
    training = _as_given(division.rows, model)
    constant = target.constant(training.y, training.weight)
    return Review(
        scores=target.scores(estimates, rows.y, rows.weight),
        constant=constant,
        constant_scores=target.scores(np.broadcast_to(constant, estimates.shape), rows.y, rows.weight),
        importances=importances(model, sittings, workers),
        spread=Spread.learn(rows, estimates, model.seed, workers) if isinstance(target, Values) else None,
    )


def _sittings(model: Model, folds: list[list[Voter]], division: Division) -> list[Sitting]:
    """Pair each validation row, once, with the folds that did not train on it."""
    if division.validation:
        return [Sitting(folds, _as_given(division.validation, model))]
    sittings, taken = [], np.zeros(len(division.rows.y), bool)
    for fold, held in zip(folds, division.held_out, strict=True):
        if len(fresh := held[~taken[held]]):
            sittings.append(Sitting([fold], _as_given(division.rows.take(fresh), model)))
        taken[held] = True
    return sittings


def _as_given(rows: Rows, model: Model) -> Rows:
    """Put values back in the target's units, with the weights that the user gave."""
    return rows._replace(y=model.target.estimates(rows.y, rows.effects), weight=given_weights(rows, model.target))


def _joined(parts: Any) -> Any:
    if parts[0] is None:
        return None
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
