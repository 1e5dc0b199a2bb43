"""Makes an update happen whole or not at all."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from downslope.stepping.saving import export_state, import_state
from downslope.stepping.stepper import Parameter, Stepper

# Gradients with a smaller norm leave room to be squared, and summed over many updates.
_SAFE_NORM = {"float32": 1e15, "float64": 1e140}
_ALWAYS = -1.0


class NonFiniteError(ValueError, FloatingPointError):
    """A step was refused, because it would have left NaN or infinity in the parameters or the state."""


def bad_gradient(name: str, has_nan: bool, dtype: object) -> NonFiniteError:
    problem = "NaN" if has_nan else f"a value that is infinite in {dtype}"
    return NonFiniteError(f"The gradient of parameter {name} holds {problem}. Nothing was changed.")


def overflow(name: str, dtype: object) -> NonFiniteError:
    return NonFiniteError(
        f"Updating parameter {name} would overflow {dtype}, divide by zero or make NaN. Nothing was changed. "
        "Set clip_norm, lower the rate, or raise eps."
    )


def arm(stepper: Stepper) -> None:
    """Have the compiled update refuse any gradients that are not plainly safe. Those go to `step_with_care`."""
    kinds = {(id(p.rule.rule), p.weights.ndim, p.weights.dtype): p for p in stepper.parameters.values()}.values()
    limit = min(_SAFE_NORM[p.weights.dtype.name] for p in kinds)
    stepper.updater.job.limit = _ALWAYS if any(map(_is_fragile, kinds)) else limit


def _is_fragile(parameter: Parameter) -> bool:
    """Whether a zero gradient makes its rule divide zero by zero, or its decay alone makes the weights grow."""
    rule, real = parameter.rule.rule, parameter.weights.dtype.type
    w = np.ones([min(length, 2) for length in parameter.weights.shape], real)
    state = SimpleNamespace(**{slot: np.zeros_like(w) for slot in rule.slots}, **dict.fromkeys(rule.scalars, real(0)))
    lr = rule.typical_lr if callable(rule.lr) else rule.lr
    with np.errstate(all="ignore"):
        try:
            return not np.all(abs(rule.update(w, 0 * w, state, real(lr), real(1))) <= 1.5)
        except TypeError:  # NumPy's booleans allow less than the compiled 1 and 0 do
            return False


def step_with_care(stepper: Stepper, gradients: Sequence[np.ndarray | None]) -> None:
    """Refuse gradients that are not finite. Otherwise try the update, and undo it if it overflows."""
    for name, gradient in zip(stepper.parameters, gradients, strict=True):
        if gradient is not None and not np.isfinite(gradient).all():
            raise bad_gradient(repr(name), np.isnan(gradient).any(), gradient.dtype)

    state, job = export_state(stepper), stepper.updater.job
    weights = [p.weights.copy() for p in stepper.parameters.values()]
    limit, job.limit = job.limit, 0
    try:
        stepper.updater.run()
    finally:
        job.limit = limit
    for name, p in stepper.parameters.items():
        if not p.is_finite():
            import_state(stepper, state)
            for parameter, before in zip(stepper.parameters.values(), weights, strict=True):
                parameter.weights[...] = before
            raise overflow(repr(name), p.weights.dtype)
