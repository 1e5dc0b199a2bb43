"""Updates CPU tensors with the compiled kernels, in their own memory and on torch's own threads."""

import ctypes
import functools
from pathlib import Path

import torch
from torch import Tensor

from downslope.kernels.updates.updater import GRADIENT, SLOTS, WEIGHTS, Updater
from downslope.torch.backends.tensors import Batch, Member


class CpuBatch(Batch):
    """Dense tensors of any floating dtype, all in one compiled call."""

    def __init__(self, members: list[Member]) -> None:
        self._updater = updater = Updater([member.part for member in members], threads=1)
        self.members, self.clocks, self.constants = members, updater.clocks, updater.constants
        for addresses, member in zip(updater.arrays, members, strict=True):
            addresses[WEIGHTS] = member.parameter.data_ptr()
            addresses[SLOTS : SLOTS + len(member.slots)] = [slot.data_ptr() for slot in member.slots]
        self._gradients, self._threads = updater.arrays[:, GRADIENT], 1

    def run(self, gradients: list[Tensor | None], addresses: list[int], rates: list[float]) -> None:
        updater = self._updater
        if self._threads != torch.get_num_threads():
            self._threads = torch.get_num_threads()
            updater.borrow_threads(_parallel_for(), self._threads)
        self._gradients[:] = addresses
        updater.rates[:] = rates[: len(updater.rates)]
        updater.run()


@functools.cache
def _parallel_for() -> int:
    """The address of `at::parallel_for`, as torch's stable C interface exports it."""
    folder = Path(torch.__file__).parent / "lib"
    library = next(path for path in folder.glob("*torch_cpu.*") if path.suffix in (".so", ".dylib", ".dll"))
    return ctypes.cast(ctypes.CDLL(str(library)).torch_parallel_for, ctypes.c_void_p).value or 0
