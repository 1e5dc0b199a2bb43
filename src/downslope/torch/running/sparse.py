"""Updates only the rows that a sparse gradient has, by way of copies of them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from downslope.kernels.updates.sparse_rows import RowMover
from downslope.stepping.sparsity import leaves_alone
from downslope.torch.backends.choosing import batched
from downslope.torch.backends.tensors import Batch
from downslope.torch.private import rows_of
from downslope.torch.running.memory import is_plain
from downslope.torch.running.stand_ins import run_in_place_of, standing_in
from downslope.torch.state import precision_of, storage_of


class _Room(NamedTuple):
    """For some number of rows. Spare ones are updated too, and never copied back."""

    batch: Batch
    copies: list[Tensor]  # of the weights and the slots
    gradient: Tensor
    tables: Any  # the same, as a `RowMover` takes them


class Rows:
    """For one member of a batch."""

    def __init__(self, batch: Batch, position: int) -> None:
        self._owner, self._position, self._member = batch, position, batch.members[position]
        self._rooms: dict[int, _Room] = {}
        self._verdicts: dict[tuple[bytes, bool], bool] = {}
        p = self._member.parameter
        compiled = p.is_cpu and is_plain(p) and p.is_contiguous() and not p.is_complex()
        self._mover = RowMover(len(p), storage_of(precision_of(p))) if compiled else None

    def suffice(self, gradient: Tensor) -> bool:
        """Whether the gradient is of whole rows, and the next update would leave the other rows alone."""
        constants, first = self._owner.constants[self._position], not self._owner.clocks[self._position, 0]
        if (key := (constants.tobytes(), first)) not in self._verdicts:
            self._verdicts = {key: leaves_alone(self._member.part.formula, constants.tolist(), first)}
        return self._verdicts[key] and gradient.is_sparse and gradient.sparse_dim() == 1

    def run(self, gradient: Tensor, rates: list[float], scale: Tensor | None, skip: Tensor | None) -> None:
        if self._mover:
            room = self._gather_compiled(self._mover, gradient)
            run_in_place_of(self._owner, [self._position], room.batch, [room.gradient], rates, scale, skip)
            self._mover.scatter(room.tables)
            return
        gradient = gradient.detach().coalesce()
        numbers, count = gradient.indices()[0], len(gradient.values())
        room = self._room(count)
        pairs = [(table, copy[:count]) for table, copy in zip(self._tables(), room.copies, strict=True)]
        for table, copy in pairs:
            torch.index_select(table, 0, numbers, out=copy)
        room.gradient[:count] = gradient.values()
        run_in_place_of(self._owner, [self._position], room.batch, [room.gradient], rates, scale, skip)
        for table, copy in pairs:
            table.index_copy_(0, numbers, copy)

    def _gather_compiled(self, mover: RowMover, gradient: Tensor) -> _Room:
        """Coalescing alone takes torch longer than all of this. It is needed only to add in half precision."""
        dtype = self._member.parameter.dtype
        numbers, values = rows_of(gradient.coalesce() if dtype.itemsize == 2 else gradient)
        numbers, values = numbers.contiguous(), values.to(dtype).resolve_neg().contiguous()
        room = self._room(mover.choose(numbers.data_ptr(), numbers.numel()))
        mover.gather(room.tables, values.data_ptr(), room.gradient.data_ptr(), room.tables[0].row_bytes)
        return room

    def _tables(self) -> list[Tensor]:
        return [self._member.parameter.detach(), *self._member.slots]

    def _room(self, count: int) -> _Room:
        size = 1 << max(count - 1, 0).bit_length()
        if size not in self._rooms:
            tables = self._tables()
            copies = [table.new_zeros((size, *table.shape[1:])) for table in tables]
            (batch,) = batched([standing_in(self._member, copies[0], copies[1:])])
            pairs = zip(tables, copies, strict=True) if self._mover else ()
            addresses = RowMover.tables([(table.data_ptr(), copy.data_ptr(), copy[0].nbytes) for table, copy in pairs])
            self._rooms[size] = _Room(batch, copies, torch.zeros_like(copies[0]), addresses)
        return self._rooms[size]
