"""All that we use of Numba's private names. Any of them may go, which costs only speed."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from downslope.lookup import find

# Held while LLVM is in use. Sharing Numba's own lock means that two locks cannot be taken in opposite orders.
compiler_lock = find("numba.core.compiler_lock:global_compiler_lock") or threading.RLock()

NO_REFERENCE_COUNTS = {"_nrt": False} if find("numba.core.options:DefaultOptions._nrt") else {}

_HOST_FEATURES = find("numba.core.codegen:get_host_cpu_features")
_CACHE = find("numba.core.caching:FunctionCache")


def host_features() -> str:
    """The features of this processor that Numba compiles for."""
    return _HOST_FEATURES() if _HOST_FEATURES else llvm.get_host_cpu_features().flatten()


def cache_folder(function: Callable[..., Any]) -> Path:
    """Where Numba keeps a function's machine code. Raises a RuntimeError if there is no such place, or no telling."""
    folder = _CACHE and getattr(_CACHE(function), "cache_path", None)
    if folder is None:
        raise RuntimeError("Numba does not say where its cache is")
    return Path(folder)
