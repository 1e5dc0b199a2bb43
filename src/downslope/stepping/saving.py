"""A stepper's state as JSON values and arrays, matched by name when it comes back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from downslope.settings import Settings, Whole, require
from downslope.stepping.interrupts import to_the_end
from downslope.stepping.limits import BOUND_SLOTS
from downslope.stepping.options import Options, PlateauState
from downslope.stepping.stepper import Parameter, Stepper


def describe(value: Any) -> Any:
    """Return a rule, a schedule or a setting as JSON values. Of a function, only its name is kept."""
    if isinstance(value, Settings):
        return {"class": type(value).__name__} | {name: describe(v) for name, v in value.settings().items()}
    if isinstance(value, tuple):
        return [describe(item) for item in value]
    if isinstance(value, int | float | str | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else repr(value)


def is_same_rule(described: Mapping[str, Any], rule: Settings) -> bool:
    """Whether a rule has the class and settings that were saved. It may have gained others since."""
    present = describe(rule)
    return all(present.get(name) == value for name, value in described.items())


def export_state(stepper: Stepper) -> dict[str, Any]:
    """Return a copy of everything that a stepper remembers."""
    parameters = {
        name: {
            "rule": describe(parameter.rule.rule),
            "shape": list(parameter.weights.shape),
            "dtype": parameter.weights.dtype.name,
            "step": int(parameter.clock[0]),
            "state": {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in parameter.state().items()},
        }
        for name, parameter in stepper.parameters.items()
    }
    average, plateau = stepper.options.average, stepper.watch._asdict()
    return {"steps": stepper.steps, "average": average, "plateau": plateau, "parameters": parameters}


def import_state(stepper: Stepper, state: Mapping[str, Any], *, same_options: bool = True) -> None:
    """Load what `export_state` gave, or raise a ValueError and change nothing."""
    require_fit(stepper, state, same_options=same_options)
    to_the_end(take_state, stepper, state)


def require_fit(stepper: Stepper, state: Mapping[str, Any], *, same_options: bool = True) -> None:
    """Check that a state is from a stepper like this one. Only the rate may differ.

    Without `same_options`, a moving average or a plateau may also be started or dropped.
    """
    with complete("optimizer state"):
        saved, watch = state["parameters"], PlateauState(**state["plateau"])
        require(Whole, steps=state["steps"], waited=watch.waited)
        if not 0 <= watch.scale <= 1:
            raise ValueError(f"The saved state scales the rate by {watch.scale}, which no plateau does.")
        if watch.scale != 1 and same_options and not stepper.options.plateau:
            raise ValueError(f"The saved state's plateau scales the rate by {watch.scale:g}. Pass plateau= again.")
        if same_options:
            require_same_average(state, stepper.options)
        if odd := saved.keys() ^ stepper.parameters.keys():
            side = "saved state" if min(odd) in saved else "optimizer"
            raise ValueError(f"Parameter {min(odd)!r} is only in the {side}.")
        for name, parameter in stepper.parameters.items():
            if problem := _mismatch(parameter, saved[name], same_options):
                raise ValueError(f"The saved state does not fit parameter {name!r}: {problem}.")


def require_same_average(state: Mapping[str, Any], options: Options) -> None:
    """Check the decay of the moving average, if the state says what it was."""
    if (saved := state.get("average", options.average)) != options.average:
        raise ValueError(f"The state was saved with average={saved}, but the optimizer has average={options.average}.")


def take_state(stepper: Stepper, state: Mapping[str, Any]) -> None:
    """Load a state that is known to fit."""
    for name, parameter in stepper.parameters.items():
        saved = state["parameters"][name]
        parameter.restore(saved["step"], parameter.routine.upgraded(saved["state"]))
    stepper.updater.job.steps = state["steps"]
    stepper.watch = PlateauState(**state["plateau"]) if stepper.options.plateau else PlateauState()


@contextmanager
def complete(what: str) -> Iterator[None]:
    """Report a missing or misshapen entry of some saved state as bad input."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"This is not a whole {what}: {type(error).__name__}: {error}.") from error


def _mismatch(parameter: Parameter, saved: Mapping[str, Any], same_options: bool) -> str | None:
    weights, rule = parameter.weights, describe(parameter.rule.rule)
    require(Whole, step=saved["step"])
    if saved["rule"]["class"] != rule["class"]:
        return f"it is from the rule {saved['rule']['class']}, not {rule['class']}"
    for setting, value in saved["rule"].items():
        if setting != "lr" and value != rule.get(setting):
            return f"its rule had {setting}={value}, not {rule.get(setting)}"
    if (tuple(saved["shape"]), saved["dtype"]) != (weights.shape, weights.dtype.name):
        return f"it is for {saved['dtype']} of shape {tuple(saved['shape'])}, not {weights.dtype} of {weights.shape}"
    for name, value in saved["state"].items():
        if not np.isfinite(value).all():
            return f"its {name} is not finite"
    optional = () if same_options else ("moving_average", "moving_average_weight")
    routine = parameter.routine
    return routine.mismatch(weights.shape, routine.upgraded(saved["state"]), (*optional, *BOUND_SLOTS))
