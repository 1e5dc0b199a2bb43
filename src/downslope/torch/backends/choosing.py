"""Which back end updates which tensor."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from downslope.torch.backends.cpu import CpuBatch
from downslope.torch.backends.cuda import CudaBatch
from downslope.torch.backends.tensors import Batch, BatchMember, TensorBatch
from downslope.torch.running.memory import is_dense, is_plain, sharing_memory


def batched(members: list[BatchMember]) -> list[Batch]:
    """Sort members by who can update them. Those that share memory take turns, as they do in torch."""
    sharing = sharing_memory([member.parameter for member in members])
    keys: list[Any] = [
        (_batch_class(member), member.parameter.device, index if index in sharing else None)
        for index, member in enumerate(members)
    ]
    for indices in _summing_together(members):
        if len({keys[index] for index in indices}) > 1:
            for index in indices:
                keys[index] = TensorBatch, None, None
    batches = defaultdict(list)
    for key, member in zip(keys, members, strict=True):
        batches[key].append(member)
    return [kind(chosen) for (kind, *_), chosen in batches.items()]


def _summing_together(members: list[BatchMember]) -> Iterable[list[int]]:
    """The positions of the members of each group whose rule takes totals, and which must so be in one batch."""
    groups = defaultdict(list)
    for index, (_, _, part) in enumerate(members):
        if part.formula.totals:
            groups[part.group].append(index)
    return groups.values()


def _batch_class(member: BatchMember) -> type[Batch]:
    p, whole = member.parameter, member.part.formula.shape is not None
    if is_plain(p) and is_dense(p) and p.numel() and p.data_ptr() and not p.is_complex():
        if p.is_cpu:
            return CpuBatch
        if p.is_cuda and not whole and not torch.version.hip:
            return CudaBatch
    return TensorBatch
