"""scikit-learn estimators for tables, and their model file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from downslope.estimators.mlp import MLPClassifier, MLPRegressor, load

__all__ = ["MLPClassifier", "MLPRegressor", "load"]


def __getattr__(name: str) -> Any:
    # scikit-learn takes a second to import, and `downslope predict` does without it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.mlp"), name)
