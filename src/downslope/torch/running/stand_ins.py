"""Steps on copies, where a back end cannot be given the tensors themselves: as with a sharded matrix."""

import torch
from torch import Tensor

from downslope.torch import shards
from downslope.torch.backends.choosing import batched
from downslope.torch.backends.tensors import Batch, BatchMember


def standing_in(member: BatchMember, weights: Tensor, slots: list[Tensor]) -> BatchMember:
    """Return a member that has the same update made to other tensors."""
    state = {name: slot for (name, _), slot in zip(member.part.formula.slots, slots, strict=True)}
    return BatchMember(weights, {weights: state}, member.part._replace(size=weights.numel()))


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
            run_in_place_of(self, chosen, batch, own, rates, scale, skip)
        for weights, row in rows.items():
            member = self.members[row]
            for tensor, new in zip((member.parameter, *member.slots), (weights, *wholes[weights].slots), strict=True):
                tensor.copy_(shards.spread_like(tensor, new))


def _gathered(tensor: Tensor | None) -> Tensor:
    return shards.whole(tensor).detach().clone(memory_format=torch.contiguous_format)


def run_in_place_of(
    owner: Batch,
    rows: list[int],
    batch: Batch,
    gradients: list[Tensor],
    rates: list[float],
    scale: Tensor | None,
    skip: Tensor | None,
) -> None:
    """Run a batch of stand-ins with the clocks and constants of these rows of another."""
    clocks, constants = batch.clocks.shape[1], batch.constants.shape[1]
    for own, row in enumerate(rows):
        batch.clocks[own], batch.constants[own] = owner.clocks[row, :clocks], owner.constants[row, :constants]
    batch.run(list(gradients), list(map(Tensor.data_ptr, gradients)), rates, scale, skip)
    for own, row in enumerate(rows):
        owner.clocks[row, :clocks] = batch.clocks[own]
