"""A rule as a `method=` of `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from downslope.arrays.minimize import minimize
from downslope.rules import Rule
from downslope.stepping.stepper import require_rule

_STATUS = {"converged": 0, "out of steps": 1, "diverged": 3, "stopped": 99}  # as SciPy's BFGS numbers them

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


def scipy_method(rule: Rule) -> Callable[..., OptimizeResult]:
    """Return a `method=` for `scipy.optimize.minimize` that steps by this rule.

    It needs `jac`, as a function or True. It honours `args`, `tol` and both of SciPy's forms of `callback`, and
    the options `maxiter`, `gtol`, `return_all`, `disp`, `clip_norm`, `clip_value` and `average`. Anything else,
    such as bounds, constraints or a Hessian, raises a ValueError.
    """
    require_rule(rule)
    return partial(_solve, rule)


def _solve(
    rule: Rule,
    fun: Callable[..., Any],
    x0: np.ndarray,
    args: tuple[Any, ...] = (),
    jac: Callable[..., Any] | None = None,
    callback: Callable[..., Any] | None = None,
    disp: bool = False,
    **options: Any,
) -> OptimizeResult:
    options = {name: value for name, value in options.items() if not _is_unset(value)}
    _refuse_the_rest(rule, options)
    if jac is None:
        raise ValueError(f"{rule.name} needs the gradient: pass jac=, or jac=True if fun returns both.")
    calls = {"nfev": 0, "njev": 0}

    def value(x: np.ndarray) -> float:
        calls["nfev"] += 1
        try:
            return np.asarray(fun(x.copy(), *args)).item()
        except OverflowError:
            return np.inf

    def gradient(x: np.ndarray) -> np.ndarray:
        calls["njev"] += 1
        return np.atleast_1d(jac(x, *args))

    arguments = {argument: options[name] for name, argument in _OPTIONS.items() if name in options}
    result = minimize(gradient, x0, rule, callback=callback and _adapted(callback, value), **arguments)
    if disp:
        print(result.message)
    return OptimizeResult(
        x=result.x,
        fun=value(result.x),
        jac=result.gradient,
        success=result.success,
        status=_STATUS[result.status],
        message=result.message,
        nit=result.nit,
        **calls,
        **({} if result.path is None else {"allvecs": list(result.path)}),
    )


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)


def _refuse_the_rest(rule: Rule, options: dict[str, Any]) -> None:
    for name in options:
        if name in ("bounds", "constraints", "hess", "hessp"):
            raise ValueError(f"{rule.name} cannot honour {name}. Leave that out, or use method='trust-constr'.")
        if name not in _OPTIONS:
            raise ValueError(f"{rule.name} has no option {name!r}. It has: {', '.join(_OPTIONS)}, disp.")


def _adapted(callback: Callable[..., Any], value: Callable[[np.ndarray], float]) -> Callable[..., bool]:
    """SciPy tells its two kinds of callback apart by the name of their parameter, and stops on StopIteration."""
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
