"""Compiles a rule's formula to vector code. That takes milliseconds, so it is not cached on disk.

Whatever depends only on settings, `lr` and `t` is worked out once for each call in float64, then cast to the
array's precision. The rest is fused into one loop. A formula on whole arrays needs some values stored first.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from downslope.formula.tracing import Formula
from downslope.kernels.products import matrices
from downslope.kernels.runtime import host, vector_ir
from downslope.kernels.runtime.compiling import machine_code
from downslope.kernels.runtime.pointers import ALIGNMENT
from downslope.kernels.runtime.vector_ir import DOUBLE, INT, INT32, OPERATIONS, Value, constant, convert, loop, splat

# How weights and gradients may be stored. Half precisions are updated, and keep their state, in float32.
_STORAGE = {
    "float64": DOUBLE,
    "float32": ir.FloatType(),
    "float16": ir.HalfType(),
    "bfloat16": ir.IntType(16),
}
_WORDS, _DOUBLES = INT.as_pointer(), DOUBLE.as_pointer()


class RuleCode(NamedTuple):
    """The addresses of three functions.

    `arrays` holds the addresses of the weights, the gradient and each slot; `clock` the number of updates made
    and then each scalar.
    """

    apply: int  # (constants, clock, lr, arrays, start, stop, gradient_scale, scratch): update these elements
    advance: int  # (constants, clock, lr): count the update, once all its elements are done
    measure: int  # (arrays, start, stop, gradient_scale, out): the gradient's sum of squares
    scratch: int  # the bytes that `apply` needs
    cost: int  # of one element, in units of an elementwise update
    engine: Any  # owns the code


def precision_of(storage: str) -> np.dtype:
    return np.dtype(np.float64 if storage == "float64" else np.float32)


_compiled: dict[tuple[Formula, str], RuleCode] = {}


def rule_code(formula: Formula, storage: str) -> RuleCode:
    """Compile a formula for weights and gradients of this dtype. The code lives as long as the process."""
    # If two threads compile at once, both must get the code that is kept.
    return _compiled.get((formula, storage)) or _compiled.setdefault((formula, storage), _compile(formula, storage))


def _compile(formula: Formula, storage: str) -> RuleCode:
    module = ir.Module()
    module.triple = host.TRIPLE
    apply = _Emitter(module, formula, storage)
    apply.emit_apply()
    _Emitter(module, formula, storage).emit_advance()
    _Emitter(module, formula, storage).emit_measure()
    with global_compiler_lock:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), host.target_machine())
        engine.finalize_object()
        functions = [engine.get_function_address(name) for name in ("apply", "advance", "measure")]
    return RuleCode(functions[0], functions[1], functions[2], apply.scratch_used, apply.cost, engine)


class _Emitter:
    """Writes one function."""

    def __init__(self, module: ir.Module, formula: Formula, storage: str) -> None:
        self.module, self.formula, self.nodes = module, formula, formula.nodes
        self.precision = precision_of(storage)
        self.storage, self.real = _STORAGE[storage], _STORAGE[self.precision.name]
        self.size = host.REGISTER_BYTES // self.precision.itemsize
        self.numbers: dict[int, Value] = {}  # the nodes that are single numbers, in float64
        self.stored: dict[int, Value] = {}  # the nodes that are in memory
        self.spare: list[Value] = []  # scratch arrays that can be used again
        self.scratch_used, self.cost = 0, 1

    def emit_advance(self) -> None:
        constants, clock, lr = self._begin("advance", _DOUBLES, _DOUBLES, DOUBLE)
        t = self._read_numbers(constants, clock, lr)
        for index, node in enumerate(self.nodes):
            if node.op in OPERATIONS and all(arg in self.numbers for arg in node.args):
                self._work_out(index)
        for position, value in enumerate([t, *(self.numbers[node] for _, node in self.formula.scalars)]):
            self.b.store(value, self.b.gep(clock, [INT(position)]))
        self.b.ret_void()

    def emit_measure(self) -> None:
        arrays, start, stop, scale, out = self._begin("measure", _WORDS, INT, INT, DOUBLE, _DOUBLES)
        b, gradient = self.b, self._array(arrays, 1, self.storage)
        factor = convert(b, scale, self.real)

        def square(i: Value, count: int) -> Value:
            g = b.fmul(self._load(gradient, i, count), splat(b, factor, count))
            return b.fmul(g, g)

        b.store(self._sum(start, stop, square), out)
        b.ret_void()

    def emit_apply(self) -> None:
        kinds = (_DOUBLES, _DOUBLES, DOUBLE, _WORDS, INT, INT, DOUBLE, self.real.as_pointer())
        constants, clock, lr, arrays, start, stop, scale, self.scratch = self._begin("apply", *kinds)
        self._read_numbers(constants, clock, lr)
        # Clipping a huge gradient can take a scale too small for float32, so it is applied as two factors.
        first = self.b.select(self.b.fcmp_ordered("<", scale, DOUBLE(2.0**-64)), DOUBLE(2.0**-64), DOUBLE(1))
        self.scales = [convert(self.b, factor, self.real) for factor in (first, self.b.fdiv(scale, first))]
        names = ["w", "g", *(f"state.{name}" for name, _ in self.formula.slots)]
        pointers = {n: self._array(arrays, i, self.storage if i < 2 else self.real) for i, n in enumerate(names)}
        self.inputs = {i: n.args[0] for i, n in enumerate(self.nodes) if n.op == "input" and n.args[0] in pointers}
        self.pointers = pointers
        results = [(pointers["w"], self.formula.weights)]
        results += [(pointers[f"state.{name}"], node) for name, node in self.formula.slots]

        for index, node in enumerate(self.nodes):
            if node.op in ("matmul", "transpose", "sum"):
                self._whole_array_operation(index)
                self._free_scratch(later=[*range(index + 1, len(self.nodes)), *(node for _, node in results)])
            elif node.op in OPERATIONS and node.shape is None:
                self._work_out(index)
        self._write(start, stop, results)
        self.b.ret_void()

    def _begin(self, name: str, *kinds: ir.Type) -> tuple[Value, ...]:
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), kinds), name)
        self.b = ir.IRBuilder(function.append_basic_block())
        return function.args

    def _array(self, arrays: Value, position: int, kind: ir.Type) -> Value:
        return self.b.inttoptr(self.b.load(self.b.gep(arrays, [INT(position)])), kind.as_pointer())

    def _read_numbers(self, constants: Value, clock: Value, lr: Value) -> Value:
        b = self.b
        inputs = {"lr": lr, "t": b.fadd(b.load(clock), DOUBLE(1))}
        for position, (name, _) in enumerate(self.formula.scalars, 1):
            inputs[f"state.{name}"] = b.load(b.gep(clock, [INT(position)]))
        for index, node in enumerate(self.nodes):
            if node.op == "constant":
                self.numbers[index] = b.load(b.gep(constants, [INT(node.args[0])]))
            elif node.op == "input" and node.args[0] in inputs:
                self.numbers[index] = inputs[node.args[0]]
        return inputs["t"]

    def _work_out(self, index: int) -> None:
        node = self.nodes[index]
        self.numbers[index] = OPERATIONS[node.op](self.b, *(self.numbers[arg] for arg in node.args))

    def _elements(self, roots: Iterable[int]) -> Callable[[Value, int], dict[int, Value]]:
        """Prepare, outside a loop, to compute these nodes for `count` elements from `i` inside it."""
        b, needed = self.b, sorted(self._sources(roots))
        numbers = {n: convert(b, self.numbers[n], self.real) for n in needed if n in self.numbers}
        vectors = {count: {n: splat(b, x, count) for n, x in numbers.items()} for count in (self.size, 1)}

        def compute(i: Value, count: int) -> dict[int, Value]:
            values = dict(vectors[count])
            for n in needed:
                if n in self.stored:
                    values[n] = self._load(self.stored[n], i, count)
                elif n in self.inputs:
                    values[n] = self._load(self.pointers[self.inputs[n]], i, count)
                    for factor in self.scales if self.inputs[n] == "g" else ():
                        values[n] = b.fmul(values[n], splat(b, factor, count))
                elif n not in values:
                    values[n] = OPERATIONS[self.nodes[n].op](b, *(values[arg] for arg in self.nodes[n].args))
            return values

        return compute

    def _sources(self, roots: Iterable[int]) -> set[int]:
        """The nodes that these are computed from, as far back as what is already known."""
        found, pending = set(), list(roots)
        while pending:
            if (n := pending.pop()) not in found:
                found.add(n)
                if n not in self.numbers and n not in self.stored and self.nodes[n].op != "input":
                    pending += self.nodes[n].args
        return found

    def _write(self, start: Value, stop: Value, results: list[tuple[Value, int]]) -> None:
        b, compute = self.b, self._elements(node for _, node in results)

        def write(count: int, i: Value) -> None:
            values = compute(i, count)
            for pointer, node in results:
                self._store(values[node], pointer, i)

        tail = b.sub(stop, b.urem(b.sub(stop, start), INT(self.size)))
        loop(b, start, tail, INT(self.size), functools.partial(write, self.size))
        loop(b, tail, stop, INT(1), functools.partial(write, 1))

    def _sum(self, start: Value, stop: Value, term: Callable[[Value, int], Value]) -> Value:
        def add(count: int, i: Value, sums: Value) -> list[Value]:
            return [self.b.fadd(sums, term(i, count))]

        b, result = self.b, DOUBLE(0)
        for count in (4 * self.size, self.size, 1):  # four registers of sums hide the latency of adding
            end = b.sub(stop, b.urem(b.sub(stop, start), INT(count)))
            zeros = constant(ir.VectorType(self.real, count), 0)
            (sums,) = loop(b, start, end, INT(count), functools.partial(add, count), [zeros])
            start, result = end, b.fadd(result, convert(b, vector_ir.total(b, sums), DOUBLE))
        return result

    def _whole_array_operation(self, index: int) -> None:
        node = self.nodes[index]
        shapes: list[Any] = [self.nodes[arg].shape for arg in node.args]
        operands = [self._in_memory(arg) for arg in node.args]
        if node.op == "sum":
            size = INT(math.prod(shapes[0]))
            self.numbers[index] = self._sum(INT(0), size, functools.partial(self._load, operands[0]))
            return
        out = self.stored[index] = self._take_scratch()
        arguments = [out, *operands, *map(INT, shapes[0])]
        if node.op == "matmul":
            self.spare.append(self._take_scratch())
            arguments += [INT(shapes[1][1]), self.spare[-1], INT(int(self._is_symmetric(index)))]
            self.cost += math.prod(shapes[0]) * shapes[1][1] // (16 * max(1, math.prod(self.formula.shape or ())))
        vector_ir.call_address(self.b, INT(machine_code(getattr(matrices, node.op), self.precision)), *arguments)

    def _is_symmetric(self, index: int) -> bool:
        """Whether a node is X @ X.T, or the square of such a matrix."""
        if self.nodes[index].op != "matmul":
            return False
        left, right = self.nodes[index].args
        return self.nodes[right][:2] == ("transpose", (left,)) or (left == right and self._is_symmetric(left))

    def _in_memory(self, index: int) -> Value:
        if index not in self.stored:
            pointer = self._take_scratch()
            self._write(INT(0), INT(math.prod(self.nodes[index].shape or ())), [(pointer, index)])
            self.stored[index] = pointer
        return self.stored[index]

    def _take_scratch(self) -> Value:
        """Return room for the formula's largest array, or for a panel as deep as its longest side."""
        if self.spare:
            return self.spare.pop()
        shapes = [node.shape for node in self.nodes if node.shape]
        room = max(max(math.prod(s) * self.precision.itemsize, max(s) * host.PANEL_BYTES) for s in shapes)
        pointer = self.b.gep(self.scratch, [INT(self.scratch_used // self.precision.itemsize)])
        self.scratch_used += (room // ALIGNMENT + 1) * ALIGNMENT
        return pointer

    def _free_scratch(self, later: list[int]) -> None:
        for index in sorted(self.stored.keys() - self._sources(later)):
            self.spare.append(self.stored.pop(index))

    def _load(self, pointer: Value, i: Value, count: int) -> Value:
        b, kind = self.b, ir.VectorType(self.real, count)
        x = vector_ir.load(b, b.gep(pointer, [i]), count)
        if pointer.type.pointee != _STORAGE["bfloat16"]:
            return convert(b, x, kind)
        words = ir.VectorType(INT32, count)  # bfloat16 is the upper half of a float32
        return b.bitcast(b.shl(b.zext(x, words), constant(words, 16)), kind)

    def _store(self, x: Value, pointer: Value, i: Value) -> None:
        b, kind = self.b, ir.VectorType(pointer.type.pointee, x.type.count)
        if kind.element == _STORAGE["bfloat16"]:
            words = ir.VectorType(INT32, kind.count)
            bits, sixteen = b.bitcast(x, words), constant(words, 16)
            to_even = b.add(constant(words, 0x7FFF), b.and_(b.lshr(bits, sixteen), constant(words, 1)))
            rounded = b.trunc(b.lshr(b.add(bits, to_even), sixteen), kind)
            x = b.select(b.fcmp_unordered("uno", x, x), constant(kind, 0x7FC0), rounded)
        vector_ir.store(b, convert(b, x, kind), b.gep(pointer, [i]))
