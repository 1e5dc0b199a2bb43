"""Where to try next: a search along one axis at a time, which steps outwards while the best trial is at an edge."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import count, islice
from typing import NamedTuple

RATE_STEP = 0.5
DECAY_STEP = 1.0
FINALISTS = 4


class Point(NamedTuple):
    """A setting, in units that mean the same for every rule.

    Attributes:
        rate: Powers of ten above the rate that the search starts from.
        decay: 0 for no weight decay; 1 is a moderate one, and each level after it is four times as strong.
    """

    rate: float
    decay: float


# Short runs with a warm-up and a decay bear higher rates than the usual ones.
FIRST_SCAN = tuple(Point(RATE_STEP * steps, 1.0) for steps in range(-1, 4))


def round_sizes(trials: int) -> list[int]:
    """Return how many of `trials` are run before each look at the results."""
    sizes = [len(FIRST_SCAN), 3]
    while (left := trials - sum(sizes)) > 0:
        sizes.append(min(2, left))
    return sizes


def ranked(losses: Mapping[Point, float]) -> list[Point]:
    """Return the points from the lowest loss up, where a trial that diverged has an infinite one.

    A rate just short of one that diverged goes last, since on another seed it is likely to diverge too.
    """
    cliffs = [point.rate for point, loss in losses.items() if loss == math.inf]

    def merit(point: Point) -> tuple[bool, float, float, float]:
        risky = any(0 <= cliff - point.rate < RATE_STEP / 2 for cliff in cliffs)
        # Among equals, stay near the usual rate; if all diverged, head down.
        return risky, losses[point], point.rate if risky else abs(point.rate), point.decay

    return sorted(losses, key=merit)


def at_edge(point: Point, tried: Collection[Point]) -> bool:
    """Return whether the point's rate is the lowest or the highest one tried."""
    return point.rate in (min(tried).rate, max(tried).rate)


def finalists(losses: Mapping[Point, float]) -> list[Point]:
    """Return the best few points that really differ, for more splits to choose among."""
    chosen: list[Point] = []
    spare: list[Point] = []
    for point in ranked(losses):
        alike = any(
            abs(point.rate - other.rate) < RATE_STEP / 2 and abs(point.decay - other.decay) < DECAY_STEP
            for other in chosen
        )
        (spare if alike or (chosen and at_edge(point, losses)) else chosen).append(point)
    return (chosen + spare)[:FINALISTS]


def propose(losses: Mapping[Point, float], size: int) -> list[Point]:
    """Return the next `size` points to try, given the loss at every point so far."""
    if not losses:
        return list(FIRST_SCAN)
    best = ranked(losses)[0]
    if at_edge(best, losses):
        stride = RATE_STEP if best.rate == max(losses).rate else -RATE_STEP
        return [best._replace(rate=best.rate + stride * (1 + 2 * step)) for step in range(size)]

    # The axis on which the best point is less tightly hemmed in has more to give.
    rates_here = {point.rate for point in losses if point.decay == best.decay}
    decays_here = {point.decay for point in losses if point.rate == best.rate}
    first_look = len({point.decay for point in losses}) == 1
    rate_room = _room(best.rate, rates_here, RATE_STEP) / RATE_STEP
    decay_room = _room(best.decay, decays_here, DECAY_STEP) / DECAY_STEP if best.decay else 0
    if first_look or decay_room > rate_room:
        levels = _nearby(best.decay, decays_here, DECAY_STEP if first_look else DECAY_STEP / 2)
        return [best._replace(decay=level) for level in islice((x for x in levels if x >= 0), size)]
    return [best._replace(rate=rate) for rate in islice(_nearby(best.rate, rates_here, RATE_STEP / 2), size)]


def _room(best: float, tried: set[float], step: float) -> float:
    """Return the wider of the gaps beside `best`, counting an open side as one step."""
    below = min((best - value for value in tried if value < best), default=step)
    above = min((value - best for value in tried if value > best), default=step)
    return max(below, above)


def _nearby(best: float, tried: set[float], step: float) -> Iterator[float]:
    """Yield untried values on each side of `best`: halfway to a neighbour, or outwards where there is none."""
    for turn in count(1):
        for side in (1, -1):
            gaps = [gap for value in tried if (gap := side * (value - best)) > 0]
            yield best + side * (min(gaps) / 2**turn if gaps else step * turn)
