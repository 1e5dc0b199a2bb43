"""`minimize`, and its choice of a method."""

from collections.abc import Callable
from typing import Any

from downslope.arrays.minimize import by_rule, pilots, quasi_newton
from downslope.arrays.minimize.batches import Batches
from downslope.arrays.minimize.objective import Objective
from downslope.arrays.minimize.result import Result, conclude
from downslope.arrays.minimize.trail import Trail
from downslope.rules import Rule, named
from downslope.settings import Count, Flag, NonNegative, Whole, require
from downslope.stepping.options import Groups

_FOR_NOISE = "adam"


def minimize(
    grad: Callable[..., Any],
    x0: Any,
    rule: Rule | str | None = None,
    max_steps: int = 1000,
    *,
    tol: float = 1e-5,
    with_value: bool = False,
    bounds: tuple[Any, Any] | None = None,
    callback: Callable[[Any, int], bool | None] | None = None,
    record_path: bool = False,
    data: Any = None,
    batch_size: int | None = None,
    seed: int | None = 0,
    groups: Groups | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    average: float | None = None,
    threads: int | None = None,
) -> Result:
    """Step downhill from `x0` until the gradient is small. Small steps alone never count as success.

    Args:
        grad: takes a copy of the point, and returns the gradient in the same structure.
        x0: an array or list of numbers, or nested dicts, lists and tuples of arrays. It is copied. Single precision
            stays single, and all else becomes float64 or complex128.
        rule: None uses L-BFGS, which needs no rate, or "adam" if the gradient is noisy. A name has its rate found
            by short pilot runs. A rule runs as it is.
        tol: succeed once the Euclidean norm of the gradient is at most this. What a bound resists is left out.
        with_value: `grad` returns `(value, gradient)`.
        bounds: `(low, high)`, each a number, None for an open side, or arrays in the structure of `x0`. `grad`
            never gets a point outside them.
        callback: called with the point and the number of steps after each step. Return True to stop.
        record_path: keep every point, in `Result.path`.
        data: an array, or a tuple of arrays with the same number of rows. `grad` is then called as
            `grad(x, *batch)`, and should return the mean over the batch's rows.
        batch_size: None for all the rows. Rows are shuffled each epoch by `seed`, and a short last batch is kept.
        groups: as for `Optimizer`, as are `clip_norm`, `clip_value`, `average` and `threads`. The first four act
            on a rule, so with them the default is "adam".
    """
    require_choice(rule)
    require(Whole, max_steps=max_steps)
    require(NonNegative, tol=tol)
    require(Flag, with_value=with_value)
    require(Count | None, threads=threads)
    objective = Objective(grad, x0, with_value, bounds, Batches(data, batch_size, seed))
    trail = Trail(objective.start, max_steps, callback, record_path)
    options = {"groups": groups, "clip_norm": clip_norm, "clip_value": clip_value, "average": average}
    needs_rule = objective.batches.per_epoch > 1 or any(option is not None for option in options.values())
    settings = by_rule.RunOptions(tol, options | {"threads": threads, "seed": seed})

    if isinstance(rule, Rule):
        ending = by_rule.descend(objective, objective.start, rule, settings, trail)
    elif rule is not None or needs_rule:
        ending = pilots.descend(objective, objective.start, named(rule or _FOR_NOISE), settings, trail)
    else:
        ending = quasi_newton.descend(objective, tol, trail)
        if ending.cause == "noise" and trail.steps_left:
            ending = pilots.descend(objective, ending.measurement.x, named(_FOR_NOISE), settings, trail)
            ending = ending._replace(cause="noise") if ending.cause == "unfinished" else ending
    return conclude(ending, objective, trail, tol)


def require_choice(rule: object) -> None:
    """Check a `rule` argument."""
    if isinstance(rule, str):
        named(rule)
    elif not isinstance(rule, Rule | None):
        raise TypeError(f"rule must be None, a name such as 'adam', or a rule such as Adam(lr=0.1), got {rule!r}.")
