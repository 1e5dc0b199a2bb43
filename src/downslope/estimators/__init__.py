"""scikit-learn estimators for tables, and their model file."""

from downslope.estimators.mlp import MLPClassifier, MLPRegressor, load

__all__ = ["MLPClassifier", "MLPRegressor", "load"]
