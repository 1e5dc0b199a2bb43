"""Steps on copies, where a back end cannot be given the tensors themselves: sharded matrices, and sparse rows."""

import numpy as np
import torch
from torch import Tensor

from downslope.torch import shards
from downslope.torch.backends.choosing import batched
from downslope.torch.backends.tensors import Batch, Member


def standing_in(member: Member, weights: Tensor, slots: list[Tensor]) -> Member:
    """Return a member that has the same update made to other tensors."""
    state = {name: slot for (name, _), slot in zip(member.part.formula.slots, slots, strict=True)}
    return Member(weights, {weights: state}, member.part._replace(size=weights.numel()))


class GatheredBatch(Batch):
    """Sharded tensors whose rule needs all of each. Every process works out the whole update, and keeps its shard."""

    @torch.no_grad()
    def run(
        self,
        gradients: list[Tensor | None],
        addresses: list[int],
        rates: list[float],
        scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        rows, wholes = {}, {}
        for row, (member, gradient) in enumerate(zip(self.members, gradients, strict=True)):
            if gradient is not None:
                weights, *slots = map(_gathered, (member.parameter, *member.slots))
                rows[weights], wholes[weights] = row, standing_in(member, weights, slots)
        for batch in batched(list(wholes.values())):
            chosen = [rows[member.parameter] for member in batch.members]
            own = [_gathered(gradients[row]) for row in chosen]
            _run_in_place_of(self, chosen, batch, own, rates, scale, skip)
        for weights, row in rows.items():
            member = self.members[row]
            for tensor, new in zip((member.parameter, *member.slots), (weights, *wholes[weights].slots), strict=True):
                tensor.copy_(shards.spread_like(tensor, new))


def _gathered(tensor: Tensor | None) -> Tensor:
    return shards.whole(tensor).detach().clone(memory_format=torch.contiguous_format)


class Rows:
    """Updates only the rows that a sparse gradient has, of one member of a batch."""

    def __init__(self, batch: Batch, position: int) -> None:
        self._owner, self._position, self._member = batch, position, batch.members[position]
        self._make_room(1)

    def _make_room(self, count: int) -> None:
        """Spare rows are updated too, and never copied back."""
        self._room, member = count + count // 4, self._member
        shape = (self._room, *member.parameter.shape[1:])
        self._copies = [tensor.detach().new_zeros(shape) for tensor in (member.parameter, *member.slots)]
        self._gradient = torch.zeros_like(self._copies[0])
        (self._batch,) = batched([standing_in(member, self._copies[0], self._copies[1:])])

    def run(self, gradient: Tensor, rates: list[float], scale: Tensor | None, skip: Tensor | None) -> None:
        """The gradient must be coalesced."""
        rows = gradient.indices()[0]
        count = len(rows)
        if not self._room // 4 <= count <= self._room:
            self._make_room(max(count, 1))
        pairs = list(zip((self._member.parameter.detach(), *self._member.slots), self._copies, strict=True))
        for tensor, copy in pairs:
            torch.index_select(tensor, 0, rows, out=copy[:count])
        self._gradient[:count] = gradient.values()
        _run_in_place_of(self._owner, [self._position], self._batch, [self._gradient], rates, scale, skip)
        for tensor, copy in pairs:
            tensor.index_copy_(0, rows, copy[:count])


def _run_in_place_of(
    owner: Batch,
    rows: list[int],
    batch: Batch,
    gradients: list[Tensor],
    rates: list[float],
    scale: Tensor | None,
    skip: Tensor | None,
) -> None:
    """Run a batch of stand-ins with the clocks and constants of these rows of another."""
    clocks, constants = np.s_[rows, : batch.clocks.shape[1]], np.s_[rows, : batch.constants.shape[1]]
    batch.clocks[:], batch.constants[:] = owner.clocks[clocks], owner.constants[constants]
    batch.run(list(gradients), list(map(Tensor.data_ptr, gradients)), rates, scale, skip)
    owner.clocks[clocks] = batch.clocks
