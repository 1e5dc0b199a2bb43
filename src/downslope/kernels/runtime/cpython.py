"""CPython's C interface, for compiled code that holds the GIL. An object is its address."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from numba import types

from downslope.kernels.runtime.compiling import compiled, machine_code
from downslope.kernels.runtime.pointers import address_of, external, words_at

HEADER = object.__basicsize__  # every object starts with this much, and its type comes last

_ONE_ARGUMENT = 0x8  # METH_O
_WORD = types.int64

to_int = external("PyLong_AsLongLong", _WORD, _WORD)
from_int = external("PyLong_FromLongLong", _WORD, _WORD)
to_float = external("PyFloat_AsDouble", types.float64, _WORD)
call = external("PyObject_CallNoArgs", _WORD, _WORD)
list_size = external("PyList_Size", _WORD, _WORD)
list_item = external("PyList_GetItem", _WORD, _WORD, _WORD)
dict_size = external("PyDict_Size", _WORD, _WORD)
dict_next = external("PyDict_Next", types.intc, _WORD, _WORD, _WORD, _WORD)
get_item = external("PyObject_GetItem", _WORD, _WORD, _WORD)
release = external("Py_DecRef", types.void, _WORD)
clear_error = external("PyErr_Clear", types.void)
release_gil = external("PyEval_SaveThread", _WORD)
acquire_gil = external("PyEval_RestoreThread", types.void, _WORD)


@compiled
def type_of(thing: int) -> int:
    return words_at(thing + HEADER)[-1]


@functools.cache
def holding_gil(function: Callable[[Any], Any]) -> Callable[[int], int]:
    """Like `entry_point`, for a function of one struct that calls back into Python. What that raises is passed on."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(machine_code(function))


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def builtin(function: Callable[[int, int], int], first: object) -> Callable[[Any], Any]:
    """Compile a function from two objects to a new one, and bind the first. A call costs far less than by ctypes."""
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(address_of(_method(function)), first, None)


@functools.cache
def _method(function: Callable[[int, int], int]) -> _Method:
    return _Method(function.__name__.encode(), machine_code(function), _ONE_ARGUMENT)
