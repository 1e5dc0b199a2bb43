"""The shape of the loss along one axis, from lines of trials that each had a seed of their own."""

from collections.abc import Sequence

import numpy as np

from downslope.rules.scanning import Line, best_of

_WALL = 3.0
_REACH = 1.5
_LUCK = 0.5


def lowest_point(lines: Sequence[Line], step: float) -> float:
    """Return the bottom of a parabola through all the lines, since any one trial may have been lucky.

    Each line has a height of its own, which its seed decides. Positions far from the last line count for less.
    """
    last = lines[-1]
    centre = best_of(last, float(np.median(list(last))))
    usable = [line for line in lines if len(line) > 1 and min(line.values()) < np.inf]
    if len({position for line in usable for position in line}) < 3:
        return centre
    offsets = np.array([position - centre for line in usable for position in line]) / step
    rises = _capped(np.concatenate(_rises(usable)))
    if not rises.any():
        return centre
    heights = np.repeat(np.eye(len(usable)), [len(line) for line in usable], axis=0)
    weights = np.exp(-((offsets / _REACH) ** 2) / 4)
    design = np.column_stack([offsets**2, offsets, heights])
    curvature, slope, *_ = np.linalg.lstsq(design * weights[:, None], rises * weights)[0]

    candidates = np.linspace(min(last), max(last), 1 + 8 * (len(last) - 1))
    reach = (candidates - centre) / step
    bottom = candidates[np.argmin(curvature * reach**2 + slope * reach)]
    return float(min(bottom, _last_safe(lines, centre, step)))


def best_choice(lines: Sequence[Line]) -> float:
    """Return the position that does best over all the lines, which each hold every position."""
    usable = [line for line in lines if min(line.values()) < np.inf] or [dict.fromkeys(lines[0], 0.0)]
    totals = np.sum(_rises([dict(sorted(line.items())) for line in usable]), axis=0)
    return sorted(usable[0])[int(np.argmin(totals))]


def _rises(lines: Sequence[Line]) -> list[np.ndarray]:
    """Return how far each line's losses lie above its lowest: as logarithms, if they are all positive."""
    losses = [np.array(list(line.values())) for line in lines]
    if min(map(min, losses)) > 0:
        losses = [np.log(line) for line in losses]
    return [line - line.min() for line in losses]


def _capped(rises: np.ndarray) -> np.ndarray:
    """Lower the valley's steep wall, which says where not to go but nothing of where the bottom lies."""
    ordinary = rises[(rises > 0) & (rises < np.inf)]
    return np.minimum(rises, _WALL * np.quantile(ordinary, 0.5, method="lower") if ordinary.size else 1.0)


def _last_safe(lines: Sequence[Line], centre: float, step: float) -> float:
    """A rate just short of one that diverged is likely to diverge on another seed."""
    cliffs = [position for line in lines for position, loss in line.items() if loss == np.inf and position > centre]
    return min(cliffs, default=np.inf) - step


def luck(looks: Sequence[Sequence[Line]]) -> float:
    """Return by how much a search may have missed the lowest cost, from each axis's lines of costs."""
    variance = 0.0
    for lines in looks:
        rises = [sorted(line.values())[1] - min(line.values()) for line in lines if len(line) > 1]
        if rises := [rise for rise in rises if rise < np.inf]:
            variance += np.mean(np.square(rises)) / len(rises)
    return _LUCK * float(np.sqrt(variance))


def levelled(lines: Sequence[Line]) -> list[tuple[float, float]]:
    """Return the positions and costs of all the lines in order, with the height that each owes to its seed evened."""
    finite = [{position: cost for position, cost in line.items() if cost < np.inf} for line in lines]
    floors = np.array([np.mean(sorted(line.values())[:2]) if line else np.nan for line in finite])
    shifts = np.nan_to_num(np.nanmean(floors) - floors) if any(finite) else np.zeros(len(lines))
    shifted = zip(lines, shifts.tolist(), strict=True)
    return sorted((position, cost + shift) for line, shift in shifted for position, cost in line.items())


def floor_of(scan: Line, closer: Sequence[tuple[float, float]], chosen: float, rise: float) -> tuple[float, float]:
    """Return the stretch around `chosen` in which the cost stays within `rise` of its own.

    The closer look says how the cost runs as far as it went, and beyond that the short runs of the scan do.
    """
    positions, costs = np.transpose(closer or sorted(scan.items()))
    if not np.isfinite(costs).any():
        return chosen, chosen
    ceiling = costs[np.isfinite(costs)].min() + 20 * rise  # so that a divergence counts as a steep rise, not a wall
    nearness = np.exp(-(((positions[:, None] - positions) / (np.ptp(positions) / 8 or 1)) ** 2))
    smooth = nearness @ np.minimum(costs, ceiling) / nearness.sum(axis=1)
    rises = dict(zip(positions.tolist(), smooth - np.interp(chosen, positions, smooth), strict=True))
    if (lowest := min(scan.values())) < np.inf:
        beyond = {position: cost for position, cost in scan.items() if not positions[0] <= position <= positions[-1]}
        rises |= {position: min(cost - lowest, 20 * rise) for position, cost in beyond.items()}

    def end(side: int) -> float:
        last, last_rise = chosen, 0.0
        for position in sorted((position for position in rises if side * (position - chosen) > 0), reverse=side < 0):
            if rises[position] > rise:
                return float(last + (position - last) * (rise - last_rise) / (rises[position] - last_rise))
            last, last_rise = position, rises[position]
        return last

    return end(-1), end(1)
