"""Reads the parameters' gradients, and copies any that a kernel could not use as it is."""

from bisect import bisect_right
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from downslope.torch import shards
from downslope.torch.private import layouts_of
from downslope.torch.running.memory import is_dense, is_plain, same_layout

_GRADIENT = attrgetter("grad")


class Gradients:
    """For parameters that keep their place and their layout. What is `updated` of each may be its local shard."""

    def __init__(self, parameters: list[Tensor], updated: list[Tensor]) -> None:
        self._parameters, self._updated = parameters, updated
        self._sharded = [index for index, p in enumerate(parameters) if p is not updated[index]]
        self._layouts = layouts_of(*(tensor.data for tensor in updated))
        # An address is in a parameter's storage if an odd number of these bounds come before it.
        storages = (tensor.untyped_storage() for tensor in updated if is_plain(tensor) and tensor.data_ptr())
        bounds = sorted(chain(*{(s.data_ptr(), s.data_ptr() + s.nbytes()) for s in storages}))
        self._locate, self._inside = partial(bisect_right, bounds), frozenset(range(1, len(bounds), 2))
        self._apart: list[int] = []  # the last addresses that were all outside

    def read(self) -> tuple[list[Tensor | None], list[int], list[Tensor], list[int]]:
        """Return each gradient and its address, or None and 0; the parameters that have one; and which are sparse."""
        gradients, present = list(map(_GRADIENT, self._parameters)), self._parameters
        sparse: list[int] = []
        if self._sharded:
            self._keep_local(gradients)
        if self._layouts.check(*gradients):
            addresses = list(map(Tensor.data_ptr, gradients))
        else:
            present, dense, sparse = self._sort(gradients)
            pairs = zip(self._updated, dense, strict=True)
            if not self._layouts.check(*[tensor.data if g is None else g for tensor, g in pairs]):
                dense = list(map(conformed, self._updated, dense))
                gradients = [given if g is None else g for given, g in zip(gradients, dense, strict=True)]
            addresses = [0 if g is None else g.data_ptr() for g in dense]
        if addresses == self._apart or self._inside.isdisjoint(map(self._locate, addresses)):
            self._apart = addresses
        else:
            for index, address in enumerate(addresses):
                if self._locate(address) in self._inside:
                    gradients[index] = _copy_like(self._updated[index], gradients[index])
                    addresses[index] = gradients[index].data_ptr()
        return gradients, addresses, present, sparse

    def _sort(self, gradients: list[Tensor | None]) -> tuple[list[Tensor], list[Tensor | None], list[int]]:
        """Return the parameters that have a gradient; the gradients, with None for sparse ones; and which those are."""
        present, dense, sparse = [], list(gradients), []
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                present.append(self._parameters[index])
                if gradient.layout != torch.strided:
                    dense[index] = None
                    sparse.append(index)
        return present, dense, sparse

    @torch.no_grad()
    def _keep_local(self, gradients: list[Tensor | None]) -> None:
        for index in self._sharded:
            if gradients[index] is not None:
                gradients[index] = shards.local(shards.spread_like(self._parameters[index], gradients[index]))


def conformed(parameter: Tensor, gradient: Tensor | None) -> Any:
    """Return a gradient that is dense, and that a kernel can use if one is to see the parameter."""
    if gradient is None:
        return None
    require_shape(parameter, gradient)
    if gradient.layout != torch.strided:
        gradient = gradient.to_dense()
    if not is_plain(parameter) or not is_dense(parameter):
        return gradient.resolve_conj()
    usable = is_plain(gradient) and gradient.dtype == parameter.dtype and same_layout(gradient, parameter)
    return gradient if usable and gradient.data_ptr() else _copy_like(parameter, gradient)


def require_shape(parameter: Tensor, gradient: Tensor) -> None:
    if gradient.shape != parameter.shape:
        raise ValueError(f"A parameter has shape {tuple(parameter.shape)}, its gradient {tuple(gradient.shape)}.")


def local_values(parameter: Tensor) -> Tensor:
    """The numbers that this process holds of a parameter's gradient, each once. Call it with gradients turned off."""
    gradient: Any = parameter.grad
    if gradient.layout != torch.strided:
        return gradient.to_sparse_coo().coalesce().values()
    return shards.local(shards.spread_like(parameter, gradient))


def _copy_like(parameter: Tensor, gradient: Any) -> Tensor:
    return torch.empty_like(parameter).copy_(gradient.detach())
