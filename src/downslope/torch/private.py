"""All that we use of torch's private names. Any of them may go, which costs speed or gives a clear error."""

import ctypes
import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from downslope.lookup import find


class _Layouts:
    """What `TensorGuards` does, several times more slowly."""

    def __init__(self, *tensors: Tensor) -> None:
        self._layouts = list(map(self._layout, tensors))

    def check(self, *tensors: Tensor | None) -> bool:
        return list(map(self._layout, tensors)) == self._layouts

    @staticmethod
    def _layout(t: Tensor | None) -> tuple[Any, ...] | None:
        if t is None or t.layout != torch.strided:
            return None
        return type(t), t.dtype, t.device, t.shape, t.stride(), t.is_neg(), t.is_conj()


_GUARDS = find("torch._C._dynamo.guards:TensorGuards")
_HOOKS = [find(f"torch.optim.optimizer:_global_optimizer_{when}_hooks") for when in ("pre", "post")]
_PROFILING = find("torch.autograd:_profiler_enabled") or (lambda: True)
_RAW_INDICES, _RAW_VALUES = find("torch:Tensor._indices"), find("torch:Tensor._values")
_NO_AUTOCAST = find("torch._C:_DisableAutocast")


def layouts_of(*tensors: Tensor) -> Any:
    """Return something whose `check(*others)` compares types, dtypes, devices, shapes and strides in one call."""
    if _GUARDS is None:
        return _Layouts(*tensors)
    return _GUARDS(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)


def is_watched(optimizer: Any) -> bool:
    """Whether a hook or the profiler may want to see this optimizer's step."""
    try:
        hooks = len(optimizer._optimizer_step_pre_hooks) + len(optimizer._optimizer_step_post_hooks)
        return hooks + len(_HOOKS[0]) + len(_HOOKS[1]) > 0 or _PROFILING()
    except (AttributeError, TypeError):
        return True


def with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a step as torch does its own, and keep `torch.compile` out. The public way takes a second to import."""
    disable = find("torch:_disable_dynamo") or torch.compiler.disable
    return disable(torch.optim.Optimizer.profile_hook_step(step))


class TakesScaling:
    """Has `GradScaler` set `grad_scale` and `found_inf` for the step, instead of waiting to read them itself."""

    @property
    def _step_supports_amp_scaling(self) -> bool:
        # Lightning refuses to clip for an optimizer that says yes. Told no, it unscales first, which does not wait.
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return not asker.startswith(("lightning", "pytorch_lightning"))


def foreach(name: str) -> Callable[..., Any]:
    """Return one of torch's functions for a list of tensors. Other operands are lists too, or shared by all."""

    def one_by_one(tensors: list[Tensor], *operands: Any, **options: Any) -> list[Tensor]:
        lists = [operand if isinstance(operand, list | tuple) else [operand] * len(tensors) for operand in operands]
        return [getattr(tensor, name)(*rest, **options) for tensor, *rest in zip(tensors, *lists, strict=True)]

    return find(f"torch:_foreach_{name}") or one_by_one


def rows_of(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and values of a sparse tensor, among which an index may come more than once."""
    if _RAW_INDICES and _RAW_VALUES:
        return _RAW_INDICES(gradient), _RAW_VALUES(gradient)
    gradient = gradient.coalesce()
    return gradient.indices(), gradient.values()


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if _NO_AUTOCAST:
        return _NO_AUTOCAST()
    return torch.autocast(device.type if torch.amp.is_autocast_available(device.type) else "cpu", enabled=False)


@functools.cache
def _c_function(name: str) -> int:
    """The address of a function in torch's C interface, or 0."""
    for path in (Path(torch.__file__).parent / "lib").glob("*torch_cpu.*"):
        if path.suffix in (".so", ".dylib", ".dll"):
            function: Any = getattr(ctypes.CDLL(str(path)), name, None)
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


def parallel_for() -> int:
    """The address of `at::parallel_for`, which torch has exported since 2.10; or else 0."""
    return _c_function("torch_parallel_for")


@functools.cache
def tensor_readers() -> tuple[int, ...]:
    """How compiled code can ask about a tensor; or nothing, if it cannot.

    First comes the offset, in the Python object, of the handle that the C interface takes. Then come the addresses of
    the functions that give its data's address, its dtype, its number of axes, its shape and its strides.
    """
    readers = [_c_function(f"aoti_torch_get_{fact}") for fact in ("data_ptr", "dtype", "dim", "sizes", "strides")]
    sample = torch.empty(1, device="cpu")
    words = list((ctypes.c_int64 * (Tensor.__basicsize__ // 8)).from_address(id(sample)))
    implementation = getattr(sample, "_cdata", None)
    if not all(readers) or type(sample) is not Tensor or words.count(implementation) != 1:
        return ()
    return 8 * words.index(implementation), *readers


def nvrtc() -> ctypes.CDLL:
    """The CUDA compiler that torch ships."""
    return _cuda_utility("_get_gpu_rtc_library")()


def load_cuda_module(machine_code: bytes) -> Any:
    return _cuda_utility("_cuda_load_module")(machine_code)


def _cuda_utility(name: str) -> Any:
    if (found := find(f"torch.cuda._utils:{name}")) is None:
        raise RuntimeError(f"torch {torch.__version__} cannot load a generated kernel")
    return found
