"""How a descent ended, and what to try next."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from downslope.arrays.minimize.objective import Measurement, Objective
from downslope.arrays.minimize.trail import Trail
from downslope.rules import Rule

Status = Literal["converged", "out of steps", "stalled", "diverged", "stopped"]

_ROUNDING = 16 * np.finfo(float).eps  # a value that is higher by a smaller share is no higher
_OR_NO_RULE = "Or leave out the rule, and a method is chosen that needs no rate."

# Each cause that a method can give for ending, with its status and its advice.
CAUSES: dict[str | None, tuple[Status, str]] = {
    None: ("converged", ""),
    "callback": ("stopped", ""),
    "bad start": ("diverged", "Check the function there, or start elsewhere."),
    "high rate": ("diverged", "Try a lower rate, or clip_norm."),
    "no rate": ("diverged", "If the function is defined only in some region, give that as bounds; or try clip_norm."),
    "no bottom": ("diverged", "The function seems to fall without end. Check the gradient's sign, or give bounds."),
    "unfinished": ("out of steps", "Raise max_steps."),
    "crawling": ("out of steps", f"It was still on its way: raise max_steps, or the rate. {_OR_NO_RULE}"),
    "circling": ("out of steps", f"It was circling: lower the rate, or use a schedule that ends at 0. {_OR_NO_RULE}"),
    "decay": ("out of steps", "weight_decay pulls away from the function's minimum: set it to 0, or raise max_steps."),
    "noise": (
        "out of steps",
        "Noise keeps the gradient from getting so small, and the point may be good already. For more precision "
        "raise max_steps, or go on from it with all the data in each call.",
    ),
    "rounding": ("stalled", "That is as small as rounding allows. Raise tol, or compute in higher precision."),
    "kink": ("stalled", "The gradient jumps here, as at a kink. If the function is not smooth, try rule='adam'."),
    "edge": ("stalled", "Just downhill the function is not finite. Give the region where it is defined as bounds."),
    "mismatch": ("stalled", "The value rises where the gradient says that it falls. Check the gradient."),
}


@dataclass(frozen=True, eq=False)
class Result:
    """How `minimize` ended.

    Attributes:
        x: the last point, in the structure of `x0`. If the rule or `average` keeps an average, it is that.
        status: "converged", "out of steps", "stalled", "diverged", or "stopped" by the callback.
        message: the same in a sentence, with the method and what to try next.
        nit: the number of steps taken.
        gradient: at `x`, over all the data.
        gradient_norm: its Euclidean norm, without the elements that a bound resists.
        path: with `record_path`, `x0` and the point after each step, stacked along a new first axis.
        fun: with `with_value`, the value at `x`, over all the data.
        values: with `with_value`, the value that each step started from, on its own batch, and then `fun`.
        method: what took the steps, in words.
        rule: the rule that took them, with the rate that was found; None for L-BFGS.
        calls: the number of calls of the function, those of pilot runs included.
    """

    x: Any
    status: Status
    message: str
    nit: int
    gradient: Any = field(repr=False)
    gradient_norm: float
    path: Any = field(repr=False)
    fun: float | None
    values: np.ndarray | None = field(repr=False)
    method: str
    rule: Rule | None = field(repr=False)
    calls: int

    @property
    def success(self) -> bool:
        """Whether the gradient at `x` is within the tolerance, and any value there is finite and no higher."""
        return self.status == "converged"


class Ending(NamedTuple):
    """Where a method stopped. The cause is one of `CAUSES`, or None if the gradient there is small."""

    measurement: Measurement
    cause: str | None
    method: str
    rule: Rule | None = None


def conclude(ending: Ending, objective: Objective, trail: Trail, tol: float) -> Result:
    """Judge an ending against the start, and put it into words."""
    measurement = ending.measurement
    status, advice = CAUSES[ending.cause]
    finding = (
        f"the gradient's norm is {measurement.norm:.3g}, {'within' if measurement.norm <= tol else 'above'} tol={tol:g}"
    )
    if math.isnan(measurement.norm):
        finding = "the point or its gradient is not finite"
    values = None
    if measurement.value is not None:
        values = np.array([*trail.values, measurement.value])
        one_batch = objective.batches.per_epoch == 1
        start_value = values[0] if one_batch or not trail.steps else objective.measurement(objective.start).value
        fault = value_fault(measurement.value, start_value)
        if fault and status not in ("stopped", "stalled"):
            finding = fault
            if status != "diverged":
                advice = CAUSES["high rate" if ending.rule else "mismatch"][1]
        if not math.isfinite(measurement.value) or (fault and status == "converged"):
            status = "diverged"
    return Result(
        x=measurement.x,
        status=status,
        message=sentence(status, trail.steps, ending.method, finding, advice),
        nit=trail.steps,
        gradient=measurement.gradient,
        gradient_norm=measurement.norm,
        path=trail.path(),
        fun=measurement.value,
        values=values,
        method=ending.method,
        rule=ending.rule,
        calls=objective.calls,
    )


def value_fault(value: float, start_value: Any) -> str:
    """Return why a point with this value is no success, whatever its gradient; or else nothing."""
    if not math.isfinite(value):
        return f"the value is {value}"
    if value > start_value + _ROUNDING * abs(start_value):
        return f"the value rose from {start_value:.6g} to {value:.6g}"
    return ""


def sentence(status: Status, steps: int, method: str, finding: str, advice: str) -> str:
    opening = {"out of steps": "Ran out of steps", "stopped": "Stopped by the callback"}.get(status, status.title())
    when = f"after {steps} step{'s' * (steps != 1)} of {method}"
    if advice == CAUSES["bad start"][1]:
        when = "at x0"
    return f"{opening} {when}: {finding}. {advice}".strip()
