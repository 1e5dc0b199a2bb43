"""A rule applied to the user's own arrays."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.arrays.bounds import checked_bounds, confine
from downslope.arrays.checks import (
    checked_gradient,
    checked_parameters,
    checked_training_weights,
    require_in_place,
    require_unchanged,
)
from downslope.arrays.complex_parts import as_real, like
from downslope.arrays.trees import gradient_reader, places, rebuild
from downslope.kernels.updates.ndarrays import IRREGULAR, ArrayUpdater
from downslope.rules import Rule
from downslope.stepping import guard
from downslope.stepping.interrupts import to_the_end
from downslope.stepping.modes import TRAINING_WEIGHTS, Modes
from downslope.stepping.options import Groups, Options, Plateau
from downslope.stepping.saving import export_state, require_fit, take_state
from downslope.stepping.stepper import Stepper
from downslope.storage import StrPath, read_archive, write_archive

_FORMAT = ("optimizer", 1)


class Optimizer(Modes):
    """Updates NumPy arrays in place, from gradients that you compute.

    Args:
        params: a float32, float64 or complex array, or nested dicts, lists and tuples of them. Each is named by its
            path, such as "layers.0.bias".
        rule: such as `Adam(lr=1e-3)`.
        bounds: `(low, high)`, each a number, None for an open side, or arrays in the structure of `params`. The
            parameters are moved within them at once, and stay there, as do their averages.
        groups: other settings, or another rule, for the names that match a pattern, as in
            `{"*bias": {"weight_decay": 0}}`. The first match wins.
        clip_norm: scale all gradients together, so that their norm is at most this.
        clip_value: then limit each element to this size.
        average: keep a moving average of the weights with this decay, for `evaluation_weights`.
        plateau: lower the rate when the losses given to `observe` stop improving.
        seed: for a rule that draws noise. None gives new noise each time.
        threads: None takes as many as help. The result is the same for any number.
    """

    def __init__(
        self,
        params: Any,
        rule: Rule,
        *,
        bounds: tuple[Any, Any] | None = None,
        groups: Groups | None = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        average: float | None = None,
        plateau: Plateau | None = None,
        seed: int | None = 0,
        threads: int | None = None,
    ) -> None:
        self._set_up(params, rule, Options(groups, clip_value, clip_norm, average, plateau, seed=seed), threads, bounds)

    def _set_up(self, params: Any, rule: Rule, options: Options, threads: int | None, bounds: Any = None) -> None:
        self._params, self._threads, self._bounds = params, threads, bounds
        self._turn = threading.RLock()  # a long step releases the GIL
        self._arrays = checked_parameters(params)
        self._read = gradient_reader(params)
        limits = checked_bounds(bounds, params)
        reals = {name: as_real(array) for name, array in self._arrays.items()}
        self._stepper = Stepper(reals, rule, options, threads, limits)
        confine(self._arrays, limits)
        working = {name: parameter.weights for name, parameter in self._stepper.parameters.items()}
        indirect = [(array, working[name]) for name, array in self._arrays.items() if working[name] is not array]
        self._direct = not indirect
        self._copied = [(array, like(array, w)) for array, w in indirect if not np.may_share_memory(array, w)]
        self._layouts = [array.__array_interface__ for array in self._arrays.values()]
        self._spares: dict[str, np.ndarray] = {}
        self._stepper.prepare_next_rates()
        self._places = list(places(params))
        self._guarded = guard.guarded(self._stepper)
        self._updater = ArrayUpdater(self._guarded, list(working.values()), [p[1:] for p in self._places])

    @property
    def params(self) -> Any:
        """The parameters, as they were passed."""
        return self._params

    @property
    def rule(self) -> Rule:
        """The rule, as it was passed."""
        return self._stepper.rules[0]

    @property
    def steps(self) -> int:
        """The number of updates made."""
        return self._stepper.steps

    @property
    def lr(self) -> float:
        """The rate that the next step will apply, outside any group."""
        return self._stepper.rate(self.steps)

    @property
    def state_bytes(self) -> int:
        """The memory that the state's arrays take."""
        return sum(slot.nbytes for p in self._stepper.parameters.values() for slot in p.slots.values())

    def step(self, grads: Any) -> None:
        """Update the parameters from gradients of the same structure. None in place of a gradient skips it.

        The step happens whole, or raises with the parameters and the state untouched.
        """
        gradients = self._read(grads)
        with self._turn:
            if self._evaluating:
                self._require_training_weights()
            if self._stepper.scheduled:
                self._stepper.prepare_next_rates()
            if not self._direct or self._updater.run(gradients):
                self._step_in_general(gradients)

    def _step_in_general(self, gradients: list[Any]) -> None:
        for place in self._places:
            require_in_place(*place)
        for (name, array), layout in zip(self._arrays.items(), self._layouts, strict=True):
            require_unchanged(name, array, layout)
        gradients = [self._conformed(name, g) for name, g in zip(self._arrays, gradients, strict=True)]
        self._refresh_copies()
        try:
            self._run(gradients)
            self._write_back()
        except BaseException:  # an interrupt must not part the arrays from their state
            self._write_back()
            raise

    def _run(self, gradients: list[Any]) -> None:
        status = self._updater.run(gradients)
        if status == IRREGULAR:  # all that is left is a gradient that shares memory with a parameter
            gradients = [None if g is None else g.copy("K") for g in gradients]
            status = self._updater.run(gradients)
        if status == IRREGULAR:
            raise RuntimeError("The arrays passed every check, but compiled code cannot read them on this platform.")
        if status:
            raise guard.refusal(self._stepper, status, self._guarded.job.culprit, gradients)

    def _write_back(self) -> None:
        for array, copy in self._copied:
            array[...] = copy

    def _conformed(self, name: str, gradient: Any) -> np.ndarray | None:
        """Return a gradient in its parameter's dtype and layout."""
        if gradient is None:
            return None
        array, weights = self._arrays[name], self._stepper.parameters[name].weights
        gradient = checked_gradient(name, gradient, array)
        if array.dtype.kind == "c":
            gradient = as_real(gradient if gradient.dtype.kind == "c" else gradient + 0j)
        order = "C_CONTIGUOUS" if weights.flags.c_contiguous else "F_CONTIGUOUS"
        if gradient.dtype == weights.dtype and gradient.flags.aligned and gradient.flags[order]:
            return gradient
        if name not in self._spares:
            self._spares[name] = np.empty_like(weights)
        with np.errstate(over="ignore"):  # the guard reports it
            self._spares[name][...] = gradient
        return self._spares[name]

    def _refresh_copies(self) -> None:
        for array, copy in self._copied:
            copy[...] = array

    def observe(self, loss: float) -> None:
        """Report a loss, say once an epoch, for `plateau` to judge."""
        with self._turn:
            self._stepper.observe(loss)
            self._stepper.prepare_next_rates()

    def evaluation_weights(self) -> Any:
        """Return a copy of the parameters to predict with: averaged, if the rule or `average` keeps an average."""
        with self._turn:
            weights = self._arrays if self._evaluating else self._arrays | self._averages()
            return rebuild(self._params, map(np.array, weights.values()))

    def _averages(self) -> dict[str, np.ndarray]:
        self._refresh_copies()
        averaged = {name: p for name, p in self._stepper.parameters.items() if p.rule.averages}
        return {name: like(self._arrays[name], p.evaluation_weights()) for name, p in averaged.items()}

    def _copy(self, key: str) -> np.ndarray:
        return self._arrays[key].copy()

    def _put(self, key: str, weights: np.ndarray) -> None:
        self._arrays[key][...] = weights

    def _holds(self, key: str, weights: np.ndarray) -> bool:
        return np.array_equal(self._arrays[key], weights)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the optimizer's state, as JSON values and arrays. The parameters are not in it."""
        with self._turn:
            state = export_state(self._stepper)
            if self._set_aside:
                state[TRAINING_WEIGHTS] = {name: weights.copy() for name, weights in self._set_aside.items()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a state. Names, shapes, dtypes and the rule's settings must match, except for `lr`."""
        require_fit(self._stepper, state)
        set_aside = checked_training_weights(state.get(TRAINING_WEIGHTS, {}), self._arrays)
        with self._turn:
            to_the_end(self._take, state, set_aside)

    def _take(self, state: Mapping[str, Any], set_aside: dict[str, np.ndarray]) -> None:
        self._guarded.forget_ranges()
        take_state(self._stepper, state)
        self._enter(bool(set_aside), {}, set_aside)
        if not self._stepper.scheduled:
            self._stepper.prepare_next_rates()

    def save(self, path: StrPath) -> None:
        """Write `state_dict` to a file that holds no code."""
        write_archive(path, *_FORMAT, self.state_dict())

    def load(self, path: StrPath) -> None:
        """Continue from a file that `save` wrote."""
        self.load_state_dict(read_archive(path, *_FORMAT))

    def __getstate__(self) -> tuple[Any, ...]:
        # The parameters are pickled later, by when another thread may have stepped them.
        with self._turn:
            state = self.state_dict() | {"weights": {name: self._copy(name) for name in self._arrays}}
        return self._params, self.rule, self._stepper.options, self._threads, self._bounds, state

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        *arguments, state = saved
        self._set_up(*arguments)
        self.load_state_dict(state)
        for name, weights in state.get("weights", {}).items():
            self._put(name, weights)

    def __repr__(self) -> str:
        return f"<Optimizer of {len(self._arrays)} arrays, {self.rule!r}, after {self.steps} steps>"
