"""Reads the parameters' gradients, and copies any that a kernel could not use as it is."""

from bisect import bisect_right
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from downslope.rules import Rule
from downslope.torch.memory import is_dense, is_plain, layouts_of, same_layout

_TAKE_SPARSE = {"sgd", "momentum", "nesterov", "adagrad"}  # as in torch
_GRADIENT = attrgetter("grad")


class Gradients:
    """For parameters that keep their place and their layout."""

    def __init__(self, parameters: list[Tensor], rule: Rule) -> None:
        self._parameters, self._rule = parameters, rule
        self._layouts = layouts_of(*(parameter.data for parameter in parameters))
        # An address is in a parameter's storage if an odd number of these bounds come before it.
        storages = (p.untyped_storage() for p in parameters if is_plain(p) and p.data_ptr())
        bounds = sorted(chain(*{(s.data_ptr(), s.data_ptr() + s.nbytes()) for s in storages}))
        self._locate, self._inside = partial(bisect_right, bounds), frozenset(range(1, len(bounds), 2))
        self._apart: list[int] = []  # the last addresses that were all outside

    def read(self) -> tuple[list[Tensor | None], list[int], list[Tensor]]:
        """Return each gradient and its address, or None and 0; and the parameters that have one."""
        gradients, present = list(map(_GRADIENT, self._parameters)), self._parameters
        if self._layouts.check(*gradients):
            addresses = list(map(Tensor.data_ptr, gradients))
        else:
            pairs = list(zip(self._parameters, gradients, strict=True))
            if not self._layouts.check(*[p.data if g is None else g for p, g in pairs]):
                gradients = [self._conformed(p, g) for p, g in pairs]
            addresses = [0 if g is None else g.data_ptr() for g in gradients]
            present = [p for p, g in pairs if g is not None]
        if addresses == self._apart or self._inside.isdisjoint(map(self._locate, addresses)):
            self._apart = addresses
        else:
            for index, address in enumerate(addresses):
                if self._locate(address) in self._inside:
                    gradients[index] = _copy_like(self._parameters[index], gradients[index])
                    addresses[index] = gradients[index].data_ptr()
        return gradients, addresses, present

    def _conformed(self, parameter: Tensor, gradient: Tensor | None) -> Any:
        if gradient is None:
            return None
        if gradient.shape != parameter.shape:
            raise ValueError(f"A parameter has shape {tuple(parameter.shape)}, its gradient {tuple(gradient.shape)}.")
        if gradient.layout != torch.strided:
            if self._rule.name not in _TAKE_SPARSE:
                raise RuntimeError(
                    f"{type(self._rule).__name__} does not support sparse gradients. Use SGD, Adagrad or torch's "
                    "SparseAdam, or make the embedding with sparse=False."
                )
            gradient = gradient.to_dense()
        if not is_plain(parameter) or not is_dense(parameter):  # then no kernel will see it
            return gradient.resolve_conj()
        usable = is_plain(gradient) and gradient.dtype == parameter.dtype and same_layout(gradient, parameter)
        return gradient if usable and gradient.data_ptr() else _copy_like(parameter, gradient)


def _copy_like(parameter: Tensor, gradient: Any) -> Tensor:
    return torch.empty_like(parameter).copy_(gradient.detach())
