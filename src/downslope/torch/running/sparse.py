"""Updates only the rows that a sparse gradient has, by way of copies of them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from downslope.kernels.updates.job import GRADIENT
from downslope.kernels.updates.sparse_rows import RowCopy, RowUpdater
from downslope.stepping.sparsity import leaves_alone
from downslope.torch.backends.choosing import batched
from downslope.torch.backends.cpu import CpuBatch
from downslope.torch.backends.tensors import Batch
from downslope.torch.private import rows_of
from downslope.torch.running.memory import is_plain
from downslope.torch.running.stand_ins import run_in_place_of, standing_in
from downslope.torch.state import precision_of, storage_of

_AT_A_TIME = 2048  # weights that compiled code copies out, which with their state stay in the nearest cache


class _Room(NamedTuple):
    """For some number of rows. Spare ones are updated too, and never copied back."""

    batch: Batch
    copies: list[Tensor]  # of the weights and the slots
    gradient: Tensor


class SparseRows:
    """For one member of a batch."""

    def __init__(self, batch: Batch, position: int) -> None:
        self._owner, self._position, self._member = batch, position, batch.members[position]
        self._rooms: dict[int, _Room] = {}
        self._verdicts: dict[tuple[bytes, bool], bool] = {}
        self._compiled: RowUpdater | None = None
        self.is_one_call = isinstance(batch, CpuBatch) and self._member.parameter.is_contiguous()

    @property
    def steps(self) -> int:
        """A count that moves with each update that is one compiled call."""
        return self._compiled.updater.job.steps if self._compiled else 0

    def suffice(self, gradient: Tensor) -> bool:
        """Whether the gradient is of whole rows, and the next update would leave the other rows alone."""
        constants, first = self._owner.constants[self._position], not self._owner.clocks[self._position, 0]
        if (key := (constants.tobytes(), first)) not in self._verdicts:
            self._verdicts = {key: leaves_alone(self._member.part.formula, constants.tolist(), first)}
        return self._verdicts[key] and gradient.is_sparse and gradient.sparse_dim() == 1

    def run(self, gradient: Tensor, rates: list[float], scale: Tensor | None, skip: Tensor | None) -> None:
        if not self.is_one_call:
            self._run_in_torch(gradient, rates, scale, skip)
        elif skip is None or not skip.numpy():
            factor = 1.0 if scale is None else float(scale.numpy())
            self._run_compiled(gradient, rates[self._member.part.group], factor)

    def _run_compiled(self, gradient: Tensor, rate: float, scale: float) -> None:
        """Coalescing alone takes torch longer than all of this. It is needed only to add in half precision."""
        dtype = self._member.parameter.dtype
        numbers, values = rows_of(gradient.coalesce() if dtype.itemsize == 2 else gradient)
        if values.dtype != dtype or not (values.is_contiguous() and numbers.is_contiguous() and is_plain(values)):
            numbers, values = numbers.contiguous(), values.to(dtype).resolve_neg().contiguous()
        rows = self._compiled or self._compile()
        rows.updater.rates[-1], rows.updater.job.scale = rate, scale
        rows.run(numbers.data_ptr(), values.data_ptr(), numbers.numel())

    def _compile(self) -> RowUpdater:
        p = self._member.parameter
        size = max(1, _AT_A_TIME * len(p) // p.numel())
        room = self._room(size)
        batch: Any = room.batch
        batch.updater.arrays[0, GRADIENT] = room.gradient.data_ptr()
        pairs = zip(self._tables(), room.copies, strict=True)
        tables = [RowCopy(table.data_ptr(), copy.data_ptr(), copy[0].nbytes) for table, copy in pairs]
        rows = self._compiled = RowUpdater(batch.updater, size, len(p), tables, storage_of(precision_of(p)))
        rows.stand_in_for(self._owner.clocks[self._position], self._owner.constants[self._position])
        return rows

    def _run_in_torch(self, gradient: Tensor, rates: list[float], scale: Tensor | None, skip: Tensor | None) -> None:
        gradient = gradient.detach().coalesce()
        numbers, count = gradient.indices()[0], len(gradient.values())
        room = self._room(1 << max(count - 1, 0).bit_length())  # so that few are ever made
        pairs = [(table, copy[:count]) for table, copy in zip(self._tables(), room.copies, strict=True)]
        for table, copy in pairs:
            torch.index_select(table, 0, numbers, out=copy)
        room.gradient[:count] = gradient.values()
        run_in_place_of(self._owner, [self._position], room.batch, [room.gradient], rates, scale, skip)
        for table, copy in pairs:
            table.index_copy_(0, numbers, copy)

    def _tables(self) -> list[Tensor]:
        return [self._member.parameter.detach(), *self._member.slots]

    def _room(self, size: int) -> _Room:
        if size not in self._rooms:
            copies = [table.new_zeros((size, *table.shape[1:])) for table in self._tables()]
            (batch,) = batched([standing_in(self._member, copies[0], copies[1:])])
            self._rooms[size] = _Room(batch, copies, torch.zeros_like(copies[0]))
        return self._rooms[size]
