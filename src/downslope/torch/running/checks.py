"""Looks at the values of gradients, weights and state. Every process comes to the same verdict."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from downslope.kernels.updates.guard.guarded import DONE, GuardedUpdater
from downslope.stepping.guard import bad_gradient, overflow
from downslope.torch import shards
from downslope.torch.backends.cpu import CpuBatch
from downslope.torch.running.gradients import local_values
from downslope.torch.running.memory import as_real
from downslope.torch.settings.groups import Groups, named_parameters
from downslope.torch.state import States, storage_of


def is_dummy_step(groups: Groups) -> bool:
    """Whether it is the step with which `torch.distributed.checkpoint` has an optimizer make its state."""
    if any(group["lr"] for group in groups):
        return False
    parameters = [p for _, p in named_parameters(groups) if p.grad is not None and not p.is_meta]
    with torch.no_grad():
        return not shards.total((p, local_values(p).any().float()) for p in parameters)


class GuardedBatch:
    """Updates single and double precision on the CPU as arrays are updated, which seldom takes a copy."""

    def __init__(self, batch: CpuBatch) -> None:
        self._batch = batch
        self._made_for: Any = None

    def run(self, addresses: list[int], rates: list[float]) -> bool:
        """Return whether the update was made. If not, nothing has changed."""
        batch = self._batch
        batch.prepare(addresses, rates, 1.0)
        if self._made_for != (now := (batch.constants.tobytes(), batch.updater.job.team.shares)):
            pairs = zip(batch.parts, batch.constants.tolist(), strict=True)
            parts = [part._replace(constants=tuple(row[: len(part.constants)])) for part, row in pairs]
            arrays = [list(map(_memory_of, (member.parameter, *member.slots))) for member in batch.members]
            self._guarded, self._made_for = GuardedUpdater(batch.updater, parts, arrays), now
        self._guarded.forget_ranges()  # torch's state is the user's to write to
        return self._guarded.run() == DONE


def _memory_of(tensor: Tensor) -> np.ndarray:
    """`Tensor.numpy` would forbid resizing the tensor's storage ever after."""
    memory: Any = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    return np.frombuffer(memory, storage_of(tensor.dtype))


@contextmanager
def whole_or_not_at_all(groups: Groups, states: States, take_back: Callable[[], None]) -> Iterator[None]:
    """Refuse gradients that are not finite, and undo the update in the block if it leaves anything that is not."""
    names = {p: name for name, p in named_parameters(groups) if p.grad is not None}
    with torch.no_grad():
        gradients = {p: [local_values(p)] for p in names}
        if (culprit := _first_not_finite(gradients)) is not None:
            has_nan = shards.total([(culprit, gradients[culprit][0].isnan().any().float())])
            raise bad_gradient(names[culprit], bool(has_nan), culprit.dtype)
        written = {p: _local_tensors(p, *states.get(p, {}).values()) for p in names}
        copies = [(tensor, tensor.clone()) for tensors in written.values() for tensor in tensors]
        yield
        if (culprit := _first_not_finite(written)) is not None:
            for tensor, copy in copies:
                tensor.copy_(copy)
            take_back()
            raise overflow(names[culprit], culprit.dtype)


def _local_tensors(*values: Any) -> list[Tensor]:
    return [shards.local(value) for value in values if torch.is_tensor(value)]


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
    low, high = torch.aminmax(as_real(tensor))
    return (0 * low + 0 * high).float()
