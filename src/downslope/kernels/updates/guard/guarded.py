"""An update that leaves nothing non-finite.

It is made as usual if it can be shown to be safe, which costs next to nothing. Otherwise all that it writes is copied
first, and put back if the result is not finite.
"""

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from downslope.kernels.runtime.compiling import compiled, entry_point
from downslope.kernels.runtime.pointers import Pointer, address, address_of, copy_bytes, struct
from downslope.kernels.updates.guard.proofs import Proof, Prover, carry, holds, keeps_weights, take_survey
from downslope.kernels.updates.guard.ranges import can_bound, is_finite
from downslope.kernels.updates.guard.spans import EVERYTHING, SLOTS_ONLY, WEIGHTS_ONLY, Spans, SpanTable, copy, survey
from downslope.kernels.updates.job import Update
from downslope.kernels.updates.norms import measure
from downslope.kernels.updates.rounds import commit, prepare
from downslope.kernels.updates.updater import Part, Updater

DONE, BAD_GRADIENT, OVERFLOW = range(3)

_UNSEEN = 1e-18  # the square of a smaller gradient may vanish from the norm
_SLACK = 1.01  # for the rounding of the norm


@struct
class Guard(ctypes.Structure):
    update: Pointer[Update]
    spans: Spans
    proofs: Pointer[Proof]
    count: int  # of proofs: none unless each formula can have one
    watches_weights: int
    clocks: Pointer[float]
    clocks_copy: int
    clock_size: int
    culprit: int  # the part that overflowed when an update was last tried, or -1


class GuardedUpdater:
    """Owns a `Guard`. `arrays` has the weights and then the slots of each of an updater's parts."""

    def __init__(self, updater: Updater, parts: Sequence[Part], arrays: Sequence[Sequence[np.ndarray]]) -> None:
        self.updater, self._table = updater, SpanTable(arrays, updater.job)
        alike = defaultdict(list)
        if all(can_bound(part.formula) for part in parts):
            updater.pause_before_writing()
            for index, part in enumerate(parts):
                alike[part._replace(size=0, seed=0)].append(index)
        first_spans = np.cumsum([0, *map(len, arrays)])
        self._provers = [Prover(updater, part, members, first_spans[members]) for part, members in alike.items()]
        self._proofs = (Proof * len(alike))(*(prover.job for prover in self._provers))
        self._clocks = np.empty_like(updater.clocks)
        self.job = Guard(
            update=address_of(updater.job),
            spans=self._table.job,
            proofs=address_of(self._proofs),
            count=len(alike),
            watches_weights=any(keeps_weights(part.formula) for part in alike),
            clocks=address_of(updater.clocks),
            clocks_copy=address_of(self._clocks),
            clock_size=updater.clocks.shape[1],
        )

    def run(self) -> int:
        """Return what `guarded_update` does."""
        return entry_point(guarded_update)(address_of(self.job))

    def forget_ranges(self) -> None:
        """For when something other than an update is about to write to the slots."""
        for prover in self._provers:
            prover.forget_ranges()


@compiled
def guarded_update(guard: Guard) -> int:
    """Return DONE, or else why nothing was changed."""
    job = guard.update[0]
    measure(job)
    if not math.isfinite(job.norm):
        return BAD_GRADIENT
    prepare(job)
    is_safe, clock_bytes = guard.count > 0 and _is_safe(guard, job), 8 * job.count * guard.clock_size
    if not is_safe:
        copy(guard.spans, 0)
        copy_bytes(guard.clocks_copy, address(guard.clocks), clock_bytes)
    commit(job)
    if is_safe:
        for index in range(guard.count):
            carry(guard.proofs[index])
        return DONE

    survey(guard.spans, EVERYTHING)
    guard.culprit = _first_not_finite(guard, job)
    if guard.culprit < 0:
        _take_survey(guard, SLOTS_ONLY)
        return DONE
    copy(guard.spans, 1)
    copy_bytes(address(guard.clocks), guard.clocks_copy, clock_bytes)
    job.steps -= 1
    return OVERFLOW


@compiled
def _is_safe(guard: Guard, job: Update) -> bool:
    """Try with what is known, then with the slots measured, and then with the weights too, from now on."""
    largest_gradient = max(job.norm, _UNSEEN) * job.scale * _SLACK
    for attempt in range(2 if guard.watches_weights else 3):
        if attempt == 2:
            guard.watches_weights = 1
        if attempt == 1 or guard.watches_weights:
            role = SLOTS_ONLY if attempt == 1 else WEIGHTS_ONLY
            survey(guard.spans, role)
            _take_survey(guard, role)
        proven = 0
        while proven < guard.count and holds(guard.proofs[proven], largest_gradient, guard.watches_weights):
            proven += 1
        if proven == guard.count:
            return True
    return False


@compiled
def _take_survey(guard: Guard, role: int) -> None:
    for index in range(guard.count):
        take_survey(guard.proofs[index], guard.spans.found, role)


@compiled
def _first_not_finite(guard: Guard, job: Update) -> int:
    for index in range(guard.spans.count):
        if not is_finite(guard.spans.found[index]):
            return guard.spans.spans[index].part
    for index in range(job.count * guard.clock_size):
        if not math.isfinite(guard.clocks[index]):
            return index // guard.clock_size
    return -1
