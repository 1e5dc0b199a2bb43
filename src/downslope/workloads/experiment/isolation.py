"""The same conditions for every run, so that a seed gives one result wherever the run is made."""

import os
import random
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

# The generators belong to the process, and a Dask worker may have several threads.
_one_at_a_time = threading.Lock()


def torch_defaults() -> dict[str, Any]:
    """Return what a script may have set for all of torch, by the name of the function that sets it."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    defaults = {
        "set_default_dtype": torch.get_default_dtype(),
        "set_float32_matmul_precision": torch.get_float32_matmul_precision(),
    }
    # These two slow torch down even when set to their usual values.
    if torch.get_default_device().type != "cpu":
        defaults["set_default_device"] = torch.get_default_device().type
    if torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled():
        defaults["use_deterministic_algorithms"] = True
    return defaults


@contextmanager
def isolated(seed: int, defaults: Mapping[str, Any]) -> Iterator[None]:
    """Seed the global generators and use one thread, since sums depend on their number. Put all back afterwards."""
    with _one_at_a_time, ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            for setter, value in defaults.items() - torch_defaults().items():
                getattr(torch, setter)(value)
            torch.set_num_threads(1)
            torch.manual_seed(seed)
        restore.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
        restore.enter_context(np.errstate(over="ignore", invalid="ignore", divide="ignore"))  # divergence is a result
        yield


@lru_cache(1)
def _thread_pools(_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def devices() -> list[str]:
    """Return the names by which a process can be given each GPU, if the experiment uses torch."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.accelerator.is_available():
        return []
    count, visible = torch.accelerator.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def environments(workers: int) -> list[dict[str, str]]:
    """Return the extra environment variables of each worker process. They take the GPUs in turn."""
    one_thread, gpus = dict.fromkeys(_THREAD_VARIABLES, "1"), devices()
    if not gpus:
        return [one_thread] * workers
    return [one_thread | {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} for number in range(workers)]
