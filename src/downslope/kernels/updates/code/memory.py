"""Where each of a formula's values lies while it runs on the CPU."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from downslope.formula.lowering import Call, Loop, Program, Stage, Total, source_of
from downslope.formula.symbols import Shape
from downslope.kernels.runtime.pointers import ALIGNMENT
from downslope.kernels.updates.stages import ARRAYS, CLOCK, CONSTANTS, FRAME, LR, OWN, SCRATCH, T

NUMBER = "float64"
NUMBER_BYTES = 8


class View(NamedTuple):
    """A number or an array in memory."""

    base: int
    offset: int  # in bytes
    kind: str = NUMBER
    strides: Shape = ()  # in elements. Along an axis of length 1 it is 0, which broadcasts.


def strides_of(shape: Shape) -> Shape:
    return tuple(0 if length == 1 else math.prod(shape[axis + 1 :]) for axis, length in enumerate(shape))


def precision_of(storage: str) -> str:
    return "float64" if storage == "float64" else "float32"


class Memory:
    """Hands out memory stage by stage, and takes it back after the last stage that reads it.

    Other parameters have their turn at each total, and if it `pauses`, before the first stage that commits.

    Attributes:
        inputs: where each input is, by name.
        own: the bytes that each parameter needs for itself: its numbers, and what must outlast a round.
        scratch: the bytes that it needs only while a thread is working on it.
    """

    def __init__(self, program: Program, storage: str, pauses: bool) -> None:
        self._nodes, self._precision = program.formula.nodes, precision_of(storage)
        self.inputs = dict(self._inputs(program, storage))
        self.own, self.scratch = 2 * NUMBER_BYTES, 0
        self._kept: dict[int, View] = {}
        self._taken: list[tuple[int, int, int]] = []  # the start, end and last stage of each piece of scratch
        self._now = 0
        self._breaks = [when for when, stage in enumerate(program.stages) if isinstance(stage, Total)]
        if pauses:
            self._breaks.append(program.first_commit)
        self._last_use = {
            source_of(self._nodes, node): when
            for when, stage in enumerate(program.stages)
            for node in self._touched(stage)
        }

    def _inputs(self, program: Program, storage: str) -> Iterator[tuple[str, View]]:
        formula = program.formula
        yield from (("lr", View(FRAME, LR * NUMBER_BYTES)), ("t", View(FRAME, T * NUMBER_BYTES)))
        yield from (("seed", View(OWN, 0)), ("epsilon", View(OWN, NUMBER_BYTES)))
        for position, (name, _) in enumerate(formula.scalars, 1):
            yield f"state.{name}", View(CLOCK, position * NUMBER_BYTES)
        arrays = [("w", formula.weights, storage), ("g", formula.weights, storage)]
        arrays += [(f"state.{name}", node, self._precision) for name, node in formula.slots]
        for base, (name, node, kind) in enumerate(arrays, ARRAYS):
            yield name, View(base, 0, kind, strides_of(self._nodes[node].shape or ()))

    def _touched(self, stage: Stage) -> tuple[int, ...]:
        if isinstance(stage, Loop):
            return stage.reads + stage.keeps
        return (stage.node, *self._nodes[stage.node].args) if isinstance(stage, Call) else ()

    def find(self, index: int) -> View:
        op, args, shape = self._nodes[index]
        if index in self._kept:
            return self._kept[index]
        if op in ("input", "constant"):
            return self.inputs[args[0]] if op == "input" else View(CONSTANTS, args[0] * NUMBER_BYTES)
        source = self.find(args[0])
        if op == "reshape":
            return source._replace(strides=strides_of(shape or ()))
        return source._replace(strides=tuple(source.strides[axis] for axis in args[-1]))

    def keep(self, index: int) -> View:
        """Return the memory for a node that the stage in hand works out."""
        shape = self._nodes[index].shape
        if index in self._kept:
            return self._kept[index]
        if shape is None:
            view = View(OWN, self.own)
            self.own += NUMBER_BYTES
        else:
            last, size = self._last_use[index], _padded(math.prod(shape), self._precision)
            if any(self._now < when <= last for when in self._breaks):
                base, offset = OWN, -(-self.own // ALIGNMENT) * ALIGNMENT
                self.own = offset + size
            else:
                base, offset = SCRATCH, self._take(size, last)
            view = View(base, offset, self._precision, strides_of(shape))
        self._kept[index] = view
        return view

    def borrow(self, count: int, kind: str) -> View:
        """Return room for the stage in hand alone."""
        return View(SCRATCH, self._take(_padded(count, kind), self._now), kind)

    def finish_stage(self) -> None:
        self._now += 1
        self._taken = [piece for piece in self._taken if piece[-1] >= self._now]

    def _take(self, size: int, last_stage: int) -> int:
        offset = 0
        for start, end, _ in sorted(self._taken):
            if offset + size <= start:
                break
            offset = end
        self._taken.append((offset, offset + size, last_stage))
        self.scratch = max(self.scratch, offset + size)
        return offset


def _padded(count: int, kind: str) -> int:
    """Always a little more than is needed, so that arrays of round sizes do not compete for the same cache sets."""
    return (count * np.dtype(kind).itemsize // ALIGNMENT + 1) * ALIGNMENT
