"""From a loop over a formula's nodes to a loop over memory: the `Body` of its code, and the words that it reads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from downslope.formula.lowering import Loop, Program
from downslope.formula.symbols import GENERATORS, REDUCTIONS, TRANSCENDENTAL, Shape
from downslope.kernels.updates.code.loop_code import POSITION, Access, Body, Step, Write
from downslope.kernels.updates.code.memory import NUMBER, NUMBER_BYTES, Memory, View, precision_of, strides_of
from downslope.kernels.updates.stages import FIRST_SCALE, FRAME, SECOND_SCALE

_GRAIN = 32  # threads part on a cache line
_BLOCK = 16_384  # about this many elements are reduced at a time
_LEAST_ROWS = 16  # in a block, so that its partial results are few beside it
_WORTH_SKIPPING = TRANSCENDENTAL | {"normal"}  # on the side that np.where does not take
_SCALES = [View(FRAME, position * NUMBER_BYTES) for position in (FIRST_SCALE, SECOND_SCALE)]


class Pass(NamedTuple):
    body: Body
    words: list[int]
    length: int
    grain: int


class Output(NamedTuple):
    value: int
    view: View
    fold: str = ""
    size: int = 1  # of a reduction's result


class Work(NamedTuple):
    """A loop's arithmetic, whose values are counted as in `Body`."""

    given: Sequence[View]
    numbers: Sequence[Step]
    reads: Sequence[View]
    steps: Sequence[Step]
    outputs: Sequence[Output]


def passes_of(loop: Loop, program: Program, memory: Memory, storage: str) -> list[Pass]:
    """Return the pass that does a loop, and then any that join the partial results of its blocks."""
    work = _work_of(loop, program, memory)
    if loop.shape is None:
        return [one_pass(work, (), NUMBER)]
    lengths, work = _merged(loop.shape, work)
    row = max(1, math.prod(lengths[1:]))
    if not any(output.fold for output in work.outputs):
        return [one_pass(work, lengths, precision_of(storage), -(-_GRAIN // row))]

    grain = max(_BLOCK // row, _LEAST_ROWS)
    blocks, outputs, joins = -(-lengths[0] // grain), list(work.outputs), []
    for position, (_, view, fold, size) in enumerate(outputs):
        if blocks > 1 and not view.strides[0]:
            partials = memory.borrow(blocks * size, view.kind)
            outputs[position] = outputs[position]._replace(view=partials._replace(strides=view.strides))
            result = Output(0, view._replace(strides=strides_of((1, size))), fold, size)
            join = Work((), (), [partials._replace(strides=strides_of((blocks, size)))], (), [result])
            joined, join = _merged((blocks, size), join)
            joins.append(one_pass(join, joined, view.kind, blocks))
    return [one_pass(work._replace(outputs=outputs), lengths, precision_of(storage), grain), *joins]


def one_pass(work: Work, lengths: Shape, precision: str, grain: int = 1) -> Pass:
    words = list(lengths[1:])
    for view in (*work.given, *work.reads):
        words += [view.base, view.offset, *view.strides]
    for _, view, fold, size in work.outputs:
        words += [view.base, view.offset, *view.strides]
        words += [grain, 0 if view.strides[0] else size] if fold else []
    reads = tuple(map(_access, work.reads))
    writes = tuple(Write(value, _access(view), fold) for value, view, fold, _ in work.outputs)
    body = Body(precision, len(lengths), len(work.given), tuple(work.numbers), reads, tuple(work.steps), writes)
    return Pass(body, words, lengths[0] if lengths else 1, grain)


def _access(view: View) -> Access:
    stride = view.strides[-1] if view.strides else 0
    return Access(view.kind, stride if stride in (0, 1) else None)


def _merged(shape: Shape, work: Work) -> tuple[Shape, Work]:
    """Drop the axes of length 1, and join neighbours that every array walks as one."""
    views = [*work.reads, *(output.view for output in work.outputs)]
    lengths: list[int] = []
    columns: list[list[int]] = []  # for each axis, the stride of each view
    for axis, length in enumerate(shape):
        column = [view.strides[axis] if view.strides else 0 for view in views]
        if columns and length != 1 and columns[-1] == [stride * length for stride in column]:
            lengths[-1], columns[-1] = lengths[-1] * length, column
        elif length != 1:
            lengths.append(length)
            columns.append(column)
    if not lengths:
        written = [0 if output.fold else 1 for output in work.outputs]
        lengths, columns = [1], [[1] * len(work.reads) + written]
    views = [view._replace(strides=strides) for view, strides in zip(views, zip(*columns, strict=True), strict=True)]
    outputs = [output._replace(view=view) for output, view in zip(work.outputs, views[len(work.reads) :], strict=True)]
    return tuple(lengths), work._replace(reads=views[: len(work.reads)], outputs=outputs)


def _work_of(loop: Loop, program: Program, memory: Memory) -> Work:
    nodes = program.formula.nodes
    numbers_read = [node for node in loop.reads if nodes[node].shape is None]
    arrays_read = [node for node in loop.reads if nodes[node].shape is not None]
    gradient = [node for node in arrays_read if nodes[node].args == ("g",)]
    generators = sorted({nodes[node].op for node in loop.steps} & GENERATORS)

    scales = _SCALES if gradient else []
    order = [*numbers_read, *scales, *loop.numbers, *arrays_read, *generators]
    values = {key: position for position, key in enumerate(order)}
    given = [*map(memory.find, numbers_read), *scales]
    numbers = [Step(nodes[node].op, tuple(values[arg] for arg in nodes[node].args)) for node in loop.numbers]
    reads = [*map(memory.find, arrays_read), *(_positions(op, loop.shape or ()) for op in generators)]

    steps: list[Step] = []
    for scale in scales:
        steps.append(Step("multiply", (values[gradient[0]], values[scale])))
        values[gradient[0]] = len(order) + len(steps) - 1
    for node in loop.steps:
        op, args, _ = nodes[node]
        tests = sorted(program.conditions[node] - loop.condition) if op in _WORTH_SKIPPING else []
        condition = tuple((values[test], truth) for test, truth in tests if test in values)
        operands = (*args, op) if op in GENERATORS else args  # a generator also reads its positions
        steps.append(Step(op, tuple(values[operand] for operand in operands), condition))
        values[node] = len(order) + len(steps) - 1

    outputs = [Output(values[node], memory.inputs[name]) for name, node in loop.commits]
    for node in loop.keeps:
        op, args, shape = nodes[node]
        value = values[args[0] if op in REDUCTIONS else node]
        outputs.append(Output(value, memory.keep(node), REDUCTIONS.get(op, ""), math.prod(shape or ())))
    return Work(given, numbers, reads, steps, outputs)


def _positions(generator: str, shape: Shape) -> View:
    """What a generator makes its elements from: their distance from the diagonal, or from the start."""
    return View(FRAME, 0, POSITION, (1, -1) if generator == "eye" else strides_of(shape))
