"""How much the rate matters to a contender: the loss along it, and the range that is nearly as good as the best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from downslope.comparison.judging.scale import Scale
from downslope.comparison.results import Tried
from downslope.comparison.search.axes import DECAY, RATE
from downslope.comparison.tournament import Tournament
from downslope.rules.scanning import Line, best_of

FORGIVEN = 0.05  # a rate is good enough while its loss is within this of the best
_CLIFF = 1.0  # the rise that stands for a divergence, so that the range ends a little way towards one

Trials = Sequence[tuple[float, float]]  # positions in order, with their costs


class Leeway(NamedTuple):
    """The search's runs along the rate, and the lowest and highest good rate, if it was searched over a range."""

    search: list[Tried]
    low: float | None = None
    high: float | None = None


def leeway_of(tournament: Tournament, scale: Scale, label: str) -> Leeway:
    """Return what a contender's search showed of its rate."""
    tuner, chosen = tournament.tuners[label], tournament.reruns(label)[0]
    axes = tournament.workload.contenders[label].axes
    if RATE.name not in tuner.scans:
        return Leeway([])
    rate, *others = tuner.point
    decay_level = dict(zip((axis.name for axis in axes), tuner.point, strict=True)).get(DECAY.name, 0.0)

    def tried(position: float, cost: float = np.inf, short: bool = False) -> Tried:
        setting = tournament.workload.setting(chosen._replace(point=(position, *others)))
        loss = scale.loss(cost) if cost < np.inf else None
        return Tried(lr=setting.lr, weight_decay=setting.weight_decay, decay_level=decay_level, loss=loss, short=short)

    scan = scale.costs_of(tuner.scans[RATE.name])
    closer = _levelled([scale.costs_of(line) for line in tuner.lines[RATE.name]])
    search = [tried(*trial, short=True) for trial in sorted(scan.items())]
    search += [tried(*trial) for trial in closer]
    if axes[0].choices:
        return Leeway(search)
    low, high = np.clip(floor_of(scan, closer, rate), axes[0].low, axes[0].high).tolist()
    return Leeway(search, tried(low).lr, tried(high).lr)


def floor_of(scan: Line, closer: Trials, chosen: float) -> tuple[float, float]:
    """Return the stretch around `chosen` in which the cost stays within `FORGIVEN` of its own.

    The closer look says how the cost runs as far as it went. Beyond that the short runs do, with their best moved
    onto the chosen position.
    """
    rises = _smoothed_rises(closer, chosen)
    near = [chosen, *rises]
    # Short runs that come out exactly level have not learned enough to tell rates apart.
    if (lowest := min(scan.values())) < np.inf and list(scan.values()).count(lowest) == 1:
        shift = chosen - best_of(scan, chosen)
        moved = {position + shift: min(cost - lowest, _CLIFF) for position, cost in scan.items()}
        rises |= {position: rise for position, rise in moved.items() if not min(near) <= position <= max(near)}

    def end(side: int) -> float:
        last, last_rise = chosen, 0.0
        beyond = [position for position in rises if side * (position - chosen) > 0]
        for position in sorted(beyond, reverse=side < 0):
            if rises[position] > FORGIVEN:
                return float(np.interp(FORGIVEN, [last_rise, rises[position]], [last, position]))
            last, last_rise = position, rises[position]
        return last

    return end(-1), end(1)


def _smoothed_rises(trials: Trials, chosen: float) -> dict[float, float]:
    if not any(cost < np.inf for _, cost in trials):
        return {}
    positions, costs = np.transpose(trials)
    bandwidth = np.ptp(positions) / 8 or 1
    nearness = np.exp(-np.square((positions[:, None] - positions) / bandwidth))
    smooth = nearness @ np.minimum(costs, costs.min() + _CLIFF) / nearness.sum(axis=1)
    return dict(zip(positions.tolist(), (smooth - np.interp(chosen, positions, smooth)).tolist(), strict=True))


def _levelled(lines: Sequence[Line]) -> Trials:
    """Return the trials of all the lines, without the height that each line owes to its seed."""
    floors = np.array([np.mean(sorted(line.values())[:2]) for line in lines])
    known, shifts = np.isfinite(floors), np.zeros(len(lines))
    if known.any():
        shifts[known] = floors[known].mean() - floors[known]
    shifted = zip(lines, shifts.tolist(), strict=True)
    return sorted((position, cost + shift) for line, shift in shifted for position, cost in line.items())
