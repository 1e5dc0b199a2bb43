"""Gradient-descent optimizers, written once and compiled, and a fair way to compare them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from downslope import rules, schedules
from downslope.rules import *  # noqa: F403

if TYPE_CHECKING:
    from downslope.arrays.minimize import minimize as minimize
    from downslope.arrays.optimizer import Optimizer as Optimizer
    from downslope.arrays.scipy_method import scipy_method as scipy_method
    from downslope.estimators import *  # noqa: F403
    from downslope.formula.tracing import RuleError as RuleError
    from downslope.lessons import race as race
    from downslope.network import *  # noqa: F403
    from downslope.stepping.guard import NonFiniteError as NonFiniteError
    from downslope.stepping.options import Plateau as Plateau
    from downslope.study import *  # noqa: F403
    from downslope.tables import read_table as read_table
    from downslope.workloads.experiment.trial import Trial as Trial

# These load Numba, pandas or scikit-learn, so each is imported when it is first used.
_LAZY = {
    "Optimizer": "arrays.optimizer",
    "Plateau": "stepping.options",
    "NonFiniteError": "stepping.guard",
    "RuleError": "formula.tracing",
    "minimize": "arrays.minimize",
    "scipy_method": "arrays.scipy_method",
    "Network": "network",
    "train": "network",
    "History": "network",
    "Diverged": "network",
    "read_table": "tables",
    "MLPClassifier": "estimators",
    "MLPRegressor": "estimators",
    "load": "estimators",
    "compare": "study",
    "Study": "study",
    "Trial": "workloads.experiment.trial",
    "race": "lessons",
}

if not TYPE_CHECKING:  # a type checker cannot read a computed list, and would take it for empty
    __all__ = ["schedules", *rules.__all__, *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
