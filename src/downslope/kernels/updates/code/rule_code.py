"""Turns a formula's stages into tables of machine code and its arguments, for the CPU."""

import ctypes
import functools
import math
from typing import Any

import numpy as np

from downslope.formula import lowering
from downslope.formula.symbols import PRODUCTS
from downslope.formula.tracing import Formula
from downslope.kernels.products import eigh, qr, rough, sorting, whole
from downslope.kernels.products.whole import Matrix
from downslope.kernels.runtime.compiling import machine_code
from downslope.kernels.runtime.lanes import lane_count
from downslope.kernels.runtime.pointers import Place, address_of
from downslope.kernels.updates.code.loop_code import Step, loop_code
from downslope.kernels.updates.code.loops import Output, Pass, Work, one_pass, passes_of
from downslope.kernels.updates.code.memory import NUMBER, NUMBER_BYTES, Memory, View, precision_of
from downslope.kernels.updates.stages import ARRAYS, FIRST_SCALE, FRAME, SCRATCH, Round, Stage, Test

# Costs are in units of one element's elementwise update.
_TERMS_PER_UNIT = 20  # of a matrix product
_SELDOM = 0.15  # how often a test is taken to hold


class RuleCode:
    """A formula's stages, for weights and gradients of one dtype.

    Attributes:
        rounds: the stages up to each total, and then the rest. If it `pauses`, the last round has only those that
            write to the weights and the state.
        advance: the stage that writes the scalars, whose code is 0 if there are none.
        cost: of all stages together, if the formula is for one shape.
        divisible: for each stage that threads can share, its cost, how often it runs, and about how many elements
            each thread would need from the others.
    """

    def __init__(self, formula: Formula, storage: str, pauses: bool) -> None:
        self._program, self._storage = lowering.lower(formula), storage
        self._nodes, self._precision = formula.nodes, np.dtype(precision_of(storage))
        self._alive: list[Any] = []
        self.memory = memory = Memory(self._program, storage, pauses)
        self.cost = self.spare = 0
        self.divisible: list[tuple[int, float, int]] = []

        rounds: list[Round] = []
        stages: list[Stage] = []
        for when, stage in enumerate(self._program.stages):
            if pauses and stages and when == self._program.first_commit:
                rounds.append(Round(self._table(Stage, stages), len(stages)))
                stages = []
            if isinstance(stage, lowering.Total):
                term, total = memory.find(self._nodes[stage.node].args[0]), memory.keep(stage.node)
                rounds.append(Round(self._table(Stage, stages), len(stages), _place(term), _place(total)))
                stages = []
            else:
                made = self._loop(stage) if isinstance(stage, lowering.Loop) else self._call(stage)
                stages += [self._enrolled(part, stage) for part in made]
            memory.finish_stage()
        rounds.append(Round(self._table(Stage, stages), len(stages)))
        self.rounds = (Round * len(rounds))(*rounds)
        (self.advance,) = self._loop(self._program.advance) if formula.scalars else [Stage()]

    def _table(self, kind: Any, items: list[Any]) -> Any:
        return self._held((kind * len(items))(*items))

    def _held(self, data: Any) -> int:
        self._alive.append(data)
        return address_of(data)

    def _enrolled(self, stage: Stage, origin: lowering.Loop | lowering.Call) -> Stage:
        """Give a stage its tests, and count its cost."""
        condition = origin.condition
        tests = [Test(_place(self.memory.find(test)), truth) for test, truth in condition]
        stage.tests, stage.test_count = self._table(Test, tests), len(tests)
        frequency = _SELDOM ** len(condition)
        self.cost += round(frequency * stage.cost)
        if stage.length > stage.grain:
            exchanged = math.prod(self._nodes[origin.node].shape or ()) if isinstance(origin, lowering.Call) else 0
            self.divisible.append((stage.cost, frequency, exchanged))
        return stage

    def _loop(self, loop: lowering.Loop) -> list[Stage]:
        first, *joins = passes_of(loop, self._program, self.memory, self._storage)
        size = max(0, math.prod(loop.shape or ()))
        cost = size if loop.commits else size // 2
        return [self._stage(first, cost), *(self._stage(join, 0) for join in joins)]

    def _stage(self, one: Pass, cost: int) -> Stage:
        reduces = any(write.fold for write in one.body.writes)
        return Stage(loop_code(one.body), self._table(ctypes.c_int64, one.words), one.length, one.grain, reduces, cost)

    def _call(self, call: lowering.Call) -> list[Stage]:
        op, args, _ = self._nodes[call.node]
        self.memory.keep(call.node)
        matrices = [self._matrix(node) for node in (call.node, *args)]
        if op in PRODUCTS:
            return [self._product(call.symmetric, op == "rough_matmul", *matrices)]
        if op in ("argsort", "take"):
            job, out = self._held(sorting.Sorting(*matrices)), matrices[0]
            length = out.rows if op == "take" else 1
            return [Stage(self._code(getattr(sorting, op)), job, length, 1, False, out.rows * out.columns)]
        return self._qr(*matrices) if op == "qr" else [self._eigh(*matrices)]

    def _product(self, symmetric: bool, may_be_rough: bool, out: Matrix, left: Matrix, right: Matrix) -> Stage:
        self.spare = whole.SPARE_BYTES
        product, sides = whole.Product(out, left, right, symmetric), (out.rows, out.columns, left.columns)
        job, cost = self._held(product), math.prod(sides) // _TERMS_PER_UNIT // (2 if symmetric else 1)
        if may_be_rough and rough.is_faster(self._precision, sides):
            product.pack_rows, product.rough_strip = self._code(rough.pack_rows), self._code(rough.strip)
            cost //= 2
        return Stage(self._code(whole.multiply), job, out.rows, lane_count(self._precision), False, cost)

    def _qr(self, out: Matrix, matrix: Matrix) -> list[Stage]:
        lanes = lane_count(self._precision)
        self.spare = whole.SPARE_BYTES
        job = self._held(qr.QRJob(out, matrix, *map(self._room, qr.room_for(out, lanes))))
        cost = 2 * out.rows * out.columns**2 // _TERMS_PER_UNIT
        return [
            Stage(self._code(qr.reflect), job, 1, 1, False, cost),
            Stage(self._code(qr.expand), job, out.columns, lanes, False, cost),
        ]

    def _eigh(self, out: Matrix, matrix: Matrix) -> Stage:
        room = self._room(eigh.room_for(out.rows))
        job = self._held(eigh.job_for(out, matrix, room, self._precision))
        return Stage(self._code(eigh.decompose), job, 1, 1, False, 8 * out.rows**3 // _TERMS_PER_UNIT)

    def _code(self, function: Any) -> int:
        return machine_code(function, self._precision)

    def _room(self, count: int) -> Place:
        return _place(self.memory.borrow(count, self._precision.name))

    def _matrix(self, node: int) -> Matrix:
        view = self.memory.find(node)
        return Matrix(_place(view), *self._nodes[node].shape or (), *view.strides)


rule_code = functools.cache(RuleCode)


@functools.cache
def measuring_code(storage: str) -> tuple[int, Any]:
    """Return the code and the words of a loop that leaves the sum of squares of a scaled gradient at `SCRATCH`."""
    scale, gradient = View(FRAME, FIRST_SCALE * NUMBER_BYTES), View(ARRAYS + 1, 0, storage, (1,))
    steps = [Step("multiply", (0, 1)), Step("multiply", (2, 2))]
    squares = Output(3, View(SCRATCH, 0, NUMBER, (0,)), "add")
    body, words, *_ = one_pass(Work([scale], (), [gradient], steps, [squares]), (0,), precision_of(storage), 2**62)
    return loop_code(body), (ctypes.c_int64 * len(words))(*words)


def _place(view: View) -> Place:
    return Place(view.base, view.offset)
