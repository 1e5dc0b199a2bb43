"""An update of NumPy arrays that checks them in compiled code, since checking in Python costs more than updating.

It reads the fields of NumPy's array struct, whose layout is part of NumPy's stable ABI. It only decides whether
everything is plainly in order. If not, it changes nothing, and leaves the details to Python.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downslope.kernels.runtime import cpython
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, address_of, pointer_to, struct, words_at
from downslope.kernels.updates.guard.guarded import Guard, GuardedUpdater, guarded_update
from downslope.kernels.updates.job import GRADIENT, WEIGHTS

IRREGULAR = -1

_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_C_ORDER, _F_ORDER, _ALIGNED, _WRITEABLE = 0x1, 0x2, 0x100, 0x400
_BIG_ENDIAN = ord(">")
_LONG_UPDATE = 50_000  # from this cost on, other Python threads may run meanwhile


@struct
class _Expected(ctypes.Structure):
    parameter: int
    scalar_type: int
    flags: int
    ndim: int
    shape: Pointer[int]
    size: int  # in bytes


@struct
class _Place(ctypes.Structure):
    container: int
    key: int
    item: int


@struct
class _Check(ctypes.Structure):
    guard: Pointer[Guard]
    expected: Pointer[_Expected]
    ndarray: int
    none: int
    starts: Pointer[int]  # of the parameters' memory, in order
    ends: Pointer[int]
    places: Pointer[_Place]
    place_count: int


class ArrayUpdater:
    """Makes a guarded update from lists of gradients, for contiguous parameters whose addresses it already holds.

    Each of `places` is a container, a key, and the item that must still be there.

    Attributes:
        run: takes a list of one array or None for each parameter. Returns what `guarded_update` does, or IRREGULAR.
    """

    def __init__(self, updater: GuardedUpdater, parameters: Sequence[np.ndarray], places: Sequence[Any]) -> None:
        self._shapes = [np.array(p.shape, np.int64) for p in parameters]
        self._expected = (_Expected * len(parameters))()
        for index, (p, shape) in enumerate(zip(parameters, self._shapes, strict=True)):
            flags = _ALIGNED | (_C_ORDER if p.flags.c_contiguous else _F_ORDER)
            self._expected[index] = _Expected(id(p), id(p.dtype.type), flags, p.ndim, address_of(shape), p.nbytes)
        bounds = sorted(np.lib.array_utils.byte_bounds(p) if p.size else (0, 0) for p in parameters)
        self._bounds = np.array(bounds, np.int64).T.copy()
        pointers = map(address_of, (updater.job, self._expected))
        self._check = _Check(*pointers, id(np.ndarray), id(None), *map(address_of, self._bounds))
        self._places = (_Place * len(places))(*(_Place(*map(id, place)) for place in places))
        self._check.places, self._check.place_count = address_of(self._places), len(places)
        self._alive = updater, list(parameters), places
        self.run: Callable[[list], int] = cpython.builtin(_called_from_python, address_of(self._check))


def _called_from_python(check: int, gradients: int) -> int:
    return cpython.from_int(_checked_update(_check_at(cpython.to_int(check))[0], gradients))


@compiled
def _checked_update(check: _Check, gradients: int) -> int:
    job = check.guard[0].update[0]
    for index in range(check.place_count):
        place = check.places[index]
        item = cpython.get_item(place.container, place.key)
        cpython.release(item)
        if item != place.item:
            cpython.clear_error()
            return IRREGULAR
    for index in range(job.count):
        expected, arrays, gradient = (
            check.expected[index],
            job.entries[index].arrays,
            cpython.list_item(gradients, index),
        )
        if _data(check, expected.parameter, expected, _WRITEABLE) != arrays[WEIGHTS]:
            return IRREGULAR
        data = 0
        if gradient != check.none:
            data = _data(check, gradient, expected, 0)
            if not data or _overlaps_parameters(check, job.count, data, data + expected.size):
                return IRREGULAR
        arrays[GRADIENT] = data
    thread = cpython.release_gil() if job.cost > _LONG_UPDATE else 0
    status = guarded_update(check.guard[0])
    if thread:
        cpython.acquire_gil(thread)
    return status


@compiled
def _data(check: _Check, array: int, expected: _Expected, more_flags: int) -> int:
    """The address of an object's data, or 0 unless it is exactly an ndarray and as expected."""
    fields = words_at(array + cpython.HEADER)
    if cpython.type_of(array) != check.ndarray:
        return 0
    dtype, flags = words_at(fields[_DTYPE] + cpython.HEADER), expected.flags | more_flags
    if dtype[0] != expected.scalar_type or dtype[1] >> 16 & 0xFF == _BIG_ENDIAN:
        return 0
    if fields[_FLAGS] & flags != flags or fields[_NDIM] & 0xFFFFFFFF != expected.ndim:
        return 0
    for axis in range(expected.ndim):
        if words_at(fields[_SHAPE])[axis] != expected.shape[axis]:
            return 0
    return fields[_DATA]


@compiled
def _overlaps_parameters(check: _Check, count: int, start: int, end: int) -> bool:
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if check.ends[middle] <= start:
            low = middle + 1
        else:
            high = middle
    return low < count and check.starts[low] < end


_check_at = pointer_to(_Check)
