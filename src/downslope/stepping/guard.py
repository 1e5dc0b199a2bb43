"""Makes an update happen whole or not at all."""

from collections.abc import Sequence

import numpy as np

from downslope.stepping.saving import export_state, import_state
from downslope.stepping.stepper import Stepper

# Gradients with a smaller norm leave room to be squared, summed over many updates, and scaled by a rate.
_SAFE_NORM = {"float32": 1e15, "float64": 1e140}
_SAFE_EPS = 1e-30
_ALWAYS = -1.0


class NonFiniteError(ValueError, FloatingPointError):
    """A step was refused, because it would have left NaN or infinity in the parameters or the state."""


def arm(stepper: Stepper) -> None:
    """Have the compiled update refuse any gradients that are not plainly safe. Those go to `step_with_care`."""
    limit = min(_SAFE_NORM[p.weights.dtype.name] for p in stepper.parameters.values())
    divides_by_zero = any(np.any(np.less(getattr(rule, "eps", 1), _SAFE_EPS)) for rule in stepper.rules)
    stepper.updater.job.limit = _ALWAYS if divides_by_zero else limit


def step_with_care(stepper: Stepper, gradients: Sequence[np.ndarray | None]) -> None:
    """Refuse gradients that are not finite. Otherwise try the update, and undo it if it overflows."""
    for name, gradient in zip(stepper.parameters, gradients, strict=True):
        if gradient is not None and not np.isfinite(gradient).all():
            problem = "NaN" if np.isnan(gradient).any() else f"a value that is infinite in {gradient.dtype}"
            raise NonFiniteError(f"The gradient of parameter {name!r} holds {problem}. Nothing was changed.")

    state, job = export_state(stepper), stepper.updater.job
    weights = [p.weights.copy() for p in stepper.parameters.values()]
    limit, job.limit = job.limit, 0
    try:
        stepper.updater.run()
    finally:
        job.limit = limit
    for name, p in stepper.parameters.items():
        if not all(np.isfinite(array).all() for array in (p.weights, *p.state().values())):
            import_state(stepper, state)
            for parameter, before in zip(stepper.parameters.values(), weights, strict=True):
                parameter.weights[...] = before
            raise NonFiniteError(
                f"Updating parameter {name!r} would overflow {p.weights.dtype} or divide by zero (the gradients' "
                f"norm is {job.norm:.3g}). Nothing was changed. Set clip_norm, lower the rate, or raise eps."
            )
