"""Decides which thread updates what. Costs are in units of one element's elementwise update."""

import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from downslope.kernels.updates.code.rule_code import RuleCode
from downslope.kernels.updates.job import COST_PER_THREAD, TOGETHER

_MEETING = 8_000  # what threads lose in meeting after a stage
_FETCHING = 2.5  # and for each element that must come from another core's cache


class Sharing(NamedTuple):
    shares: dict[int, int]  # for the position of each whole array, its thread or TOGETHER
    cuts: list[int]  # of the elementwise arrays, laid end to end: where each thread starts, and then the end
    time: float


def best_sharing(wholes: dict[int, RuleCode], elements: int, threads: int) -> Sharing:
    """Threads take the dearest few arrays together, as many as saves time, and deal out the others."""
    order = sorted(wholes, key=lambda index: -wholes[index].cost)
    counts = range(min(len(order), 2 * threads) + 1 if threads > 1 else 1)
    choices = (_sharing(wholes, order[:count], order[count:], elements, threads) for count in counts)
    return min(choices, key=lambda sharing: sharing.time)


def _sharing(
    wholes: dict[int, RuleCode], together: Sequence[int], dealt: Sequence[int], elements: int, threads: int
) -> Sharing:
    shares, loads = dict.fromkeys(together, TOGETHER), [(0, thread) for thread in range(threads)]
    for index in dealt:
        load, shares[index] = loads[0]
        heapq.heapreplace(loads, (load + wholes[index].cost, shares[index]))

    # The elements fill up the threads that have less than the average.
    level = (elements + sum(load for load, _ in loads)) / threads
    room = [max(level - load, 0) for load, _ in sorted(loads, key=lambda pair: pair[1])]
    starts = itertools.accumulate(room[:-1], initial=0)
    cuts = [round(elements * start / (sum(room) or 1)) for start in starts]
    time_apart = max(level, max(loads)[0])
    time_together = sum(_time_together(wholes[index], threads) for index in together)
    return Sharing(shares, [*cuts, elements], time_apart + time_together)


def _time_together(code: RuleCode, threads: int) -> float:
    time = float(code.cost)
    for cost, frequency, exchanged in code.divisible:
        if (useful := min(threads, cost // COST_PER_THREAD)) > 1:
            time -= frequency * (cost - cost / useful - _MEETING - _FETCHING * exchanged)
    return time
