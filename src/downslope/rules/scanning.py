"""Where a first look for a setting's best value goes next."""

import math
from collections.abc import Mapping, Sequence

# The loss at some positions on one axis, with all else equal. It is infinite where a run diverged.
Line = Mapping[float, float]

_LEVEL = 0.003  # losses that differ by less than this share are on a plateau


def best_of(line: Line, usual: float) -> float:
    """Return the position of the lowest loss: if all diverged the lowest, and if all are equal the most usual.

    Several equal ones are a plateau, and if a valley was missed it lies near the top of that.
    """
    if min(line.values()) == math.inf:
        return min(line)
    equal = sorted(position for position in line if line[position] == min(line.values()))
    if len(equal) == len(line):
        return min(line, key=lambda position: abs(position - usual))
    return equal[3 * len(equal) // 4]


def beside_best(line: Line, scan: Sequence[float], step: float, low: float, high: float) -> list[float]:
    """Step outwards while the best trial is at an edge, then close any wide space beside it.

    `scan` holds the positions that were tried first, the most usual one leading. An empty list ends the look.
    """
    tried, best = sorted(line), best_of(line, scan[0])
    stride = abs(scan[1] - scan[0]) * 2 ** max(0, len(line) - len(scan) - 1)
    finite = [loss for loss in line.values() if loss < math.inf] or [0.0]
    slight, spread = _LEVEL * abs(min(finite)), max(finite) - min(finite)
    # Too low a rate gives a plateau, which may slope either way by chance. The valley lies above it.
    falling = len(tried) < 2 or line[tried[1]] - line[best] > min(slight, 0.1 * spread)
    outwards = []
    if (
        line[best] == math.inf
        or (len(set(line.values())) == 1 and len(line) == len(scan))
        or (best == tried[0] and falling)
    ):
        outwards.append(max(tried[0] - stride, low))
    if line[best] < math.inf and line[tried[-1]] - line[best] <= slight:
        outwards.append(min(tried[-1] + stride, high))
    if outwards := [position for position in outwards if position not in line]:
        return outwards
    place = tried.index(best)
    neighbours = [other for other in tried[max(place - 1, 0) : place + 2] if abs(other - best) > 1.5 * step]
    return [(best + other) / 2 for other in sorted(neighbours, key=line.__getitem__)[:1]]


def rounded(value: float) -> float:
    """Three digits are plenty, and what is reported is then exactly what was run."""
    return float(f"{value:.3g}")
