"""Simpler models than a network, to show whether one is worth it."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter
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
            "boosted": _stopped_early(boosted, X[train], y[train], X[stop], y[stop]),
        }
        if isinstance(target, Values):
            return {name: target.decode(model.predict(X_test)[:, None]) for name, model in models.items()}
        return {name: probabilities(model, X_test, target.classes) for name, model in models.items()}


def _stopped_early(boosted: Any, X: np.ndarray, y: np.ndarray, X_val: np.ndarray, y_val: np.ndarray) -> Any:
    if has_fit_parameter(boosted, "X_val"):
        return boosted.fit(X, y, X_val=X_val, y_val=y_val)
    # scikit-learn 1.6 would choose the rows itself, so there the trees are grown a few at a time.
    stride, most, best = boosted.n_iter_no_change, boosted.max_iter, np.inf
    for rounds in range(stride, most + 1, stride):
        boosted.set_params(max_iter=rounds, early_stopping=False, warm_start=True).fit(X, y)
        if hasattr(boosted, "classes_"):
            loss = log_loss(y_val, boosted.predict_proba(X_val), labels=boosted.classes_)
        else:
            loss = mean_squared_error(y_val, boosted.predict(X_val))
        if loss >= best:
            break
        best = loss
    return boosted


def probabilities(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return a column for each of `classes`, of zeros for one that the model has never seen."""
    result = np.zeros((len(X), len(classes)))
    result[:, pd.Index(classes).get_indexer(model.classes_)] = model.predict_proba(X)
    return result
