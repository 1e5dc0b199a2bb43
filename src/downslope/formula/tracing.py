"""Turns a rule into a formula, by running its `update` on stand-ins.

A back end compiles the formula and never sees the rule. Settings become constants that are kept apart from the
operations, so one kernel serves every value of them; and a kernel is looked up by its operations, so an edited
rule can never meet a stale one.
"""

import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from downslope.formula.symbols import ANY_SHAPE, NOISE_SEED, NeedsShape, Node, Shape, Tape
from downslope.rules.functions import recording
from downslope.rules.rule import Rule

_MOST_GUESSES = 20


class RuleError(ValueError):
    """A rule's `update` cannot be compiled."""


class Formula(NamedTuple):
    """One update, as operations in order. Its inputs are "w", "g", "lr", "t", "seed", "epsilon" and "state.NAME"."""

    nodes: tuple[Node, ...]
    weights: int  # the node that holds the new weights
    slots: tuple[tuple[str, int], ...]  # each state array in use, with the node that holds its new value
    scalars: tuple[tuple[str, int], ...]  # likewise each single number, even if the rule calls it a slot
    shape: Shape | None  # None if each element is updated on its own, so that any shape will do

    @property
    def slot_shapes(self) -> dict[str, Shape]:
        """The shapes of those slots that are not shaped like the weights."""
        shapes: dict[str, Any] = {name: self.nodes[node].shape for name, node in self.slots}
        return {name: shape for name, shape in shapes.items() if shape != self.nodes[self.weights].shape}

    @property
    def totals(self) -> list[int]:
        """The nodes that sum over the parameters of a group."""
        return [index for index, node in enumerate(self.nodes) if node.op == "total"]


class _State(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"state.{name} is read, but is not named in slots or scalars")


def trace(rule: Rule, shape: Shape) -> tuple[Formula, tuple[float, ...]]:
    """Return the formula of a rule for arrays of this shape, and the constants that it refers to."""
    try:
        try:
            return _record_twice(rule, ANY_SHAPE)
        except NeedsShape:
            return _record_twice(rule, shape)
    except Exception as error:
        reason = str(error).replace("Symbol", "array")
        raise RuleError(f"The rule {rule.name} cannot be compiled: {reason}{_culprit(error, rule)}") from None


def _record_twice(rule: Rule, shape: Shape) -> tuple[Formula, tuple[float, ...]]:
    slots = _slot_shapes(rule, shape)
    first = _record(rule, shape, slots)
    if np.isnan(first[1]).any():
        raise ValueError("it uses a number that is NaN")
    if first != _record(rule, shape, slots):
        raise ValueError("its update differs from call to call; for random numbers use ds.noise, and to count, t")
    return first


def _slot_shapes(rule: Rule, shape: Shape) -> dict[str, Shape]:
    """Start with each slot as a plain zero, and give it the shape of what is assigned to it until none changes."""
    shapes = dict.fromkeys(rule.given, shape)
    for _ in range(_MOST_GUESSES):
        tape = Tape(any_shape=shape == ANY_SHAPE, guessing=True)
        state, failed = _state(rule, tape, shapes), False
        try:
            _update(rule, tape, shape, state)
        except NeedsShape:
            raise
        except Exception:  # it may only have asked a plain zero for its shape; if not, it will fail again
            failed = True
        assigned = {name: tape.symbol(getattr(state, name)).extent for name in rule.slots}
        found = shapes | {name: extent for name, extent in assigned.items() if extent is not None}
        if found == shapes:
            return dict.fromkeys(rule.slots, shape) | shapes if failed else shapes
        growing, shapes = min(name for name in found if found[name] != shapes.get(name)), found
    raise TypeError(f"state.{growing} changes its shape from one update to the next")


def _state(rule: Rule, tape: Tape, shapes: dict[str, Shape]) -> _State:
    state = _State()
    for name in (*rule.slots, *rule.given, *rule.scalars):
        symbol = vars(state)[name] = tape.input(f"state.{name}", shapes.get(name))
        symbol.is_slot = name not in rule.scalars
    return state


def _update(rule: Rule, tape: Tape, shape: Shape, state: _State) -> Any:
    token = recording.set(tape)
    try:
        return rule.update(tape.input("w", shape), tape.input("g", shape), state, tape.input("lr"), tape.input("t"))
    finally:
        recording.reset(token)


def _record(rule: Rule, shape: Shape, shapes: dict[str, Shape]) -> tuple[Formula, tuple[float, ...]]:
    tape = Tape(any_shape=shape == ANY_SHAPE)
    state = _state(rule, tape, shapes)
    before = {name: symbol.index for name, symbol in vars(state).items()}

    result = _update(rule, tape, shape, state)

    if getattr(result, "extent", None) != shape:
        raise TypeError("update must return the new weights, in the shape of w")
    if undeclared := vars(state).keys() - before.keys():
        raise TypeError(f"state.{min(undeclared)} is assigned, but is not named in slots or scalars")
    read = {operand for node in tape.nodes for operand in node.operands}
    slots: list[tuple[str, int]] = []
    scalars: list[tuple[str, int]] = []
    for name, value in vars(state).items():
        symbol = tape.broadcast(value, shapes[name]) if name in shapes else tape.symbol(value)
        if symbol.extent != shapes.get(name):
            raise TypeError(f"state.{name} is assigned an array that does not fit it; only slots can hold arrays")
        if symbol.index != before[name] or name in rule.given:
            (slots if name in shapes else scalars).append((name, symbol.index))
        elif symbol.index in read:
            raise TypeError(f"state.{name} is read but never assigned, so it would stay zero")
    if tape.seed is not None:
        scalars.append((NOISE_SEED, tape.seed.index))
    formula = Formula(tuple(tape.nodes), result.index, tuple(slots), tuple(scalars), None if tape.any_shape else shape)
    return formula, tuple(tape.constants)


def _culprit(error: Exception, rule: Rule) -> str:
    """Point at the innermost line that is the rule's own, or else at the start of its `update`."""
    libraries = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))
    wrapped = getattr(rule, "rule", rule)  # options such as clipping come as a rule around the user's
    codes = [getattr(getattr(r, "update", None), "__code__", None) for r in (wrapped, rule)]
    starts = [traceback.FrameSummary(code.co_filename, code.co_firstlineno, "update") for code in codes if code]
    for frame in reversed(starts + traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries):
            return f".\n  {frame.filename}, line {frame.lineno}" + (f": {frame.line}" if frame.line else "")
    return "."
