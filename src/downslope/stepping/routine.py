"""A rule made ready for arrays of one shape, and the state that it keeps, whoever's arrays they are."""

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from downslope.formula.symbols import Shape
from downslope.formula.tracing import Formula, trace
from downslope.rules import RULES, SGD
from downslope.stepping.options import Extended

_trace_ours = functools.lru_cache(256)(trace)


class Routine(NamedTuple):
    """A rule with its options, and the formula and constants that it was traced to."""

    rule: Extended
    formula: Formula
    constants: tuple[float, ...]

    @property
    def clock_names(self) -> list[str]:
        """What each number in an updater's clock is: the count of updates, and then the scalars."""
        return ["step", *(name for name, _ in self.formula.scalars)]

    def slot_shapes(self, shape: Shape) -> dict[str, Shape]:
        """The slots of weights of this shape, in the order that an updater takes them."""
        return {name: shape for name, _ in self.formula.slots} | self.formula.slot_shapes

    def upgraded(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Version 0.1 spread a single number over the weights' shape, if the rule called it a slot."""
        numbers = [name for name in self.clock_names if name in self.rule.slots]
        spread = [name for name in numbers if np.ndim(saved.get(name, 0))]
        return {**saved} | {name: float(saved[name].ravel()[0]) for name in spread}

    def mismatch(self, shape: Shape, saved: Mapping[str, Any], optional: tuple[str, ...] = ()) -> str | None:
        """Say why some saved slots and scalars are not those of such weights. `optional` ones may come or go."""
        shapes = self.slot_shapes(shape) | dict.fromkeys(self.clock_names[1:], ())
        for name in (*shapes, *saved):
            if name in shapes and name in saved:
                if (found := tuple(np.shape(saved[name]))) != shapes[name]:
                    return f"its {name} has shape {found}, not {shapes[name]}"
            elif name not in optional:
                return f"it {'lacks' if name in shapes else 'also has'} {name}"
        return None

    def evaluation_weights(self, weights: np.ndarray, state: Mapping[str, Any]) -> np.ndarray:
        """Return the weights to predict with. `state` has the slots and all that is in the clock."""
        if not state["step"] or not weights.size:
            return weights
        return self.rule.evaluation_weights(weights, SimpleNamespace(**state))


class Routines:
    """Traces each rule once, or once for each shape where its arithmetic depends on that."""

    def __init__(self) -> None:
        self._known: list[Routine] = []

    def of(self, rule: Extended, shape: Shape) -> Routine:
        for routine in self._known:
            if routine.formula.shape in (None, shape) and routine.rule == rule:
                return routine
        formula, constants = _traced(rule, tuple(max(length, 1) for length in shape))
        if 0 in shape and formula.shape is not None:  # a rule need not say what the norm or the mean of nothing is
            return Routine(rule, *_trace_ours(SGD(), shape))
        self._known.append(Routine(rule, formula, constants))
        return self._known[-1]


def _traced(rule: Extended, shape: Shape) -> tuple[Formula, tuple[float, ...]]:
    """A user's rule may read globals that change, so only ours are remembered from one optimizer to the next."""
    if type(rule.rule) in RULES.values():
        return _trace_ours(rule.replace(rule=rule.rule.replace(lr=0)), shape)
    return trace(rule, shape)
