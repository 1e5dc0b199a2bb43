"""An update that leaves nothing non-finite.

It is made as usual if the ranges of its inputs show that it is safe, which costs next to nothing. Otherwise all that
it writes is copied first, and put back if the result is not finite.

The gradients' norm bounds them. The slots' ranges are carried from one update to the next, and measured when they have
grown too loose. The user may write to the weights at any time, so they are either measured at every update, or
shown to be safe whatever finite values they have.
"""

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from downslope.formula.tracing import Formula
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, address_of, copy_bytes, struct
from downslope.kernels.updates.job import Update, apply, measure
from downslope.kernels.updates.ranges import Operation, Range, RangeProgram, work_out
from downslope.kernels.updates.spans import EVERYTHING, SLOTS_ONLY, WEIGHTS_ONLY, Spans, SpanTable, copy, survey, widen
from downslope.kernels.updates.updater import Part, Updater

DONE, BAD_GRADIENT, OVERFLOW = range(3)

_GRADIENT, _RATE, _ARRAYS = range(3)  # positions among a program's ranges. The clock follows the arrays.
_UNSEEN = 1e-18  # the square of a smaller gradient may vanish from the norm
_SLACK = 1.01  # for the rounding of the norm


@struct
class _Proof(ctypes.Structure):
    """For all the parts that share a formula, its constants, a precision and a rate."""

    operations: Pointer[Operation]
    count: int
    ranges: Pointer[Range]
    results: Pointer[int]
    arrays: int  # the weights and the slots
    scalars: int
    coming: Pointer[Range]  # of the arrays, once this update is made
    largest: float  # of the precision
    rate: Pointer[float]
    members: int
    parts: Pointer[int]
    first_spans: Pointer[int]


@struct
class Guard(ctypes.Structure):
    update: Pointer[Update]
    spans: Spans
    proofs: Pointer[_Proof]
    count: int  # of proofs: none unless every formula is elementwise
    watches_weights: int
    clocks: Pointer[float]
    clock_size: int
    clocks_from: int
    clocks_copy: int
    clocks_bytes: int
    culprit: int  # the part that overflowed


class GuardedUpdater:
    """Owns a `Guard`. `arrays` has the weights and then the slots of each of an updater's parts."""

    def __init__(self, updater: Updater, parts: Sequence[Part], arrays: Sequence[Sequence[np.ndarray]]) -> None:
        self.updater, self._table = updater, SpanTable(arrays, updater.job.team.shares)
        alike = defaultdict(list)
        if all(part.formula.shape is None for part in parts):
            for index, part in enumerate(parts):
                alike[part._replace(size=0, seed=0)].append(index)
        first_spans = np.cumsum([0, *map(len, arrays)])
        self._alive: list[object] = []
        self._slot_ranges: list[np.ndarray] = []
        proofs = [self._proof(part, np.array(chosen), first_spans[chosen]) for part, chosen in alike.items()]
        self._proofs, self._clocks = (_Proof * len(proofs))(*proofs), np.empty_like(updater.clocks)
        self.job = Guard(
            update=address_of(updater.job),
            spans=self._table.job,
            proofs=address_of(self._proofs),
            count=len(proofs),
            watches_weights=any(_keeps_weights(part.formula) for part in alike),
            clocks=address_of(updater.clocks),
            clock_size=updater.clocks.shape[1],
            clocks_from=address_of(updater.clocks),
            clocks_copy=address_of(self._clocks),
            clocks_bytes=self._clocks.nbytes,
        )

    def _proof(self, part: Part, members: np.ndarray, first_spans: np.ndarray) -> _Proof:
        program, arrays = (
            RangeProgram(part.formula, part.constants, part.storage == "float32"),
            1 + len(part.formula.slots),
        )
        coming = (Range * arrays)()
        self._alive += program, coming, members, first_spans
        self._slot_ranges.append(program.ranges[2 * _ARRAYS : 2 * (_ARRAYS + arrays)])
        return _Proof(
            operations=address_of(program.operations),
            count=program.count,
            ranges=address_of(program.ranges),
            results=address_of(program.results),
            arrays=arrays,
            scalars=len(part.formula.scalars),
            coming=address_of(coming),
            largest=np.finfo(part.storage).max,
            rate=address_of(self.updater.rates[part.group :]),
            members=len(members),
            parts=address_of(members),
            first_spans=address_of(first_spans),
        )

    def forget_ranges(self) -> None:
        """For when something other than an update is about to write to the slots."""
        for ranges in self._slot_ranges:
            ranges[:] = math.nan


def _keeps_weights(formula: Formula) -> bool:
    """Whether NaN that the user had put in the weights would spread to the state."""
    tainted: set[int] = set()
    for index, (op, args, _) in enumerate(formula.nodes):
        if args == ("w",) or (op != "constant" and not tainted.isdisjoint(args)):
            tainted.add(index)
    return any(node in tainted for _, node in formula.slots)


@compiled
def guarded_update(guard: Guard) -> int:
    """Return DONE, or else why nothing was changed."""
    job = guard.update[0]
    measure(job)
    if not math.isfinite(job.norm):
        return BAD_GRADIENT
    if guard.count and _is_safe(guard, job):
        apply(job)
        for index in range(guard.count):
            proof = guard.proofs[index]
            for slot in range(1, proof.arrays):
                widen(proof.ranges[_ARRAYS + slot], proof.coming[slot])
        return DONE

    copy(guard.spans, job, 0)
    copy_bytes(guard.clocks_copy, guard.clocks_from, guard.clocks_bytes)
    apply(job)
    survey(guard.spans, job, EVERYTHING)
    guard.culprit = _first_not_finite(guard, job)
    if guard.culprit < 0:
        _take_survey(guard, SLOTS_ONLY)
        return DONE
    copy(guard.spans, job, 1)
    copy_bytes(guard.clocks_from, guard.clocks_copy, guard.clocks_bytes)
    job.steps -= 1
    return OVERFLOW


@compiled
def _is_safe(guard: Guard, job: Update) -> bool:
    """Try with what is known, then with the slots measured, and then with the weights too."""
    if guard.watches_weights:
        _measure_arrays(guard, job, WEIGHTS_ONLY)
    if _all_finite(guard, job):
        return True
    _measure_arrays(guard, job, SLOTS_ONLY)
    if _all_finite(guard, job):
        return True
    if guard.watches_weights:
        return False
    guard.watches_weights = 1
    _measure_arrays(guard, job, WEIGHTS_ONLY)
    return _all_finite(guard, job)


@compiled
def _measure_arrays(guard: Guard, job: Update, roles: int) -> None:
    survey(guard.spans, job, roles)
    _take_survey(guard, roles)


@compiled
def _take_survey(guard: Guard, roles: int) -> None:
    for index in range(guard.count):
        proof = guard.proofs[index]
        for array in range(1) if roles == WEIGHTS_ONLY else range(1, proof.arrays):
            kept = proof.ranges[_ARRAYS + array]
            kept.low = kept.high = 0.0
            for member in range(proof.members):
                widen(kept, guard.spans.found[proof.first_spans[member] + array])


@compiled
def _all_finite(guard: Guard, job: Update) -> bool:
    most = max(job.norm, _UNSEEN) * job.scale * _SLACK
    for index in range(guard.count):
        proof = guard.proofs[index]
        _set(proof.ranges[_GRADIENT], -most, most)
        _set(proof.ranges[_RATE], proof.rate[0], proof.rate[0])
        if not guard.watches_weights:
            _set(proof.ranges[_ARRAYS], -proof.largest, proof.largest)
        for array in range(proof.arrays):
            _set(proof.coming[array], 0.0, 0.0)
        for member in range(proof.members):
            clock = guard.clocks + proof.parts[member] * guard.clock_size
            if (_set_clock(proof, clock) or member == 0) and not _stays_finite(proof):
                return False
    return True


@compiled
def _set_clock(proof: _Proof, clock: Pointer[float]) -> bool:
    """Return whether it has changed. Parts count alike unless some have gone without a gradient."""
    changed = False
    for position in range(1 + proof.scalars):
        kept, value = proof.ranges[_ARRAYS + proof.arrays + position], clock[position] + (position == 0)
        changed |= kept.low != value
        _set(kept, value, value)
    return changed


@compiled
def _stays_finite(proof: _Proof) -> bool:
    work_out(proof.operations, proof.count, proof.ranges)
    for position in range(proof.arrays + proof.scalars):
        result = proof.ranges[proof.results[position]]
        if not (math.isfinite(result.low) and math.isfinite(result.high)):
            return False
        if position < proof.arrays:
            widen(proof.coming[position], result)
    return True


@compiled
def _set(kept: Range, low: float, high: float) -> None:
    kept.low, kept.high = low, high


@compiled
def _first_not_finite(guard: Guard, job: Update) -> int:
    for index in range(guard.spans.count):
        found = guard.spans.found[index]
        if not (math.isfinite(found.low) and math.isfinite(found.high)):
            return guard.spans.spans[index].part
    for index in range(guard.clocks_bytes // 8):
        if not math.isfinite(guard.clocks[index]):
            return index // guard.clock_size
    return -1
