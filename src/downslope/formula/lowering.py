"""Lowers a formula to stages, which every back end follows in order.

Elementwise work is fused into the loop that needs it, and is worked out again by any other loop that does, since
arithmetic is mostly cheaper than memory. Only the last stages write to the weights or the state.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from downslope.formula.analysis import ALWAYS, Condition, conditions_of, symmetric_products
from downslope.formula.symbols import CALLS, ELEMENTWISE, GENERATORS, REDUCTIONS, TRANSCENDENTAL, VIEWS, Node, Shape
from downslope.formula.tracing import Formula

_SLOW = TRANSCENDENTAL | {"divide", "sqrt", "normal"}
_IN_CACHE = 2**18  # elements

Commits = tuple[tuple[str, int], ...]  # inputs by name, each with the node that replaces it


class Loop(NamedTuple):
    """One pass over the elements of a shape. Without a shape, it only works out numbers."""

    condition: Condition
    shape: Shape | None
    reads: tuple[int, ...]  # inputs, constants, what earlier stages kept, and views of those
    numbers: tuple[int, ...]  # worked out first, once
    steps: tuple[int, ...]  # then worked out for each element
    keeps: tuple[int, ...]  # nodes from above, or else reductions of them, that later stages read
    commits: Commits = ()


class Call(NamedTuple):
    """A product or a decomposition of what is in memory."""

    condition: Condition
    node: int
    symmetric: bool


class Total(NamedTuple):
    """Waits for the group's other parameters, to sum a number that each has kept."""

    node: int


Stage = Loop | Call | Total


class Program(NamedTuple):
    """The stages of a formula. One that is elementwise has a single loop."""

    formula: Formula
    stages: tuple[Stage, ...]
    advance: Loop  # commits the scalars, after all else
    conditions: dict[int, Condition]  # when each node is needed
    kept: frozenset[int]  # the nodes that stages leave in memory

    @property
    def first_commit(self) -> int:
        """The position of the first stage that writes to the weights or the state."""
        return next(when for when, stage in enumerate(self.stages) if isinstance(stage, Loop) and stage.commits)


@functools.cache
def lower(formula: Formula) -> Program:
    return _Lowering(formula).program()


def source_of(nodes: tuple[Node, ...], index: int) -> int:
    """The node whose memory this one is a view of, or else itself."""
    while nodes[index].op in VIEWS:
        index = nodes[index].args[0]
    return index


class _Lowering:
    def __init__(self, formula: Formula) -> None:
        self.formula, self.nodes = formula, formula.nodes
        self.conditions, self.symmetric = conditions_of(formula), symmetric_products(formula.nodes)
        self.kept: dict[int, Condition] = {}  # the nodes that stages have put in memory, and when they do
        self.stages: list[Stage] = []

    def program(self) -> Program:
        for total in self.formula.totals:
            self._keep(self.nodes[total].args[0], ALWAYS)
            self.stages.append(Total(total))
            self.kept[total] = ALWAYS

        commits = self._commits()
        scalars = tuple((f"state.{name}", node) for name, node in self.formula.scalars)
        for (shape, condition), results in [*commits.items(), ((None, ALWAYS), scalars)]:
            self._prepare([node for _, node in results], shape, condition)
        loops = self._in_safest_order([self._loop(*key, commits=results) for key, results in commits.items()])
        self._save_overwritten(loops)
        self.stages += loops
        advance = self._loop(None, ALWAYS, commits=scalars)
        return Program(self.formula, tuple(self.stages), advance, self.conditions, frozenset(self.kept))

    def _commits(self) -> dict[tuple[Shape | None, Condition], Commits]:
        """Sort the arrays to write into loops. One that keeps its old value is left alone."""
        commits: dict[tuple[Shape | None, Condition], Commits] = defaultdict(tuple)
        results = [("w", self.formula.weights), *((f"state.{name}", node) for name, node in self.formula.slots)]
        for name, index in results:
            node, condition = self.nodes[index], ALWAYS
            if node.op == "where" and self.formula.shape is not None and self.nodes[node.args[0]].shape is None:
                test, *sides = node.args
                for truth, (new, old) in ((True, sides), (False, sides[::-1])):
                    if self.nodes[old].args == (name,) and self.nodes[new].shape == node.shape:
                        index, condition = new, frozenset({(test, truth)})
            if name == "w" or self.nodes[index].args != (name,):
                commits[node.shape, condition] += ((name, index),)
        return commits

    def _in_safest_order(self, loops: list[Loop]) -> list[Loop]:
        """Put a loop after those that read what it writes, wherever that can be done."""
        ordered: list[Loop] = []
        while loops:
            ordered.append(min(loops, key=lambda loop: self._spoils_another(loop, loops)))
            loops.remove(ordered[-1])
        return ordered

    def _spoils_another(self, loop: Loop, loops: list[Loop]) -> bool:
        reads = [read for other in loops if other is not loop for read in other.reads]
        return any(self._input_behind(read) in dict(loop.commits) for read in reads)

    def _input_behind(self, index: int) -> str | None:
        """The name of the input whose memory a node lies in, if it does."""
        source = source_of(self.nodes, index)
        op, args, _ = self.nodes[source]
        return args[0] if op == "input" and source not in self.kept else None

    def _save_overwritten(self, loops: list[Loop]) -> None:
        """Copy each input that would be read after it was written, by a later loop or at another position."""
        written: set[str] = set()
        for loop in loops:
            names = {name for name, _ in loop.commits}
            for read in loop.reads:
                source = source_of(self.nodes, read)
                if self._input_behind(read) in (written if source == read else written | names):
                    self.stages.append(Loop(ALWAYS, self.nodes[source].shape, (source,), (), (), keeps=(source,)))
                    self.kept[source] = ALWAYS
            written |= names

    def _is_kept(self, index: int, condition: Condition) -> bool:
        return index in self.kept and self.kept[index] <= condition | self.conditions[index]

    def _is_in_memory(self, index: int, condition: Condition) -> bool:
        source = source_of(self.nodes, index)
        return self.nodes[source].op in ("input", "constant") or self._is_kept(source, condition)

    def _keep(self, index: int, condition: Condition) -> None:
        """Add the stages that put a node in memory."""
        index = source_of(self.nodes, index)
        node, own = self.nodes[index], self.conditions[index]
        if self._is_in_memory(index, condition):
            return
        if node.op in CALLS:
            self._keep_tests(own)
            for operand in node.args:
                self._keep(operand, own)
            self.stages.append(Call(own, index, index in self.symmetric))
            self.kept[index] = own
        elif node.op in REDUCTIONS:
            self._reduce(index)
        else:
            self._prepare([index], node.shape, condition | own)
            self.stages.append(self._loop(node.shape, condition | own, keeps=(index,)))
            self.kept[index] = condition | own

    def _reduce(self, index: int) -> None:
        """Add a pass for a reduction, and for all others of the same shape that are ready."""
        (operand,), condition = self.nodes[index].args, self.conditions[index]
        shape = self.nodes[operand].shape
        self._prepare([operand], shape, condition)

        def can_join(other: int) -> bool:
            op, args, _ = self.nodes[other]
            if op not in REDUCTIONS or other in self.kept or self.nodes[args[0]].shape != shape:
                return False
            return self.conditions[other] == condition and not self._lacking(args, shape, condition)

        reductions = tuple(filter(can_join, sorted(self.conditions)))
        if reductions:  # preparing may have done this one along with another
            keeps = reductions + self._worth_keeping(self._loop(shape, condition, keeps=reductions))
            self.stages.append(self._loop(shape, condition, keeps=keeps))
            self.kept |= dict.fromkeys(keeps, condition)

    def _worth_keeping(self, loop: Loop) -> tuple[int, ...]:
        """The last slow step of a loop that the new weights need too, if it can wait for them in the cache."""
        if loop.condition or math.prod(loop.shape or ()) > _IN_CACHE:
            return ()
        _, again = self._fuse([self.formula.weights], loop.shape, ALWAYS)
        slow = [step for step in loop.steps if step in again and self.nodes[step].op in _SLOW]
        return tuple(slow[-1:])

    def _keep_tests(self, condition: Condition) -> None:
        for test, _ in sorted(condition):
            self._keep(test, ALWAYS)

    def _prepare(self, roots: list[int], shape: Shape | None, condition: Condition) -> None:
        """Add the stages that a loop for these nodes must follow."""
        self._keep_tests(condition)
        while lacking := self._lacking(roots, shape, condition):
            self._keep(min(lacking), condition)

    def _lacking(self, roots: Iterable[int], shape: Shape | None, condition: Condition) -> list[int]:
        reads, _ = self._fuse(roots, shape, condition)
        return [read for read in reads if not self._is_in_memory(read, condition)]

    def _fuse(self, roots: Iterable[int], shape: Shape | None, condition: Condition) -> tuple[list[int], list[int]]:
        """Return what a loop for these nodes would read, and what it would work out."""
        reads, fused, pending = set(), set(), list(roots)
        while pending:
            index = pending.pop()
            node = self.nodes[index]
            fusable = (node.op in ELEMENTWISE or node.op in GENERATORS) and node.shape in (None, shape)
            if not fusable or self._is_kept(index, condition):
                reads.add(index)
            elif index not in fused:
                fused.add(index)
                pending += node.args
        return sorted(reads), sorted(fused)

    def _loop(
        self, shape: Shape | None, condition: Condition, keeps: tuple[int, ...] = (), commits: Commits = ()
    ) -> Loop:
        roots = [self.nodes[n].args[0] if self.nodes[n].op in REDUCTIONS else n for n in keeps]
        reads, fused = self._fuse([*roots, *(node for _, node in commits)], shape, condition)
        numbers = tuple(index for index in fused if self.nodes[index].shape is None)
        steps = tuple(index for index in fused if self.nodes[index].shape is not None)
        return Loop(condition, shape, tuple(reads), numbers, steps, keeps, commits)
