"""Numba's options, and its disk cache made safe against stale and damaged entries."""

import ctypes
import functools
import hashlib
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numpy.typing import DTypeLike

from downslope.kernels.runtime import cache, host, private
from downslope.kernels.runtime.pointers import numba_type

F = TypeVar("F", bound=Callable[..., Any])

# No reference counting, and no test for zero before each division.
_OPTIONS: dict[str, Any] = {**private.NO_REFERENCE_COUNTS, "error_model": "numpy"}

_PACKAGE = Path(__file__).parents[2]

_loaded: dict[tuple[Any, ...], Any] = {}


def compiled(function: F) -> F:
    """Mark a function that compiled code calls. It is compiled along with its callers."""
    # Left unsaid, `forceinline` is taken from the first caller.
    return numba.extending.register_jitable(**_OPTIONS, **private.AS_CALLEE, forceinline=False)(function)


def inlined(function: F) -> F:
    """Like `compiled`, for a function that is called so often, and does so little itself, that the call would show."""
    return numba.extending.register_jitable(**_OPTIONS, **private.AS_CALLEE, forceinline=True)(function)


def summing(function: F) -> F:
    """Like `compiled`, for a sum that may be taken in any order, and so in vector registers."""
    return numba.extending.register_jitable(**_OPTIONS, **private.AS_CALLEE, fastmath={"reassoc"})(function)


def machine_code(function: Callable[..., Any], precision: DTypeLike = np.float64, **kinds: Any) -> int:
    """Return the address of a function, compiled for the types that it is annotated with, or given here."""
    key: tuple[Any, ...] = (function, np.dtype(precision), *kinds.values())
    if key not in _loaded:
        with private.compiler_lock:
            if key not in _loaded:
                *takes, returns = (numba_type(k, key[1]) for k in (function.__annotations__ | kinds).values())
                _loaded[key] = _compile(function, returns(*takes))
    return _loaded[key].address


@functools.cache
def entry_point(function: Callable[..., Any], precision: DTypeLike = np.float64) -> Callable[..., int]:
    """Return a compiled function that Python can call with addresses and integers. It releases the GIL."""
    words = [ctypes.c_int64] * len(function.__annotations__)
    return ctypes.CFUNCTYPE(*words)(machine_code(function, precision))


def _compile(function: Any, signature: Any) -> Any:
    # Numba's cache sees edits to a function's own file only. It names its files after the function, so a
    # copy whose name holds a digest of everything else can never meet a stale entry.
    sources = _digest(_PACKAGE / "kernels") + _digest(_layer_of(Path(function.__code__.co_filename)))
    setting = f"{host.CPU}{host.FEATURES}{sys.version}{numba.__version__}"
    digest = hashlib.sha256(f"{sources}{function.__module__}{signature}{setting}".encode()).hexdigest()[:16]
    copy = types.FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__qualname__}_{digest}"
    with event.install_listener("numba:run_pass", _NOTICE):
        try:
            entry = cache.CachedFiles(copy)
            entry.discard_if_damaged()
            code = private.from_cache(copy, signature) or numba.cfunc(signature, cache=True, **_OPTIONS)(copy)
            entry.seal()
        except (OSError, RuntimeError):  # there is no cache that can be used
            code = numba.cfunc(signature, **_OPTIONS)(copy)
    return code


def _layer_of(file: Path) -> Path:
    """The package's top folder that holds a file, or else the file's own folder."""
    return next((folder for folder in file.parents if folder.parent == _PACKAGE), file.parent)


@functools.cache
def _digest(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()


class _Notice(event.Listener):
    """Explains the wait, once, if something has to be compiled."""

    given = False

    def on_start(self, event: Any) -> None:
        if not self.given:
            self.given = True
            print("Downslope is compiling its kernels for this machine; later runs reuse them.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


_NOTICE = _Notice()
