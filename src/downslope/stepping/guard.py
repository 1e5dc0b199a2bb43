"""Makes an update happen whole or not at all."""

from collections.abc import Sequence

import numpy as np

from downslope.kernels.updates.guard.guarded import BAD_GRADIENT, GuardedUpdater
from downslope.stepping.stepper import Stepper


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


def guarded(stepper: Stepper) -> GuardedUpdater:
    arrays = [[p.weights, *p.slots.values()] for p in stepper.parameters.values()]
    return GuardedUpdater(stepper.updater, stepper.parts, arrays)


def refusal(stepper: Stepper, status: int, culprit: int, gradients: Sequence[np.ndarray | None]) -> NonFiniteError:
    """Explain why a guarded update was not made."""
    if status == BAD_GRADIENT:
        sizes = [0 if gradient is None else np.abs(gradient).max(initial=0) for gradient in gradients]
        culprit = int(np.argmax(sizes))  # NaN counts as the largest
    name, parameter = list(stepper.parameters.items())[culprit]
    if status == BAD_GRADIENT and not np.isfinite(sizes[culprit]):
        return bad_gradient(repr(name), np.isnan(sizes[culprit]), parameter.weights.dtype)
    if not np.isfinite(parameter.weights).all():
        return NonFiniteError(f"Parameter {name!r} held NaN or infinity before the step. Nothing was changed.")
    return overflow(repr(name), parameter.weights.dtype)
