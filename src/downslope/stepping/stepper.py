"""The state behind a rule, for named arrays: slots, counts and rates."""

import functools
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from downslope.formula.tracing import Formula, trace
from downslope.kernels.runtime.pointers import address_of, aligned_zeros
from downslope.kernels.updates.updater import SLOTS, WEIGHTS, Part, Updater
from downslope.rules import RULES, Rule
from downslope.rules.rule import has_evaluation_weights
from downslope.schedules import with_epoch_length
from downslope.settings import Rate
from downslope.stepping.options import Extended, Options, Watch


class Parameter:
    """One array, the rule that updates it, and its state.

    `weights` is the array itself if kernels can work on it, and otherwise a copy for the caller to keep in step.
    """

    def __init__(self, weights: np.ndarray, rule: Extended, formula: Formula, clock: np.ndarray) -> None:
        contiguous = weights.flags.c_contiguous or (weights.flags.f_contiguous and formula.shape is None)
        usable = contiguous and weights.flags.aligned and weights.dtype.isnative
        self.weights = weights if usable else np.array(weights, weights.dtype.name, order="C")
        self.rule, self.clock = rule, clock
        self.rule_averages = has_evaluation_weights(rule.rule)
        self.slots = {name: _zeros_like(self.weights) for name, _ in formula.slots}
        self.scalars = {name: position for position, (name, _) in enumerate(formula.scalars, 1)}

    def state(self) -> dict[str, Any]:
        """Return its own slots, not copies, and its scalars."""
        return self.slots | {name: float(self.clock[position]) for name, position in self.scalars.items()}

    def restore(self, updates: int, state: Mapping[str, Any]) -> None:
        """Take over a state. Whatever it lacks starts from zero."""
        self.clock[0] = updates
        for name, slot in self.slots.items():
            slot[...] = state.get(name, 0)
        for name, position in self.scalars.items():
            self.clock[position] = state.get(name, 0)

    def forget_averages(self) -> None:
        """For when the weights have been replaced. A rule that averages by itself must start again."""
        if self.rule_averages:
            self.restore(0, {})
        elif "moving_average_weight" in self.scalars:
            self.clock[self.scalars["moving_average_weight"]] = 0

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in (self.weights, *self.state().values()))

    def evaluation_weights(self) -> np.ndarray:
        """Return the weights to predict with: `weights` itself, unless the rule or the options average."""
        if not self.clock[0]:
            return self.weights
        return self.rule.evaluation_weights(self.weights, SimpleNamespace(**self.state()))


class Stepper:
    """Sets up an `Updater` for named arrays. Whoever has the gradients gives it their addresses and runs it."""

    def __init__(self, weights: Mapping[str, np.ndarray], rule: Rule, options: Options, threads: int | None) -> None:
        require_rule(rule)
        self.options, self.watch = options, Watch()
        self.rules, groups = options.assign(rule, weights)
        self._rates: list[Rate] = [rule.lr for rule in self.rules]
        self.scheduled = any(map(callable, self._rates))

        extended, parts = [], []
        traced: list[tuple[Extended, Formula, tuple[float, ...]]] = []
        for array, group in zip(weights.values(), groups, strict=True):
            extended.append(_extend(self.rules[group], options, array.shape))
            formula, constants = trace_once(extended[-1], array.shape, traced)
            parts.append(Part(formula, constants, array.dtype.name, array.size, group))
        self.updater = Updater(parts, threads)
        self.updater.job.clip_norm = options.clip_norm or 0

        self.parameters: dict[str, Parameter] = {}
        for index, (name, array) in enumerate(weights.items()):
            parameter = Parameter(array, extended[index], parts[index].formula, self.updater.clocks[index])
            self.parameters[name] = parameter
            addresses = self.updater.arrays[index]
            addresses[WEIGHTS] = address_of(parameter.weights)
            addresses[SLOTS : SLOTS + len(parameter.slots)] = list(map(address_of, parameter.slots.values()))
        self.updater.use_rates(np.zeros(len(self.rules)))

    @property
    def steps(self) -> int:
        """The number of updates made, which is what schedules count."""
        return self.updater.job.steps

    @property
    def averages(self) -> bool:
        """Whether the weights to predict with can differ from those that are stepped."""
        return self.options.average is not None or any(p.rule_averages for p in self.parameters.values())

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


def _extend(rule: Rule, options: Options, shape: tuple[int, ...]) -> Extended:
    l2 = options.l2 if len(shape) > 1 else 0.0
    return Extended(rule=rule.for_shape(shape), clip_value=options.clip_value, l2=l2, average=options.average)


def trace_once(rule: Rule, shape: tuple[int, ...], traced: list[Any]) -> tuple[Formula, tuple[float, ...]]:
    """`trace`, unless `traced` already holds a formula of this rule that suits the shape."""
    for known, formula, constants in traced:
        if known == rule and formula.shape in (None, shape):
            return formula, constants
    # A user's rule may read globals that change, so only ours are remembered from one optimizer to the next.
    if isinstance(rule, Extended) and type(rule.rule) in RULES.values():
        traced.append((rule, *_trace_ours(rule.replace(rule=rule.rule.replace(lr=0)), shape)))
    else:
        traced.append((rule, *trace(rule, shape)))
    return traced[-1][1:]


_trace_ours = functools.lru_cache(256)(trace)


def _zeros_like(array: np.ndarray) -> np.ndarray:
    return aligned_zeros(array.size, array.dtype).reshape(array.shape, order="C" if array.flags.c_contiguous else "F")
