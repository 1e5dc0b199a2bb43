"""What multiplies all the gradients, for clipping and for `GradScaler`. None of it waits for a device."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from downslope.kernels.runtime.compiling import entry_point
from downslope.kernels.runtime.pointers import address_of
from downslope.kernels.updates.norms import measure
from downslope.torch import shards
from downslope.torch.backends.cpu import CpuBatch
from downslope.torch.private import foreach
from downslope.torch.running.gradients import local_values
from downslope.torch.running.memory import as_real
from downslope.torch.settings.groups import Groups

_norms, _multiply = foreach("norm"), foreach("mul_")


@torch.no_grad()
def clipped(scale: Tensor | None, parameters: list[Tensor], clip_norm: float) -> Tensor:
    """Return a scale for the gradients that also keeps their norm, over all processes, at most `clip_norm`."""
    values = [as_real(local_values(p)) for p in parameters]
    # In float32 the square of 1e20 overflows, but Apple's GPUs have nothing wider.
    wide = torch.float32 if any(value.is_mps for value in values) else torch.float64
    norms = _norms(values, 2, dtype=wide)
    return _scale_within(clip_norm, zip(parameters, norms, strict=True), scale)


def clipped_in_one_call(batch: CpuBatch, addresses: list[int], parameter: Tensor, clip_norm: float) -> Tensor:
    """`clipped`, several times faster, for one batch whose members are all sharded like a parameter."""
    updater = batch.updater
    batch.prepare(addresses, updater.rates.tolist(), 1.0)
    entry_point(measure)(address_of(updater.job))
    norm = torch.tensor(updater.job.norm, dtype=torch.float64, device="cpu")
    return _scale_within(clip_norm, [(parameter, norm)], None)


def _scale_within(clip_norm: float, norms: Iterable[tuple[Tensor, Tensor]], scale: Tensor | None) -> Tensor:
    most = clip_norm / shards.total((parameter, norm.square()) for parameter, norm in norms).sqrt()
    return most.clamp(max=1.0 if scale is None else scale.to(most.device))


@torch.no_grad()
def unscale(groups: Groups, scale: Tensor) -> None:
    """Leave the gradients at their true size, as torch's optimizers do."""
    by_device: dict[torch.device, list[Tensor]] = {}
    for gradient in (p.grad for group in groups for p in group["params"] if p.grad is not None):
        by_device.setdefault(gradient.device, []).append(shards.local(gradient))
    for device, gradients in by_device.items():
        _multiply(gradients, scale.to(device, non_blocking=True))


def is_queued(tensor: Tensor) -> bool:
    """Whether reading it would wait for a device."""
    return tensor.is_cuda


class QueuedStep:
    """A step that the host has counted, though the device skips it if `found_inf` turns out not to be zero."""

    def __init__(self, found_inf: Tensor, take_back: Callable[[], None]) -> None:
        self._found_inf, self._take_back = found_inf.to("cpu", non_blocking=True), take_back
        self._copied: Any = torch.cuda.current_stream(found_inf.device).record_event()

    def resolve(self) -> None:
        """By the next step the answer has long arrived, so this does not wait for the work queued since."""
        self._copied.synchronize()
        if self._found_inf.numpy():
            self._take_back()
