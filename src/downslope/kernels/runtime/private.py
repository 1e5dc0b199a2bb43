"""All that we use of Numba's private names. Any of them may go, which costs only speed."""

import threading
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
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


def from_cache(function: Callable[..., Any], signature: Any) -> Any:
    """A function's cached code, which has an `address`; or else None.

    Numba's own way first imports all that its compiler knows, SciPy included, which is most of a cold start.
    """
    target = find("numba.core.registry:cpu_target")
    start_runtime = find("numba.core.runtime:rtsys.initialize")
    try:
        start_runtime(target.target_context)
        cached = _CACHE(function)._load_overload(signature, target.target_context)
        address = cached.library.get_pointer_to_function(cached.fndesc.llvm_cfunc_wrapper_name)
        return SimpleNamespace(address=address, library=cached.library)
    except (AttributeError, TypeError):  # there is none, or Numba has changed
        return None


def _as_callee() -> dict[str, Any]:
    """The option for a function that only compiled code calls, which leaves it as LLVM IR until a caller needs it.

    Otherwise Numba optimises each function and makes machine code of it, and does so again within every caller.
    """
    compiler = find("numba.core.compiler:Compiler")
    replaced = [
        "numba.core.codegen:CPUCodeLibrary._optimize_final_module",
        "numba.core.codegen:CPUCodeLibrary._finalize_final_module",
        "numba.core.cpu:CPUContext.get_executable",
    ]
    if not (compiler and all(map(find, replaced))):
        return {}

    class Callee(compiler):  # type: ignore[valid-type, misc]
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            context = self.state.targetctx  # a copy, for this function alone
            library = self.state.library = context.codegen().create_library("callee")
            library._optimize_final_module = lambda: None
            library._finalize_final_module = lambda: setattr(library, "_finalized", True)
            context.get_executable = lambda *_: [].clear  # any built-in that is unique: Numba uses it only as a key

    return {"pipeline_class": Callee}


AS_CALLEE = _as_callee()
