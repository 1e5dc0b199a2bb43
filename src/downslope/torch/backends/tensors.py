"""Batches of parameters that are updated together, and the kind that takes tensors of any sort."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from downslope.formula.lowering import Total, lower
from downslope.formula.symbols import NOISE_SEED
from downslope.formula.tracing import Formula
from downslope.kernels.updates.updater import Part, require_matching_totals
from downslope.torch.backends.interpreter import Evaluation, Row
from downslope.torch.private import without_autocast
from downslope.torch.state import States, precision_of

_CHUNK = 2**24  # values updated together, which bounds the memory that temporaries take


class BatchMember(NamedTuple):
    """A parameter to update."""

    parameter: Tensor
    states: States  # the optimizer's, for all parameters
    part: Part

    @property
    def slots(self) -> list[Tensor]:
        return [self.states[self.parameter][name] for name, _ in self.part.formula.slots]


class Batch:
    """Members that are updated together. `clocks` and `constants` have a row for each, as an `Updater`'s do."""

    def __init__(self, members: list[BatchMember]) -> None:
        parts = [member.part for member in members]
        self.members = members
        self.clocks = np.zeros((len(parts), 1 + max(len(part.formula.scalars) for part in parts)))
        self.constants = np.zeros((len(parts), max(len(part.constants) for part in parts)))
        for row, part in zip(self.constants, parts, strict=True):
            row[: len(part.constants)] = part.constants

    def run(
        self,
        gradients: list[Tensor | None],
        addresses: list[int],
        rates: list[float],
        scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        """Update the members that have a gradient, which comes with its address.

        `scale` multiplies every gradient, and unless `skip` is zero no tensor changes. Both are single numbers on
        the batch's device, for which the host does not wait: so after a skip, the caller sets the clocks back.
        """
        raise NotImplementedError


class TensorBatch(Batch):
    """Tensors of any kind. As in torch, a complex number is two real ones."""

    chunk: float = _CHUNK

    def __init__(self, members: list[BatchMember]) -> None:
        super().__init__(members)
        require_matching_totals([member.part for member in members])
        formulas: dict[Formula, int] = {}
        self._kinds = []  # members of one kind can be updated as a list, if their numbers are the same too
        for index, (p, _, part) in enumerate(members):
            own = index if _goes_alone(part.formula) else None
            self._kinds.append((formulas.setdefault(part.formula, index), part.storage, part.group, p.device, own))

    @torch.no_grad()
    def run(
        self,
        gradients: list[Tensor | None],
        addresses: list[int],
        rates: list[float],
        scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        device = self.members[0].parameter.device
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("step() cannot be captured in a CUDA graph. Call it outside the graph.")
        runs = []
        for rows in self._alike(gradients):
            first = next(iter(rows))
            part, numbers = self.members[first].part, self._numbers(first, rates)
            run = Evaluation(part.formula, self.constants[first].tolist(), numbers, list(rows.values()), scale, skip)
            runs.append((list(rows), run))
        with without_autocast(device):
            self._finish([(self.members[indices[0]].part.group, run) for indices, run in runs])
            for indices, run in runs:
                for position, scalar in enumerate(run.scalars(), 1):
                    self.clocks[indices, position] = scalar
                self.clocks[indices, 0] += 1

    def proceed(self, run: Evaluation) -> tuple[int, list[Tensor]] | None:
        return run.proceed()

    def _alike(self, gradients: list[Tensor | None]) -> Iterator[dict[int, Row]]:
        alike: dict[Any, list[int]] = defaultdict(list)
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                alike[self._kinds[index], self.clocks[index].tobytes(), self.constants[index].tobytes()].append(index)
        for indices in alike.values():
            rows: dict[int, Row] = {}
            size = 0
            for index in indices:
                tensors: list[Any] = [self.members[index].parameter, gradients[index], *self.members[index].slots]
                rows[index] = [torch.view_as_real(t) if t.is_complex() else t for t in tensors]
                size += tensors[0].numel()
                if size >= self.chunk or index == indices[-1]:
                    yield rows
                    rows, size = {}, 0

    def _numbers(self, index: int, rates: list[float]) -> dict[str, float]:
        part, (count, *scalars) = self.members[index].part, self.clocks[index].tolist()
        numbers = {f"state.{name}": scalar for (name, _), scalar in zip(part.formula.scalars, scalars, strict=False)}
        epsilon = torch.finfo(precision_of(self.members[index].parameter)).eps
        return numbers | {"lr": rates[part.group], "t": count + 1, "seed": part.seed, "epsilon": epsilon}

    def _finish(self, runs: list[tuple[int, Evaluation]]) -> None:
        """Take the runs, each with its group, from total to total."""
        while runs:
            waiting = []
            terms: dict[int, list[Tensor]] = defaultdict(list)
            for group, run in runs:
                if asked := self.proceed(run):
                    waiting.append((group, run, asked[0]))
                    terms[group] += asked[1]
            totals = {group: _sum_of(own) for group, own in terms.items()}
            for group, run, node in waiting:
                run.receive(node, totals[group])
            runs = [(group, run) for group, run, _ in waiting]


def _sum_of(terms: list[Tensor]) -> Tensor:
    return torch.stack([term.to(terms[0].device) for term in terms]).sum()


@functools.cache
def _goes_alone(formula: Formula) -> bool:
    """Whether parameters can differ in their noise, or in which stages they take."""
    is_conditional = any(stage.condition for stage in lower(formula).stages if not isinstance(stage, Total))
    return is_conditional or NOISE_SEED in dict(formula.scalars)
