"""Checks in compiled code that some containers and tensors are as they were, since Python takes longer than a step.

It only ever says that all is plainly unchanged, or else leaves the details to Python. It keeps no tensor alive, so it
looks at an object only once it has found it in a container that it has already checked.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from downslope.kernels.runtime import cpython
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, address, address_of, call, pointer_to, struct, words_at
from downslope.torch.private import tensor_readers

_LIST, _DICT, _TENSOR = range(3)


@struct
class _Look(ctypes.Structure):
    things: Pointer[int]  # for each: what it is, its address, its type, and where its facts start
    count: int
    facts: Pointer[int]
    answers: Pointer[int]  # room for three
    recording: int
    handle_offset: int  # the rest is from `tensor_readers`
    data: int
    dtype: int
    ndim: int
    shape: int
    strides: int


class Snapshot:
    """Each container, and then each tensor, must be held by an earlier container or else kept alive by the caller."""

    def __init__(self, containers: Sequence[list[Any] | dict[Any, Any]], tensors: Sequence[Tensor]) -> None:
        rows, facts = [], 0
        for thing in (*containers, *tensors):
            kind, count = _kind_and_facts(thing)
            rows.append((kind, id(thing), id(type(thing)), facts))
            facts += count
        self._things = np.array(rows, np.int64)
        self._facts, self._answers = np.zeros(facts, np.int64), np.zeros(3, np.int64)
        self._keys = [list(container) for container in containers]  # so that no other takes the address of one
        memory = address_of(self._things), len(rows), address_of(self._facts), address_of(self._answers)
        self._look = _Look(*memory, True, *tensor_readers())
        self._compare = cpython.builtin(_compare, address_of(self._look))
        self._compare(None)
        self._look.recording = False

    def is_current(self) -> bool:
        return bool(self._compare(None))


def _kind_and_facts(thing: Any) -> tuple[int, int]:
    if isinstance(thing, Tensor):
        return _TENSOR, 3 + 2 * thing.ndim
    return (_DICT, 1 + 2 * len(thing)) if isinstance(thing, dict) else (_LIST, 1 + len(thing))


def _compare(where: int, _: int) -> int:
    look = _look_at(cpython.to_int(where))[0]
    for index in range(look.count):
        row = look.things + 4 * index
        kind, thing, facts = row[0], row[1], look.facts + row[3]
        if cpython.type_of(thing) != row[2]:
            return cpython.from_int(0)
        if not (_same_tensor(look, thing, facts) if kind == _TENSOR else _same_items(look, kind, thing, facts)):
            return cpython.from_int(0)
    return cpython.from_int(1)


@compiled
def _same_items(look: _Look, kind: int, container: int, facts: Pointer[int]) -> bool:
    size = cpython.dict_size(container) if kind == _DICT else cpython.list_size(container)
    same, answers = _same(look, facts, size), look.answers
    answers[0] = 0
    for index in range(size if same else 0):
        if kind == _DICT:
            cpython.dict_next(container, address(answers), address(answers + 1), address(answers + 2))
            key, value, known = answers[1], answers[2], facts + (1 + 2 * index)
            same &= _same(look, known, key) & _same(look, known + 1, value)
        else:
            same &= _same(look, facts + (1 + index), cpython.list_item(container, index))
    return same


@compiled
def _same_tensor(look: _Look, tensor: int, facts: Pointer[int]) -> bool:
    handle = tensor + look.handle_offset
    if not _same(look, facts, _ask(look, look.data, handle)):  # which fails for a tensor that has no strides
        return False
    ndim = _ask(look, look.ndim, handle)
    if not (_same(look, facts + 1, ndim) and _same(look, facts + 2, _ask(look, look.dtype, handle))):
        return False
    same = True
    if ndim > 0:
        shape, strides = words_at(_ask(look, look.shape, handle)), words_at(_ask(look, look.strides, handle))
        for axis in range(ndim):
            same &= _same(look, facts + (3 + 2 * axis), shape[axis])
            same &= _same(look, facts + (4 + 2 * axis), strides[axis])
    return same


@compiled
def _ask(look: _Look, reader: int, handle: int) -> int:
    look.answers[0] = -1  # what a reader that fails leaves
    call(reader, handle, look.answers)
    return look.answers[0]


@compiled
def _same(look: _Look, fact: Pointer[int], value: int) -> bool:
    if look.recording:
        fact[0] = value
    return fact[0] == value


_look_at = pointer_to(_Look)
