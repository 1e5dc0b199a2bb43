"""Simpler models than a network, to show whether one is worth it."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from downslope.tables.task.splits import Split
from downslope.tables.task.values import Values
from downslope.workloads.table.dataset import Dataset

_MOST_ROUNDS = 300
_MOST_TREES = 10_000  # a round grows one for each class


def baseline_predictions(data: Dataset) -> dict[str, np.ndarray]:
    """Fit each baseline to the development rows, and return its values or probabilities for the scored rows."""
    # Squashed numbers would bend the linear model.
    X, y, X_test, _, target, _ = data.encode(Split(data.test.train, data.scored_rows), "none")
    y = y.ravel()
    classify = data.classes is not None
    # Boosting stops by a split like any other, so that related rows cannot lead it to overfit.
    inner = data.validation_split(0)
    train, stop = (np.searchsorted(data.test.train, side) for side in inner)
    if classify:
        stop = stop[np.isin(y[stop], y[train])]
    boosting = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    rounds = min(_MOST_ROUNDS, max(10, _MOST_TREES // target.outputs))
    boosted = boosting(max_iter=rounds, early_stopping=True, random_state=0)
    linear = LogisticRegression(max_iter=1000) if classify else RidgeCV(np.logspace(-2, 4, 7))
    with threadpool_limits(1, "openmp"):  # its sums depend on the number of threads
        models = {
            "constant": (DummyClassifier() if classify else DummyRegressor()).fit(X, y),
            "linear": make_pipeline(StandardScaler(), linear).fit(X, y),
            "boosted": boosted.fit(X[train], y[train], X_val=X[stop], y_val=y[stop]),
        }
        if isinstance(target, Values):
            return {name: target.decode(model.predict(X_test)[:, None]) for name, model in models.items()}
        return {name: probabilities(model, X_test, target.classes) for name, model in models.items()}


def probabilities(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return a column for each of `classes`, of zeros for one that the model has never seen."""
    result = np.zeros((len(X), len(classes)))
    result[:, pd.Index(classes).get_indexer(model.classes_)] = model.predict_proba(X)
    return result
