"""Turns a rule into a formula, by running its `update` once on stand-ins.

A backend compiles the formula and never sees the rule. Settings become constants that are kept apart from the
operations, so one kernel serves every value of them; and a kernel is looked up by its operations, so an edited
rule can never meet a stale one.
"""

import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple, NoReturn

import numpy as np

from downslope.formula.symbols import ANY_SHAPE, NeedsShape, Node, Shape, Tape
from downslope.rules.rule import Rule


class RuleError(ValueError):
    """A rule's `update` cannot be compiled."""


class Formula(NamedTuple):
    """One update, as operations in order. Its inputs are "w", "g", "lr", "t", and "state.NAME"."""

    nodes: tuple[Node, ...]
    weights: int  # the node that holds the new weights
    slots: tuple[tuple[str, int], ...]  # each state array in use, with the node that holds its new value
    scalars: tuple[tuple[str, int], ...]
    shape: Shape | None  # None if each element is updated on its own, so that any shape will do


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
        raise RuleError(f"The rule {rule.name} cannot be compiled: {error}{_culprit(error, rule)}") from error


def _record_twice(rule: Rule, shape: Shape) -> tuple[Formula, tuple[float, ...]]:
    first = _record(rule, shape)
    if np.isnan(first[1]).any():
        raise ValueError("it uses a number that is NaN")
    if first != _record(rule, shape):
        raise ValueError("its update differs from call to call, as it would with random numbers or a counter")
    return first


def _record(rule: Rule, shape: Shape) -> tuple[Formula, tuple[float, ...]]:
    tape = Tape()
    w, g = (tape.record("input", (name,), shape) for name in ("w", "g"))
    lr, t = (tape.record("input", (name,), None) for name in ("lr", "t"))
    extents = dict.fromkeys(rule.slots, shape) | dict.fromkeys(rule.scalars)
    state = _State(**{n: tape.record("input", (f"state.{n}",), e) for n, e in extents.items()})
    before = {name: symbol.index for name, symbol in vars(state).items()}

    result = rule.update(w, g, state, lr, t)

    if getattr(result, "extent", None) != shape:
        raise TypeError("update must return the new weights, in the shape of w")
    if undeclared := vars(state).keys() - extents.keys():
        raise TypeError(f"state.{min(undeclared)} is assigned, but is not named in slots or scalars")
    after = {name: tape.symbol(value).index for name, value in vars(state).items()}
    read = {arg for node in tape.nodes if node.op != "constant" for arg in node.args}
    for name in extents:
        if after[name] == before[name] and before[name] in read:
            raise TypeError(f"state.{name} is read but never assigned, so it would stay zero")
        if tape.nodes[after[name]].shape not in (None, extents[name]):
            raise TypeError(f"state.{name} is assigned an array that does not fit it")
        if name in rule.scalars and _reads_arrays(tape, after[name]):
            raise TypeError(f"state.{name} is a scalar, which may depend only on settings, lr, t and scalars")
    slots, scalars = (
        tuple((name, after[name]) for name in names if after[name] != before[name])
        for names in (rule.slots, rule.scalars)
    )
    formula = Formula(tuple(tape.nodes), result.index, slots, scalars, None if shape == ANY_SHAPE else shape)
    return formula, tuple(tape.constants)


def _reads_arrays(tape: Tape, index: int) -> bool:
    node = tape.nodes[index]
    if node.shape is not None:
        return True
    return node.op not in ("input", "constant") and any(_reads_arrays(tape, arg) for arg in node.args)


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
