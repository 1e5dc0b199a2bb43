"""A rule as a `method=` of `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.arrays.minimize import Result, minimize
from downslope.arrays.minimize.interface import require_choice
from downslope.arrays.minimize.result import CAUSES, sentence, value_fault
from downslope.rules import Rule

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

# As SciPy's BFGS numbers them.
_STATUS = {"converged": 0, "out of steps": 1, "stalled": 2, "diverged": 3, "stopped": 99}

# Each option, with the argument of `minimize` that it sets. Where two set the same one, the later wins.
_OPTIONS = {
    "maxiter": "max_steps",
    "tol": "tol",
    "gtol": "tol",
    "return_all": "record_path",
    "clip_norm": "clip_norm",
    "clip_value": "clip_value",
    "average": "average",
}


def scipy_method(rule: Rule | str | None = None) -> Callable[..., "OptimizeResult"]:
    """Return a `method=` for `scipy.optimize.minimize` that steps as `minimize` does with this rule, name or None.

    It needs `jac`, as a function or True. It honours `args`, `bounds`, `tol` and both of SciPy's forms of
    `callback`, and the options `maxiter`, `gtol`, `return_all`, `disp`, `clip_norm`, `clip_value` and `average`.
    Anything else, such as constraints or a Hessian, raises a ValueError.
    """
    require_choice(rule)
    return partial(_solve, rule)


def _solve(
    rule: Rule | str | None,
    fun: Callable[..., Any],
    x0: np.ndarray,
    args: tuple[Any, ...] = (),
    jac: Callable[..., Any] | None = None,
    bounds: Any = None,
    callback: Callable[..., Any] | None = None,
    disp: bool = False,
    **options: Any,
) -> "OptimizeResult":
    from scipy.optimize import OptimizeResult

    options = {name: value for name, value in options.items() if not _is_unset(value)}
    _refuse_the_rest(options)
    if jac is None:
        raise ValueError("This method needs the gradient: pass jac=, or jac=True if fun returns both.")
    function = _Function(fun, jac, args)
    arguments = {argument: options[name] for name, argument in _OPTIONS.items() if name in options}
    arguments |= {"bounds": _sides(bounds), "callback": callback and _adapted(callback, function.value)}
    if isinstance(rule, Rule):
        result = _with_end_values(minimize(function.gradient, x0, rule, **arguments), function)
    else:
        result = minimize(function.both, x0, rule, with_value=True, **arguments)
    if disp:
        print(result.message)
    return OptimizeResult(
        x=result.x,
        fun=result.fun,
        jac=result.gradient,
        success=result.success,
        status=_STATUS[result.status],
        message=result.message,
        nit=result.nit,
        nfev=function.value_calls,
        njev=result.calls,
        **({} if result.path is None else {"allvecs": list(result.path)}),
    )


class _Function:
    """SciPy's `fun` and `jac`. `start` is the first point that they were asked about."""

    def __init__(self, fun: Callable[..., Any], jac: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._fun, self._jac, self._args = fun, jac, args
        self.value_calls = 0
        self.start: Any = None

    def value(self, x: np.ndarray) -> float:
        self.value_calls += 1
        try:
            return np.asarray(self._fun(x.copy(), *self._args)).item()
        except OverflowError:
            return np.inf

    def gradient(self, x: np.ndarray) -> np.ndarray:
        if self.start is None:
            self.start = x.copy()
        return np.atleast_1d(self._jac(x, *self._args))

    def both(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self.value(x), self.gradient(x)


def _with_end_values(result: Result, function: _Function) -> Result:
    """A rule steps without values, so they are worked out only where they decide success: at the two ends."""
    value = function.value(result.x)
    if result.success and (fault := value_fault(value, function.value(function.start))):
        status, advice = CAUSES["high rate" if result.nit else "bad start"]
        result = replace(result, status=status, message=sentence(status, result.nit, result.method, fault, advice))
    return replace(result, fun=value)


def _sides(bounds: Any) -> tuple[Any, Any] | None:
    """SciPy takes a `Bounds`, or a pair for each variable."""
    if _is_unset(bounds):
        return None
    if hasattr(bounds, "lb"):
        return bounds.lb, bounds.ub
    pairs = np.array(list(bounds), object)
    if pairs.shape[1:] != (2,):
        raise ValueError(f"bounds must be a Bounds, or a pair (low, high) for each variable, got {bounds!r}.")
    return pairs[:, 0], pairs[:, 1]


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)


def _refuse_the_rest(options: dict[str, Any]) -> None:
    for name in options:
        if name in ("constraints", "hess", "hessp"):
            raise ValueError(f"This method cannot honour {name}. Leave that out, or use method='trust-constr'.")
        if name not in _OPTIONS:
            raise ValueError(f"This method has no option {name!r}. It has: {', '.join(_OPTIONS)}, disp.")


def _adapted(callback: Callable[..., Any], value: Callable[[np.ndarray], float]) -> Callable[..., bool]:
    """SciPy tells its two kinds of callback apart by the name of their parameter, and stops on StopIteration."""
    from scipy.optimize import OptimizeResult

    wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}

    def adapted(x: np.ndarray, steps: int) -> bool:
        try:
            if wants_result:
                callback(intermediate_result=OptimizeResult(x=x, fun=value(x), nit=steps))
            else:
                callback(x)
        except StopIteration:
            return True
        return False

    return adapted
