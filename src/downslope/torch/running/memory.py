"""How tensors lie in memory."""

import torch
from torch import Tensor


def as_real(tensor: Tensor) -> Tensor:
    """A complex number is two real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its values, as that of a sharded, quantised or lazily negated tensor does not."""
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and not (tensor.is_neg() or tensor.is_conj())


def is_dense(tensor: Tensor) -> bool:
    """Whether it fills a block of memory, in any order of its axes."""
    if tensor.is_contiguous():
        return True
    return tensor.permute(outermost_first(tensor)).is_contiguous()


def outermost_first(tensor: Tensor) -> tuple[int, ...]:
    """Its axes, in the order that they have in memory."""
    return tuple(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def same_layout(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one shape are on one device, with their elements in one order."""
    strides = zip(first.shape, first.stride(), second.stride(), strict=True)
    return first.device == second.device and all(size == 1 or one == other for size, one, other in strides)


def sharing_memory(tensors: list[Tensor]) -> set[int]:
    """The positions of the tensors that may overlap another."""
    spans = sorted((*_span(t), index) for index, t in enumerate(tensors) if is_plain(t) and t.data_ptr())
    sharing, furthest, owner = set(), 0, 0
    for start, end, index in spans:
        if start < furthest:
            sharing |= {index, owner}
        if end > furthest:
            furthest, owner = end, index
    return sharing


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()
