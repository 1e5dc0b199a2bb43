"""Looks at the values of gradients, weights and state. Every process comes to the same verdict."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from downslope.stepping.guard import bad_gradient, overflow
from downslope.torch import shards
from downslope.torch.running.gradients import local_values
from downslope.torch.settings.groups import Groups, named_parameters
from downslope.torch.state import States


def is_dummy_step(groups: Groups) -> bool:
    """Whether it is the step with which `torch.distributed.checkpoint` has an optimizer make its state."""
    if any(group["lr"] for group in groups):
        return False
    parameters = [p for _, p in named_parameters(groups) if p.grad is not None and not p.is_meta]
    with torch.no_grad():
        return not shards.total((p, local_values(p).any().float()) for p in parameters)


@contextmanager
def whole_or_not_at_all(groups: Groups, states: States, take_back: Callable[[], None]) -> Iterator[None]:
    """Refuse gradients that are not finite, and undo the update in the block if it leaves anything that is not."""
    names = {p: name for name, p in named_parameters(groups) if p.grad is not None}
    with torch.no_grad():
        gradients = {p: [local_values(p)] for p in names}
        if (culprit := _first_not_finite(gradients)) is not None:
            has_nan = shards.total([(culprit, gradients[culprit][0].isnan().any().float())])
            raise bad_gradient(names[culprit], bool(has_nan), culprit.dtype)
        written = {p: [shards.local(t) for t in (p, *states.get(p, {}).values()) if torch.is_tensor(t)] for p in names}
        copies = [(tensor, tensor.clone()) for tensors in written.values() for tensor in tensors]
        yield
        if (culprit := _first_not_finite(written)) is not None:
            for tensor, copy in copies:
                tensor.copy_(copy)
            take_back()
            raise overflow(names[culprit], culprit.dtype)


def _first_not_finite(tensors: Mapping[Tensor, list[Tensor]]) -> Tensor | None:
    """The first parameter that has NaN or infinity in one of its tensors."""
    terms = [(p, _nan_unless_finite(tensor).to(p.device)) for p, own in tensors.items() for tensor in own]
    if shards.total(terms) == 0:
        return None
    return next(p for p, term in terms if shards.total([(p, term)]) != 0)


def _nan_unless_finite(tensor: Tensor) -> Tensor:
    """Zero otherwise. It reads the tensor once, where `isfinite` makes several more of its size."""
    if not tensor.numel():
        return torch.zeros((), device=tensor.device)
    low, high = torch.aminmax(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)
    return (0 * low + 0 * high).float()
