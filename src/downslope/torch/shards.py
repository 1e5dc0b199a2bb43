"""Tensors that are spread over processes, as under `fully_shard`. Any other tensor counts as its own only shard."""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


def is_sharded(tensor: Tensor) -> bool:
    """Whether it is a `DTensor`, whose module is slow to import and not in every build."""
    return hasattr(type(tensor), "device_mesh")


def sharding_of(tensor: Any) -> tuple[Any, ...]:
    """Its mesh and placements, or else nothing."""
    return (tensor.device_mesh, tensor.placements) if is_sharded(tensor) else ()


def local(tensor: Any) -> Tensor:
    """This process's shard itself. Call it with gradients turned off."""
    return tensor.to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> Tensor:
    """All of a tensor, which every process must ask for together."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def spread_like(model: Any, tensor: Any) -> Tensor:
    """Return a tensor, whole or sharded in any way, sharded as the model is."""
    if not is_sharded(model):
        return whole(tensor)
    if not is_sharded(tensor):
        from torch.distributed.tensor import DTensor

        tensor = DTensor.from_local(tensor.to(model.device), model.device_mesh)
    if tensor.placements == model.placements:
        return tensor
    return tensor.redistribute(model.device_mesh, model.placements)


def total(terms: Iterable[tuple[Any, Tensor]]) -> Tensor:
    """Add up numbers, each worked out from the local shard of some parameter, over all processes."""
    alike = defaultdict(list)
    for parameter, term in terms:
        alike[term.device, sharding_of(parameter)].append(term)
    sums = [_over_processes(torch.stack(chosen).sum(), *sharding) for (_, sharding), chosen in alike.items()]
    return torch.stack([each.to(sums[0].device) for each in sums]).sum() if sums else torch.zeros(())


def _over_processes(term: Tensor, mesh: Any = None, placements: Any = ()) -> Tensor:
    for axis, placement in enumerate(placements):
        if not placement.is_replicate() and mesh.size(axis) > 1:
            term = term.to(mesh.device_type)
            torch.distributed.all_reduce(term, group=mesh.get_group(axis))
    return term


class Regathering:
    """Has the modules that run from now until `end` gather their weights afresh, at first and again afterwards.

    `fully_shard` keeps what it has gathered from one forward pass to the next, unaware that the shards have changed.
    """

    def __init__(self) -> None:
        from torch.distributed.fsdp import FSDPModule

        self._seen = seen = weakref.WeakSet[Any]()

        def notice(module: nn.Module, _: Any) -> None:
            if isinstance(module, FSDPModule) and module not in seen:
                seen.add(module)
                module.reshard()

        self._unhook = weakref.finalize(self, nn.modules.module.register_module_forward_pre_hook(notice).remove)

    def end(self) -> None:
        self._unhook()
        for module in self._seen:
            module.reshard()
