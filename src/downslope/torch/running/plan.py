"""Who updates which parameter, worked out once and kept for as long as nothing moves.

Kernels are handed bare addresses, and between two steps a user may replace, cast, move or reshape any tensor.
So each step first checks that the plan still describes the optimizer, and otherwise a new one is made.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from downslope.kernels.updates.updater import Part
from downslope.rules import Rule
from downslope.stepping.interrupts import signals_held
from downslope.stepping.options import Options
from downslope.stepping.routine import Routine
from downslope.torch import shards
from downslope.torch.backends.choosing import batched
from downslope.torch.backends.cpu import CpuBatch
from downslope.torch.backends.tensors import Batch, BatchMember
from downslope.torch.running.checks import GuardedBatch
from downslope.torch.running.constants import GroupConstants
from downslope.torch.running.gradients import Gradients, conformed, require_shape
from downslope.torch.running.inventory import Inventory
from downslope.torch.running.scaling import clipped, clipped_in_one_call
from downslope.torch.running.sparse import SparseRows
from downslope.torch.running.stand_ins import GatheredBatch, standing_in
from downslope.torch.settings.groups import Group, Groups, Kind, named_parameters
from downslope.torch.state import States, prepare_slots, share_clock, state_names

_STORAGE = {torch.float64, torch.float32, torch.float16, torch.bfloat16}


class _Task(NamedTuple):
    parameter: Tensor
    kind: Kind
    routine: Routine
    member: BatchMember  # the parameter, or its local shard


class StepPlan:
    """The batches that update every parameter that has, or has had, a gradient."""

    @torch.no_grad()
    def __init__(self, rule: Rule, options: Options, groups: Groups, states: States) -> None:
        _require_usable(groups)
        self._options, self._states = options, states
        self._groups = [GroupConstants(Group(rule, options, group)) for group in groups]
        self._idle = {p for _, p in named_parameters(groups) if p.grad is None and not states.get(p)}
        tasks = {task.member.parameter: task for i, group in enumerate(groups) for task in self._tasks_of(i, group)}

        self._batches: list[tuple[Batch, slice]] = []
        self._tasks: list[_Task] = []
        for batch in _batches([task.member for task in tasks.values()]):
            self._enrol(batch, [tasks[member.parameter] for member in batch.members])
        self._parameters = [task.parameter for task in self._tasks]
        self._gradients = Gradients(self._parameters, [task.member.parameter for task in self._tasks])
        self._rows: dict[int, SparseRows] = {}
        self._steps = 0

        self._inventory = Inventory(groups, states, {task.parameter: state_names(task.routine) for task in self._tasks})

        # The usual case on a CPU is one compiled call, which also clips, and which no interrupt can split.
        shardings = set(map(shards.sharding_of, self._parameters))
        only = self._batches[0][0] if len(self._batches) == len(shardings) == 1 else None
        self._only = only if isinstance(only, CpuBatch) else None
        self._sharded = any(shardings)
        can_guard = not self._sharded and all(task.kind.storage in ("float32", "float64") for task in self._tasks)
        self._guarded = GuardedBatch(self._only) if self._only and can_guard else None

    def _tasks_of(self, index: int, group: dict[str, Any]) -> Iterator[_Task]:
        settings = self._groups[index].settings
        routine_for = functools.cache(settings.routine_for)
        for position, (p, kind) in enumerate(settings.kinds(group["params"])):
            if p in self._idle:
                continue
            routine = routine_for(kind)
            formula = routine.formula
            if formula.shape is not None and p.is_complex():
                raise TypeError(f"The rule {routine.rule.name} works on whole arrays, which cannot be complex.")
            if formula.slots:
                prepare_slots(p, routine, self._states[p])
            seed = self._options.seed_for(index, position)
            part = Part(formula, routine.constants, kind.storage, p.numel(), index, seed)
            member = BatchMember(p, self._states, part)
            if shards.is_sharded(p) and formula.shape is None:
                member = standing_in(member, shards.local(p), list(map(shards.local, member.slots)))
            yield _Task(p, kind, routine, member)

    def _enrol(self, batch: Batch, tasks: list[_Task]) -> None:
        self._batches.append((batch, slice(len(self._tasks), len(self._tasks) + len(tasks))))
        self._tasks += tasks
        for row, (p, kind, routine, member) in enumerate(tasks):
            self._groups[member.part.group].enrol(kind, routine.formula, batch, row)
            if state_names(routine):
                share_clock(routine, self._states[p], batch.clocks[row])

    def follows(self, groups: Groups, states: States) -> bool:
        """Take up any change of settings, and return whether the plan is still good."""
        if not self._inventory.is_current(groups, states):
            return False
        for parameter in self._idle:
            if parameter.grad is not None:
                return False
        return all(map(GroupConstants.follow, self._groups, groups))

    @property
    def steps(self) -> int:
        """A count that moves exactly when an update has been made."""
        steps = self._steps + (self._only.updater.job.steps if self._only else 0)
        return steps + sum(rows.steps for rows in self._rows.values()) if self._rows else steps

    def clock_restorer(self) -> Callable[[], None]:
        """Return a function that sets every clock back to where it is now."""
        copies = [(batch.clocks, batch.clocks.copy()) for batch, _ in self._batches]

        def restore() -> None:
            for clocks, copy in copies:
                clocks[:] = copy

        return restore

    def run(self, rates: list[float], scale: Tensor | None = None, skip: Tensor | None = None) -> None:
        """Update the parameters that have gradients, at a rate for each group. See `Batch.run` for the rest."""
        gradients, addresses, changed, sparse = self._gradients.read()
        torch.autograd.graph.increment_version(changed)
        clip_norm = self._options.clip_norm if changed else None
        if self._only and not sparse and scale is None and skip is None:
            if clip_norm and self._sharded:
                scale = clipped_in_one_call(self._only, addresses, changed[0], clip_norm)
            elif clip_norm:
                self._only.updater.job.clip_norm = clip_norm
            self._only.run(gradients, addresses, rates, scale)
            return
        if self._only:  # the scale below takes in the clipping
            self._only.updater.job.clip_norm = 0
        by_rows = self._take_sparse(sparse, gradients, addresses)
        if clip_norm:
            scale = clipped(scale, changed, clip_norm)
        elif len(changed) == len(by_rows) == 1 and self._rows[sparse[0]].is_one_call and scale is skip is None:
            self._rows[sparse[0]].run(by_rows[sparse[0]], rates, None, None)
            return
        with signals_held():
            for batch, rows in self._batches:
                batch.run(gradients[rows], addresses[rows], rates, *_beside(batch.members[0].parameter, scale, skip))
            for index, gradient in by_rows.items():
                self._rows[index].run(gradient, rates, *_beside(gradient, scale, skip))
            self._steps += 1

    def run_if_finite(self, rates: list[float]) -> bool:
        """Make an update that leaves everything finite, if compiled code can. Return whether it has."""
        _copies, addresses, changed, sparse = self._gradients.read()  # any must outlive the update
        if sparse or not self._guarded or not self._only:
            return False
        torch.autograd.graph.increment_version(changed)
        self._only.updater.job.clip_norm = self._options.clip_norm or 0
        return self._guarded.run(addresses, rates)

    def _take_sparse(self, sparse: list[int], gradients: list[Any], addresses: list[int]) -> dict[int, Tensor]:
        """Take out the sparse gradients whose other rows the rule would leave alone, and make the rest dense."""
        by_rows = {}
        for index in sparse:
            gradient, p = gradients[index], self._parameters[index]
            require_shape(p, gradient)
            if index not in self._rows:
                batch, rows = next((batch, rows) for batch, rows in self._batches if index < rows.stop)
                self._rows[index] = SparseRows(batch, index - rows.start)
            if self._rows[index].suffice(gradient):
                by_rows[index], gradients[index] = gradient, None
            else:
                gradients[index] = conformed(p, gradient)
                addresses[index] = gradients[index].data_ptr()
        return by_rows


def _batches(members: list[BatchMember]) -> list[Batch]:
    """Sharded parameters are gathered one at a time, unless their group must be together for its totals."""
    summing = {part.group for p, _, part in members if shards.is_sharded(p) and part.formula.totals}
    alone = [member for member in members if member.part.group not in summing]
    gathered = [[member] for member in alone if shards.is_sharded(member.parameter)]
    for group in sorted(summing):
        gathered.append([member for member in members if member.part.group == group])
    plain = batched([member for member in alone if not shards.is_sharded(member.parameter)])
    return [*plain, *map(GatheredBatch, gathered)]


def _beside(tensor: Tensor, *numbers: Tensor | None) -> list[Tensor | None]:
    return [None if number is None else number.to(tensor.device) for number in numbers]


def _require_usable(groups: Groups) -> None:
    seen: set[Tensor] = set()
    for name, p in named_parameters(groups):
        if p in seen:
            raise ValueError(f"Parameter {name} is listed twice. List it once.")
        if p.grad is not None and (p.layout != torch.strided or p.dtype.to_real() not in _STORAGE):
            raise TypeError(f"Parameter {name} must be dense, of 16 to 64-bit floats, but is {p.layout}, {p.dtype}.")
        seen.add(p)
