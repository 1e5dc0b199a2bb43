"""Letting a scikit-learn scorer judge one network while it trains."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from downslope.estimators.ensemble.member import Scorer
from downslope.estimators.ensemble.rows import Rows, given_weights
from downslope.network import Network
from downslope.tables.task.targets import Classes, Target


def scorer_for(scoring: Any, target: Target) -> Scorer | None:
    """Return a function that scores a network in the user's own labels and units, or None for the loss."""
    if scoring == "loss":
        return None
    scorer = get_scorer(scoring)
    takes_weights = any(
        p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in signature(scorer).parameters.values()
    )

    def score(network: Network, rows: Rows) -> float:
        weight = given_weights(rows, target)
        weights = {"sample_weight": weight} if takes_weights and weight is not None else {}
        if isinstance(target, Classes):
            y = rows.y.astype(int) if target.multilabel else target.classes[rows.y]
            value = scorer(_Classifier(network, target), rows.X, y, **weights)
        else:
            y = target.decode(rows.y, rows.effects)
            value = scorer(_Regressor(network, target, rows.effects), rows.X, y, **weights)
        if np.isnan(value):
            raise ValueError(
                f"scoring={scoring!r} is undefined on the {len(rows.y)} validation rows. "
                'Raise validation_fraction, or use scoring="loss".'
            )
        return value

    return score


class _View(BaseEstimator):
    """One network as an estimator of encoded rows."""

    def __init__(self, network: Network, target: Any, effects: np.ndarray | None = None) -> None:
        self.network, self.target, self.effects = network, target, effects

    def _predictions(self, X: Any) -> np.ndarray:
        return self.target.predictions(self.network.logits(X, threads=1).astype(np.float64))

    def predict(self, X: Any) -> np.ndarray:
        return self.target.decode(self._predictions(X), self.effects)


class _Regressor(RegressorMixin, _View):
    pass


class _Classifier(ClassifierMixin, _View):
    @property
    def classes_(self) -> np.ndarray:
        return self.target.classes

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predictions(X)
