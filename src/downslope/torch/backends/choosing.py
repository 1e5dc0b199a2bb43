"""Which back end updates which tensor."""

from collections import defaultdict

import torch

from downslope.torch.backends.cpu import CpuBatch
from downslope.torch.backends.cuda import CudaBatch
from downslope.torch.backends.tensors import Batch, Member, TensorBatch
from downslope.torch.running.memory import is_dense, is_plain, sharing_memory

_LARGE_MATRIX = 2**17  # a kernel gives a whole matrix to one thread, where torch's products use them all


def batched(members: list[Member]) -> list[Batch]:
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
