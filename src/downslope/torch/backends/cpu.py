"""Updates CPU tensors with the compiled kernels, in their own memory and on torch's own threads."""

import torch
from torch import Tensor

from downslope.formula.reordering import reordered
from downslope.kernels.runtime.threads import team_for
from downslope.kernels.updates.job import GRADIENT, SLOTS, WEIGHTS
from downslope.kernels.updates.updater import Part, Updater
from downslope.torch.backends.tensors import Batch, BatchMember
from downslope.torch.private import parallel_for
from downslope.torch.running.memory import outermost_first


class CpuBatch(Batch):
    """Dense tensors of any floating dtype, all in one compiled call."""

    def __init__(self, members: list[BatchMember]) -> None:
        self.parts = list(map(_as_stored, members))
        self.updater = updater = Updater(self.parts, threads=1)
        self.members, self.clocks, self.constants = members, updater.clocks, updater.constants
        for addresses, member in zip(updater.arrays, members, strict=True):
            addresses[WEIGHTS] = member.parameter.data_ptr()
            addresses[SLOTS : SLOTS + len(member.slots)] = [slot.data_ptr() for slot in member.slots]
        self._gradients, self._threads = updater.arrays[:, GRADIENT], 1

    def run(
        self,
        gradients: list[Tensor | None],
        addresses: list[int],
        rates: list[float],
        scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        if skip is None or not skip.numpy():
            self.prepare(addresses, rates, 1.0 if scale is None else float(scale.numpy()))
            self.updater.run()

    def prepare(self, addresses: list[int], rates: list[float], scale: float) -> None:
        """Give the updater all that it needs for the next update."""
        updater = self.updater
        if self._threads != torch.get_num_threads():
            self._threads = torch.get_num_threads()
            if parallel_for():
                updater.borrow_threads(parallel_for(), self._threads)
            else:
                updater.use_team(team_for(min(self._threads, updater.useful_threads), 1))
        updater.job.scale = scale
        self._gradients[:] = addresses
        updater.rates[:] = rates[: len(updater.rates)]


def _as_stored(member: BatchMember) -> Part:
    p, _, part = member
    if p.is_contiguous() or part.formula.shape is None:
        return part
    return part._replace(formula=reordered(part.formula, outermost_first(p)))
