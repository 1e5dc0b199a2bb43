"""What may be asked for around any rule: groups, clipping, averaging, and lowering the rate on a plateau."""

import math
import secrets
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from downslope.rules import Rule
from downslope.rules.rule import Array, Scalar, State, has_evaluation_weights
from downslope.settings import Factor, Fraction, NonNegative, Positive, Settings, Whole
from downslope.stepping.limits import Fence

Groups = Mapping[str, Rule | Mapping[str, Any]]

# The most that rounding to each half precision changes a number by: a share of its size, and a least amount.
_ROUNDING = {"bfloat16": (2.0**-8, 0.0), "float16": (2.0**-11, 2.0**-25)}


def asks_to_stop(result: object) -> bool:
    """Only True from a callback stops a run. A stray result, such as that of `file.write`, does not."""
    return result is True or result is np.True_


class PlateauState(NamedTuple):
    """What a `Plateau` remembers."""

    scale: float = 1.0
    best: float = math.inf
    waited: int = 0


class Plateau(Settings):
    """Multiplies the rate by `factor` whenever more than `patience` losses in a row fail to improve.

    A loss improves if it is below the best so far by the fraction `threshold`, as in torch's `ReduceLROnPlateau`.
    """

    factor: Factor = 0.1
    patience: Whole = 10
    threshold: Fraction = 1e-4

    def observe(self, watch: PlateauState, loss: float) -> PlateauState:
        if loss < watch.best * (1 - math.copysign(self.threshold, watch.best)):
            return PlateauState(watch.scale, loss, 0)
        if watch.waited < self.patience:
            return PlateauState(watch.scale, watch.best, watch.waited + 1)
        return PlateauState(watch.scale * self.factor, watch.best, 0)


class Options(Settings):
    """See `Optimizer` for the meaning of each. `l2` adds `l2 * w` to the gradient of matrices."""

    groups: Groups | None = None
    clip_value: Positive | None = None
    clip_norm: Positive | None = None
    average: Fraction | None = None
    plateau: Plateau | None = None
    l2: NonNegative = 0.0
    seed: Whole | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.plateau, Plateau | None):
            raise TypeError(f"plateau must be a Plateau, such as Plateau(patience=5), got {self.plateau!r}.")
        groups = self.groups or {}
        if not isinstance(groups, Mapping) or not all(isinstance(group, Rule | Mapping) for group in groups.values()):
            raise TypeError(f'groups must be a dict such as {{"*bias": {{"lr": 0.1}}}}, got {self.groups!r}.')
        own = {pattern: group if isinstance(group, Rule) else dict(group) for pattern, group in groups.items()}
        object.__setattr__(self, "groups", own)

    def assign(self, rule: Rule, names: Collection[str]) -> tuple[list[Rule], list[int]]:
        """Return the rule of each group, `rule` first, and the group of each name: the first that matches."""
        rules, chosen = [rule], dict.fromkeys(names, 0)
        for pattern, change in (self.groups or {}).items():
            matches = [name for name in names if name == pattern or fnmatchcase(name, str(pattern))]
            if not matches:
                raise ValueError(f"The group {pattern!r} matches no parameter. They are: {', '.join(names)}.")
            chosen |= {name: len(rules) for name in matches if not chosen[name]}
            rules.append(change if isinstance(change, Rule) else rule.replace(**change))
        return rules, list(chosen.values())

    def seed_for(self, group: int, position: int) -> int:
        """Return the seed of one parameter's noise, small enough for a float64 to hold."""
        seed = secrets.randbits(53) if self.seed is None else self.seed
        return (seed * 0x9E3779B97F4A7C15 + (group << 32) + position) % 2**53

    def extend(self, rule: Rule, shape: tuple[int, ...], storage: str, maximize: bool = False) -> "Extended":
        """Return the rule for weights of this shape and dtype, with the elementwise options folded in."""
        return Extended(
            rule=rule.for_shape(shape),
            maximize=maximize,
            clip_value=self.clip_value,
            l2=self.l2 if len(shape) > 1 else 0.0,
            average=self.average,
            rounding=_ROUNDING.get(storage),
        )


class Extended(Rule):
    """A rule with the elementwise options folded in, so that they compile into its loop."""

    rule: Rule = Rule()
    maximize: bool = False
    clip_value: float | None = None
    l2: float = 0.0
    average: float | None = None
    rounding: tuple[float, float] | None = None  # of weights in half precision, which then keep an unrounded copy
    fence: Fence | None = None

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def slots(self) -> tuple[str, ...]:
        return (*self.rule.slots, "moving_average", "master_weights")

    @property
    def given(self) -> tuple[str, ...]:
        return self.fence.slots if self.fence else ()

    @property
    def scalars(self) -> tuple[str, ...]:
        return (*self.rule.scalars, "moving_average_weight")

    @property
    def averages(self) -> bool:
        """Whether the weights to predict with can differ from those that are stepped."""
        return self.average is not None or has_evaluation_weights(self.rule)

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w = self._unrounded(w, state)
        if self.maximize:
            g = -g
        if self.clip_value:
            g = np.clip(g, -self.clip_value, self.clip_value)
        if self.l2:
            g = g + self.l2 * w
        w = self._bounded_update(w, g, state, lr, t)
        if self.rounding:
            state.master_weights = w
        if self.average is not None:
            # Dividing by the total weight so far keeps the average from being pulled towards its zero start.
            state.moving_average_weight = self.average * state.moving_average_weight + 1
            change = self.rule.evaluation_weights(w, state) - state.moving_average
            state.moving_average = state.moving_average + change / state.moving_average_weight
        return w

    def evaluation_weights(self, w: Array, state: State) -> Array:
        if self.average is not None and state.moving_average_weight:
            w = state.moving_average
        else:
            w = self.rule.evaluation_weights(self._unrounded(w, state), state)
        return self.fence.inside(w, state) if self.fence else w

    def _bounded_update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        if (fence := self.fence) is None:
            return self.rule.update(w, g, state, lr, t)
        if fence.holds:
            held = fence.resists(w, g, state)
            w = np.where(held, w, self.rule.update(w, np.where(held, 0.0, g), state, lr, t))
        else:
            w = self.rule.update(w, g, state, lr, t)
        return self.rule.confined(w, state, lambda point: fence.inside(point, state))

    def _unrounded(self, w: Array, state: State) -> Array:
        """A master weight that does not round to its weight is new, or the user has since written to the weight."""
        if not self.rounding:
            return w
        master, (share, least) = state.master_weights, self.rounding
        return np.where(abs(master - w) <= share * abs(master) + least, master, w)
