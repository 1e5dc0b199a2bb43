"""Shows from the ranges of its inputs that the next update of some parts will be finite.

The gradients' norm bounds them. The slots' ranges are carried from one update to the next, and measured again when they
have grown too loose. The user may write to the weights at any time, so they are either measured for every update, or
shown to be safe whatever finite values they have. Norms and totals have been worked out by then, and are known exactly.
"""

import ctypes
import math

import numpy as np

from downslope.formula.tracing import Formula
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, address_of, floats_at, struct
from downslope.kernels.updates.guard.ranges import Operation, Range, RangeProgram, is_finite, widen, work_out
from downslope.kernels.updates.guard.spans import WEIGHTS_ONLY
from downslope.kernels.updates.updater import Part, Updater

_GRADIENT, _RATE, _ARRAYS = range(3)  # positions among a program's ranges. The numbers follow the arrays.


@struct
class Proof(ctypes.Structure):
    """For all the parts that share a formula, its constants, a precision and a rate."""

    operations: Pointer[Operation]
    count: int
    fixed: int  # so many at the start depend only on constants
    done: int  # and so many need not be worked out again
    ranges: Pointer[Range]
    results: Pointer[int]
    arrays: int  # the weights and the slots
    scalars: int
    coming: Pointer[Range]  # of the arrays, once this update is made
    largest: float  # of the precision
    rate: Pointer[float]
    members: int
    numbers: int  # that each has: its clock, and then those that its stages keep
    addresses: Pointer[int]  # of those, member by member
    first_spans: Pointer[int]


class Prover:
    """Owns a `Proof` for these parts of an updater, whose arrays start at these spans."""

    def __init__(self, updater: Updater, part: Part, members: list[int], first_spans: np.ndarray) -> None:
        self._program = program = RangeProgram(part)
        self._coming = (Range * (1 + len(part.formula.slots)))()
        addresses = []
        for member in members:
            clock = updater.clocks[member]
            addresses += [address_of(clock[position:]) for position in range(1 + len(part.formula.scalars))]
            addresses += [updater.address_of_number(member, node) for node in program.kept_numbers]
        self._addresses, self._first_spans = np.array(addresses, np.int64), np.array(first_spans, np.int64)
        self.job = Proof(
            operations=address_of(program.operations),
            count=len(program.operations),
            fixed=program.fixed,
            ranges=address_of(program.ranges),
            results=address_of(program.results),
            arrays=len(self._coming),
            scalars=len(part.formula.scalars),
            coming=address_of(self._coming),
            largest=np.finfo(part.storage).max,
            rate=address_of(updater.rates[part.group :]),
            members=len(members),
            numbers=len(addresses) // len(members),
            addresses=address_of(self._addresses),
            first_spans=address_of(self._first_spans),
        )

    def forget_ranges(self) -> None:
        self._program.ranges[_ARRAYS : _ARRAYS + len(self._coming)] = math.nan


def keeps_weights(formula: Formula) -> bool:
    """Whether NaN that the user had put in the weights would spread to the state."""
    tainted: set[int] = set()
    for index, (op, args, _) in enumerate(formula.nodes):
        if args == ("w",) or (op != "constant" and not tainted.isdisjoint(args)):
            tainted.add(index)
    return any(node in tainted for _, node in formula.slots)


@compiled
def holds(proof: Proof, largest_gradient: float, weights_measured: int) -> bool:
    _set(proof.ranges[_GRADIENT], -largest_gradient, largest_gradient)
    _set(proof.ranges[_RATE], proof.rate[0], proof.rate[0])
    if not weights_measured:
        _set(proof.ranges[_ARRAYS], -proof.largest, proof.largest)
    for array in range(proof.arrays):
        _set(proof.coming[array], 0.0, 0.0)
    for member in range(proof.members):
        if not _set_numbers(proof, proof.addresses + member * proof.numbers) and member > 0:
            continue
        work_out(proof.operations + proof.done, proof.count - proof.done, proof.ranges)
        proof.done = proof.fixed
        for position in range(proof.arrays + proof.scalars):
            result = proof.ranges[proof.results[position]]
            if not is_finite(result):
                return False
            if position < proof.arrays:
                widen(proof.coming[position], result)
    return True


@compiled
def carry(proof: Proof) -> None:
    """After the update that it has held for."""
    for slot in range(1, proof.arrays):
        widen(proof.ranges[_ARRAYS + slot], proof.coming[slot])


@compiled
def take_survey(proof: Proof, found: Pointer[Range], role: int) -> None:
    for array in range(1) if role == WEIGHTS_ONLY else range(1, proof.arrays):
        kept = proof.ranges[_ARRAYS + array]
        _set(kept, 0.0, 0.0)
        for member in range(proof.members):
            widen(kept, found[proof.first_spans[member] + array])


@compiled
def _set_numbers(proof: Proof, addresses: Pointer[int]) -> bool:
    """Return whether any has changed. Elementwise parts have the same unless some have gone without a gradient."""
    changed = False
    for position in range(proof.numbers):
        kept, value = proof.ranges[_ARRAYS + proof.arrays + position], floats_at(addresses[position])[0]
        if position == 0:  # t is one more than the count
            value += 1
        if math.isinf(value):
            value = math.nan
        changed |= kept.low != value
        _set(kept, value, value)
    return changed


@compiled
def _set(kept: Range, low: float, high: float) -> None:
    kept.low, kept.high = low, high
