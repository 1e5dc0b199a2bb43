"""Calls SciPy's LAPACK from compiled code, on the calling thread alone, since its results depend on its threads."""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, Real, address, call, pointer_to, returning, struct
from downslope.kernels.runtime.threads import acquire_lock, new_lock, release_lock
from downslope.kernels.runtime.vector_ir import INT, INT32, Value

_VECTORS, _LOWER = ord("V"), ord("L")


@struct
class Library(ctypes.Structure):
    """OpenBLAS has one count of threads for the process, so the first caller lowers it and the last restores it."""

    swap_threads: int  # sets the count and returns the old one; 0 for a library that has no such function
    lock: int
    callers: int
    threads: int


_library = Library(lock=new_lock())


def library() -> Library:
    from scipy.linalg import cython_lapack  # slow to import, and seldom needed

    swap: Any = getattr(ctypes.CDLL(cython_lapack.__file__), "openblas_set_num_threads_local", None)
    _library.swap_threads = ctypes.cast(swap, ctypes.c_void_p).value or 0
    return _library


def syevd_for(precision: np.dtype) -> int:
    return get_cython_function_address("scipy.linalg.cython_lapack", "ssyevd" if precision == np.float32 else "dsyevd")


def syevd_room(side: int) -> int:
    """The eigenvalues, the two work arrays and the arguments, counted in floats."""
    return side + _floats(side) + _integers(side) + 6


@compiled
def _floats(side: int) -> int:
    return 1 + 64 * side + 2 * side * side


@compiled
def _integers(side: int) -> int:
    return 3 + 5 * side


@compiled
def syevd(library: Library, routine: int, matrix: Pointer[Real], side: int, room: Pointer[Real]) -> bool:
    """Replace a matrix in Fortran's order with its eigenvectors, and return whether that worked."""
    work = room + side
    integers = _int32s_at(address(work + _floats(side)))
    n = integers + _integers(side)
    n[0], n[1], n[2], n[3], n[4], n[5] = side, _floats(side), _integers(side), _VECTORS, _LOWER, 0
    _count_caller(library, 1)
    call(routine, n + 3, n + 4, n, matrix, n, room, work, n + 1, integers, n + 2, n + 5)
    _count_caller(library, -1)
    return n[5] == 0


@compiled
def _count_caller(library: Library, change: int) -> None:
    if library.swap_threads:
        acquire_lock(library.lock, 1)
        if not library.callers:
            library.threads = _swap(library.swap_threads, 1)
        library.callers += change
        if not library.callers:
            _swap(library.swap_threads, library.threads)
        release_lock(library.lock)


_int32s_at = pointer_to(np.int32)


@returning(types.int64)
def _swap(b: ir.IRBuilder, function: Value, count: Value) -> Value:
    kind = ir.FunctionType(INT32, [INT32])
    return b.sext(b.call(b.inttoptr(function, kind.as_pointer()), [b.trunc(count, INT32)]), INT)
