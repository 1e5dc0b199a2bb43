"""Who updates which parameter, worked out once and kept for as long as nothing moves.

Kernels are handed bare addresses, and between two steps a user may replace, cast, move or reshape any tensor.
So each step first checks that the plan still describes the optimizer, and otherwise a new one is made.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator
from operator import is_
from typing import Any

import torch
from torch import Tensor

from downslope.kernels.updates.updater import Part
from downslope.rules import Rule
from downslope.torch.backends.cpu import CpuBatch
from downslope.torch.backends.cuda import CudaBatch
from downslope.torch.backends.tensors import Batch, Member, TensorBatch
from downslope.torch.cycling import CyclingGroup
from downslope.torch.gradients import Gradients
from downslope.torch.memory import is_dense, is_plain, layouts_of, sharing_memory
from downslope.torch.state import Groups, States, prepare_slots, share_clock, state_names, storage_of

_STORAGE = {torch.float64, torch.float32, torch.float16, torch.bfloat16}
_LARGE_MATRIX = 2**17  # a kernel gives a whole matrix to one thread, where torch's products use them all


class Plan:
    """The batches that update every parameter that has, or has had, a gradient."""

    def __init__(self, rule: Rule, groups: Groups, states: States) -> None:
        _require_usable(groups)
        self._rule, self._states = rule, states
        self._groups = [CyclingGroup(rule, group) for group in groups]
        self._idle = {p for group in groups for p in group["params"] if p.grad is None and not states.get(p)}
        members = [member for index, group in enumerate(groups) for member in self._members(index, group["params"])]

        self._batches: list[tuple[Batch, slice]] = []
        self._parameters: list[Tensor] = []
        # For each group, and each shape and formula in it, the rows of each batch that take its constants.
        self._takers: list[dict[Any, dict[Batch, list[int]]]] = [{} for _ in groups]
        for batch in _batched(members):
            self._enrol(batch)

        kept = {member.parameter: state_names(member.part.formula) for member in members}
        self._listing, self._kept = _listing(groups, states), [kept.get(key, ()) for key in states]
        tensors = self._tensors()
        self._layouts, self._addresses = layouts_of(*tensors), list(map(Tensor.data_ptr, tensors))
        self._gradients = Gradients(self._parameters, rule)

    def _members(self, group: int, parameters: list[Tensor]) -> Iterator[Member]:
        formula_for = functools.cache(self._groups[group].formula_for)
        for p in parameters:
            if p not in self._idle:
                formula, constants = formula_for(tuple(p.shape))
                if formula.shape is not None and p.is_complex():
                    raise TypeError(f"The rule {self._rule.name} works on whole arrays, which cannot be complex.")
                if formula.slots:
                    prepare_slots(p, formula, self._states[p])
                yield Member(p, self._states, Part(formula, constants, storage_of(p.dtype), p.numel(), group))

    def _enrol(self, batch: Batch) -> None:
        first = len(self._parameters)
        self._batches.append((batch, slice(first, first + len(batch.members))))
        for row, (p, _, part) in enumerate(batch.members):
            self._parameters.append(p)
            self._takers[part.group].setdefault((tuple(p.shape), part.formula), defaultdict(list))[batch].append(row)
            if state_names(part.formula):
                share_clock(part.formula, self._states[p], batch.clocks[row])

    def _tensors(self) -> list[Tensor]:
        """All that a step writes to. They are looked up afresh, so that the plan keeps no old memory alive."""
        entries = zip(self._states.values(), self._kept, strict=True)
        return self._parameters + [state[name] for state, names in entries for name in names]

    def follows(self, groups: Groups, states: States) -> bool:
        """Take up any change of settings, and return whether the plan is still good."""
        listing = _listing(groups, states)
        if len(listing) != len(self._listing) or not all(map(is_, listing, self._listing)):
            return False
        try:
            tensors = self._tensors()
        except KeyError:
            return False
        if not self._layouts.check(*tensors) or list(map(Tensor.data_ptr, tensors)) != self._addresses:
            return False
        for parameter in self._idle:
            if parameter.grad is not None:
                return False
        for index, settings in enumerate(self._groups):
            if settings.is_current():
                continue
            if not self._retune(index, settings if settings.cycle() else CyclingGroup(self._rule, groups[index])):
                return False
        return True

    def _retune(self, index: int, settings: CyclingGroup) -> bool:
        """Pass on a group's new constants, such as a cycled momentum, unless its arithmetic has changed too."""
        for (shape, formula), takers in self._takers[index].items():
            new, constants = settings.formula_for(shape)
            if new != formula:
                return False
            for batch, rows in takers.items():
                batch.constants[rows, : len(constants)] = constants
        self._groups[index] = settings
        return True

    def run(self, rates: list[float]) -> None:
        """Update the parameters that have gradients, at a rate for each group."""
        gradients, addresses, changed = self._gradients.read()
        torch.autograd.graph.increment_version(changed)
        for batch, rows in self._batches:
            batch.run(gradients[rows], addresses[rows], rates)


def named_parameters(groups: Groups) -> Iterator[tuple[str, Tensor]]:
    """Each parameter, with what to call it in a message."""
    for index, group in enumerate(groups):
        for position, parameter in enumerate(group["params"]):
            names = group.get("param_names", ())
            yield repr(names[position]) if position < len(names) else f"{position} of group {index}", parameter


def _require_usable(groups: Groups) -> None:
    seen: set[Tensor] = set()
    for name, p in named_parameters(groups):
        if p in seen:
            raise ValueError(f"Parameter {name} is listed twice. List it once.")
        if p.grad is not None and (p.layout != torch.strided or p.dtype.to_real() not in _STORAGE):
            raise TypeError(f"Parameter {name} must be dense, of 16 to 64-bit floats, but is {p.layout}, {p.dtype}.")
        seen.add(p)


def _listing(groups: Groups, states: States) -> list[Any]:
    """The state and its keys; then each group, followed by its parameters."""
    listing = [states, *states]
    for group in groups:
        listing += (group, *group["params"])
    return listing


def _batched(members: list[Member]) -> list[Batch]:
    """Sort members by who can update them. Those that share memory take turns, as they do in torch."""
    sharing = sharing_memory([member.parameter for member in members])
    batches = defaultdict(list)
    for index, member in enumerate(members):
        batches[_batch_class(member), member.parameter.device, index if index in sharing else None].append(member)
    return [kind(chosen) for (kind, *_), chosen in batches.items()]


def _batch_class(member: Member) -> type[Batch]:
    p, whole = member.parameter, member.part.formula.shape is not None
    if is_plain(p) and is_dense(p) and p.numel() and p.data_ptr() and not p.is_complex():
        if p.is_cpu and not (whole and (p.numel() >= _LARGE_MATRIX or not p.is_contiguous())):
            return CpuBatch
        if p.is_cuda and not whole and not torch.version.hip:
            return CudaBatch
    return TensorBatch
