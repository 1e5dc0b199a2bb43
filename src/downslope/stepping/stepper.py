"""The state behind a rule, for named arrays: slots, counts and rates."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.kernels.runtime.pointers import address_of, aligned_zeros
from downslope.kernels.updates.job import SLOTS, WEIGHTS
from downslope.kernels.updates.updater import Part, Updater
from downslope.rules import Rule
from downslope.rules.rule import has_evaluation_weights
from downslope.schedules import with_epoch_length
from downslope.settings import Rate
from downslope.stepping.limits import BOUND_SLOTS, Limits
from downslope.stepping.options import Options, PlateauState
from downslope.stepping.routine import Routine, Routines


class Parameter:
    """One array, the rule that updates it, and its state.

    `weights` is the array itself if kernels can work on it, and otherwise a copy for the caller to keep in step.
    """

    def __init__(self, weights: np.ndarray, routine: Routine, clock: np.ndarray) -> None:
        contiguous = weights.flags.c_contiguous or (weights.flags.f_contiguous and routine.formula.shape is None)
        usable = contiguous and weights.flags.aligned and weights.dtype.isnative
        self.weights = weights if usable else np.array(weights, weights.dtype.name, order="C")
        self.routine, self.rule, self.clock = routine, routine.rule, clock
        self.slots = {name: self._zeros(shape) for name, shape in routine.slot_shapes(weights.shape).items()}
        self.scalars = {name: position for position, name in enumerate(routine.clock_names) if position}

    def _zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        zeros = aligned_zeros(math.prod(shape), self.weights.dtype)
        return zeros.reshape(shape, order="C" if self.weights.flags.c_contiguous else "F")

    def state(self) -> dict[str, Any]:
        """Return its own slots, not copies, and its scalars."""
        return self._learned_slots() | {name: float(self.clock[position]) for name, position in self.scalars.items()}

    def _learned_slots(self) -> dict[str, np.ndarray]:
        return {name: slot for name, slot in self.slots.items() if name not in BOUND_SLOTS}

    def restore(self, updates: int, state: Mapping[str, Any]) -> None:
        """Take over a state. Whatever it lacks starts from zero."""
        self.clock[0] = updates
        for name, slot in self._learned_slots().items():
            slot[...] = state.get(name, 0)
        for name, position in self.scalars.items():
            self.clock[position] = state.get(name, 0)

    def forget_averages(self) -> None:
        """For when the weights have been replaced. A rule that averages by itself must start again."""
        if has_evaluation_weights(self.rule.rule):
            self.restore(0, {})
        elif "moving_average_weight" in self.scalars:
            self.clock[self.scalars["moving_average_weight"]] = 0

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in (self.weights, *self.state().values()))

    def evaluation_weights(self) -> np.ndarray:
        """Return the weights to predict with: `weights` itself, unless the rule or the options average."""
        return self.routine.evaluation_weights(self.weights, self.slots | self.state() | {"step": self.clock[0]})


class Stepper:
    """Sets up an `Updater` for named arrays. Whoever has the gradients gives it their addresses and runs it."""

    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        rule: Rule,
        options: Options,
        threads: int | None,
        limits: Mapping[str, Limits] | None = None,
    ) -> None:
        require_rule(rule)
        limits = limits or {}
        self.options, self.watch = options, PlateauState()
        self.rules, groups = options.assign(rule, weights)
        self._rates: list[Rate] = [rule.lr for rule in self.rules]
        self.scheduled = any(map(callable, self._rates))

        known, routines = Routines(), []
        parts: list[Part] = []
        for (name, array), group in zip(weights.items(), groups, strict=True):
            routine = known.of(options.extend(self.rules[group], array.shape, array.dtype.name), array.shape)
            if name in limits:
                fence = limits[name].fence(holds=routine.formula.shape is not None)
                routine = known.of(routine.rule.replace(fence=fence), array.shape)
            routines.append(routine)
            seed = options.seed_for(group, len(parts))
            parts.append(Part(routine.formula, routine.constants, array.dtype.name, array.size, group, seed))
        self.parts, self.updater = parts, Updater(parts, threads)
        self.updater.job.clip_norm = options.clip_norm or 0

        self.parameters: dict[str, Parameter] = {}
        for index, (name, array) in enumerate(weights.items()):
            parameter = Parameter(array, routines[index], self.updater.clocks[index])
            self.parameters[name] = parameter
            addresses = self.updater.arrays[index]
            addresses[WEIGHTS] = address_of(parameter.weights)
            addresses[SLOTS : SLOTS + len(parameter.slots)] = list(map(address_of, parameter.slots.values()))
        for name, own in limits.items():
            for slot, side in own.slots().items():
                self.parameters[name].slots[slot][...] = side
        self.updater.use_rates(np.zeros(len(self.rules)))

    @property
    def steps(self) -> int:
        """The number of updates made, which is what schedules count."""
        return self.updater.job.steps

    @property
    def averages(self) -> bool:
        """Whether the weights to predict with can differ from those that are stepped."""
        return any(p.rule.averages for p in self.parameters.values())

    def use_epoch_length(self, updates: int, shift: int) -> None:
        self._rates = [with_epoch_length(rule.lr, updates, shift) for rule in self.rules]

    def rate(self, step: int, group: int = 0) -> float:
        """The rate of an update, counted from 0."""
        lr = self._rates[group]
        rate = float(lr(step)) if callable(lr) else lr
        require_rate(rate, step)
        return rate * self.watch.scale

    def prepare_next_rates(self) -> None:
        for group in range(len(self._rates)):
            self.updater.rates[group] = self.rate(self.steps, group)

    def prepare_rates(self, count: int) -> None:
        """Tabulate the rates of the coming updates, so that compiled code can run through them."""
        if not self.scheduled:
            self.prepare_next_rates()
            return
        steps, table = range(self.steps, self.steps + count), np.empty((count, len(self._rates)))
        for group, lr in enumerate(self._rates):
            table[:, group] = np.fromiter(map(lr, steps), float, count) if callable(lr) else lr
        for row, group in np.argwhere(~np.isfinite(table) | (table < 0)):
            self.rate(steps[row], group)
        self.updater.use_rates(table * self.watch.scale)

    def observe(self, loss: float) -> None:
        """Show a loss to the plateau option."""
        if self.options.plateau is None:
            raise ValueError("Nothing watches the loss: pass plateau=Plateau(...) to the optimizer.")
        self.watch = self.options.plateau.observe(self.watch, float(loss))


def require_rate(rate: float, step: int) -> None:
    if not 0 <= rate < math.inf:
        raise ValueError(f"The schedule gave a rate of {rate} at update {step}; it must be finite and at least 0.")


def require_rule(rule: object) -> None:
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a rule such as Adam(lr=1e-3), got {rule!r}.")
