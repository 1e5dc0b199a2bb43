"""The shape of the loss along one axis, from lines of trials that each had a seed of their own."""

from collections.abc import Sequence

import numpy as np

from downslope.rules.scanning import Line, best_of

_STEEP = 6.0  # times the typical rise: any more says where not to go, but nothing of where the bottom lies
_CLIFF = 15.0  # and a rise of this many, if it is also a large share of the loss, is as bad as diverging
_CLEARANCE = 0.75  # steps: a rate just short of a cliff is likely to go over it on another seed
_REACH = 1.5  # steps: positions further from the best count for less
_FADING = 0.75  # and so do earlier lines, which lay elsewhere on the other axes


def lowest_point(lines: Sequence[Line], step: float) -> float:
    """Return the bottom of a parabola through all the lines, since any one trial may have been lucky.

    Each line has a height of its own, which its seed decides.
    """
    last = lines[-1]
    centre = best_of(last, float(np.median(list(last))))
    highest = cliff_above(lines, centre) - _CLEARANCE * step
    usable = [line for line in _short_of_cliffs(lines) if len(line) > 1]
    if len({position for line in usable for position in line}) < 3:
        return min(centre, highest) if last[centre] < np.inf else centre - step
    offsets = np.array([position - centre for line in usable for position in line]) / step
    rises = np.concatenate(_rises(usable))
    rises = np.minimum(rises, _STEEP * _typical(rises))
    if not rises.any():
        return centre
    sizes = [len(line) for line in usable]
    ages = np.repeat(np.arange(len(usable))[::-1], sizes)
    weights = np.exp(-((offsets / _REACH) ** 2) / 4) * _FADING**ages
    design = np.column_stack([offsets**2, offsets, np.repeat(np.eye(len(usable)), sizes, axis=0)])
    curvature, slope, *_ = np.linalg.lstsq(design * weights[:, None], rises * weights)[0]

    candidates = np.linspace(min(last), max(last), 33)
    reach = (candidates - centre) / step
    return float(min(candidates[np.argmin(curvature * reach**2 + slope * reach)], highest))


def cliff_above(lines: Sequence[Line], centre: float) -> float:
    """Return the lowest position above `centre` at which a run diverged, or as good as did."""
    pairs = zip(lines, _short_of_cliffs(lines), strict=True)
    cliffs = [position for line, safe in pairs for position in line.keys() - safe.keys()]
    return min((position for position in cliffs if position > centre), default=np.inf)


def _short_of_cliffs(lines: Sequence[Line]) -> list[Line]:
    finite = [{position: loss for position, loss in line.items() if loss < np.inf} for line in lines]
    if not any(finite):
        return list(finite)
    rises = iter(_rises([line for line in finite if line]))
    heights = [next(rises) if line else np.zeros(0) for line in finite]
    positive = min(loss for line in finite for loss in line.values()) > 0
    limit = max(_CLIFF * _typical(np.concatenate(heights)), 0.3 * positive)
    return [
        {position: loss for (position, loss), rise in zip(line.items(), own, strict=True) if rise <= limit}
        for line, own in zip(finite, heights, strict=True)
    ]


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


def _typical(rises: np.ndarray) -> float:
    return float(np.quantile(rises[rises > 0], 0.5, method="lower")) if rises.any() else 0.0
