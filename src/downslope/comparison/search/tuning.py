"""One contender's search: short runs to find the valley, then full ones across it, one axis at a time."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence

from downslope.comparison.search.axes import DECAY, RATE, Axis, Point
from downslope.comparison.search.valleys import best_choice, cliff_above, lowest_point
from downslope.comparison.workload import Job
from downslope.rules.scanning import Line, beside_best, best_of

# Yields the jobs that it wants next, and is sent their losses: lower is better, and infinite if the run diverged.
Asking = Generator[list[Job], list[float], None]

_SHORTENING = 5
_NOTICEABLE = 0.02
_GLANCED_DECAY = DECAY._replace(high=2.0)  # short runs are too poor a judge of a stronger one
_MEASURED_DECAY = DECAY._replace(scan=(1.0, 2.0, 0.0))
_BLOW_UP = 10
_LINE = 3  # the runs in a closer look


def short_length(length: int) -> int:
    """Return the length of the first look's runs."""
    return max(length // _SHORTENING, min(length, 4))


class Tuner:
    """Spends a budget, in full runs, on finding a contender's best point.

    Attributes:
        point: The best so far.
        scans: For each axis by name, the losses of its first look.
        lines: For each axis by name, those of each closer look.
    """

    def __init__(self, label: str, axes: Sequence[Axis], length: int, budget: float) -> None:
        self._label, self._axes, self._length = label, axes, length
        self._left = math.floor(budget * length)
        self._losses: dict[Job, float] = {}
        self.point: Point = tuple(axis.scan[0] for axis in axes)
        self.scans: dict[str, Line] = {}
        self.lines: dict[str, list[Line]] = defaultdict(list)

    def search(self) -> Asking:
        """Look along each axis with short runs, then go round the axes again and again with full ones."""
        if not self._axes:
            return
        ample = self._left >= 2 * _LINE * len(self._axes) * self._length
        for index, axis in enumerate(self._axes):
            # Short runs hardly overfit, so they judge a decay only when nothing better is affordable. It is settled
            # before the rate moves again, or too high a rate might be taken for the cure.
            if axis == DECAY and ample:
                yield from self._scan(index, _MEASURED_DECAY, self._length)
            else:
                yield from self._scan(index, _GLANCED_DECAY if axis == DECAY else axis, short_length(self._length))
        short = short_length(self._length)
        length = self._length
        if self._left < _LINE * length:  # then as many short runs long as one line can afford
            length = self._left // (_LINE * short) * short
        if length <= short < self._length or not length:
            return
        seed = 1
        while self._left >= _LINE * length:
            centre = self.point
            for index in range(len(self._axes)):
                yield from self._look_closer(centre, index, seed, length)
            if not any(job.seed == seed for job in self._losses):
                return
            seed += 1

    def retreat(self, losses: Sequence[float]) -> bool:
        """Lower the rate, and say so, if these losses at the best point show that it lies on a cliff."""
        tried = [loss for line in self.rate_lines() for loss in line.values() if loss < math.inf]
        if not tried or self.point[0] <= self._axes[0].low:
            return False
        if max(losses) < max(tried) + _BLOW_UP * (abs(min(tried)) + max(tried) - min(tried)):
            return False
        self._move(0, self.point[0] - self._axes[0].step)
        return True

    def rate_lines(self) -> list[Line]:
        """Return the lines that decided the rate, if it was searched over a range."""
        if RATE.name not in self.scans or self._axes[0].choices:
            return []
        return self.lines[RATE.name] or [self.scans[RATE.name]]

    def _scan(self, index: int, axis: Axis, length: int) -> Asking:
        """Step outwards while the best trial is at an edge, then close any wide space beside it."""
        line: dict[float, float] = {}
        # Enough is kept for a glance along each later axis, and for a closer look: the decay must not shorten that.
        glances = sum(len(later.scan) - 1 for later in self._axes[index + 1 :])
        closer = _LINE * self._length
        if self._axes[index] != DECAY:
            closer = min(closer // 2, self._left // 3)
        reserve = glances * short_length(self._length) + closer
        positions = list(axis.scan)
        while positions := self._affordable(self.point, index, positions, 0, length, reserve * bool(line)):
            line |= yield from self._try(self.point, index, positions, 0, length)
            positions = [] if axis.choices else beside_best(line, axis.scan, axis.step, axis.low, axis.high)
        if line:
            self.scans[axis.name] = line
            best, usual = best_of(line, axis.scan[0]), axis.scan[0]
            # A decay that does nothing for a short run may yet harm a long one.
            idle = axis == _GLANCED_DECAY and math.isclose(line[best], line[usual], rel_tol=_NOTICEABLE)
            self._move(index, usual if idle else best)

    def _look_closer(self, centre: Point, index: int, seed: int, length: int) -> Asking:
        axis, middle = self._axes[index], centre[index]
        positions = list(axis.scan) if axis.choices else _around(axis, middle, self.lines[axis.name])
        if self._affordable(centre, index, positions, seed, length) != positions:
            return
        if axis.choices or self.lines[axis.name]:
            line = yield from self._try(centre, index, positions, seed, length)
        else:
            # The short runs are only a guide, so the third run goes on whichever side the first two point to.
            line = yield from self._try(centre, index, positions[:2], seed, length)
            lower, upper = positions[:2]
            falls_downwards = line[lower] < line[upper] or line[upper] == math.inf
            below = lower - axis.step
            onward = below if falls_downwards and below >= axis.low else positions[2]
            line |= yield from self._try(centre, index, [onward], seed, length)
        lines = self.lines[axis.name]
        lines.append(line)
        self._move(index, best_choice(lines) if axis.choices else lowest_point(lines, axis.step))

    def _affordable(
        self, centre: Point, index: int, positions: list[float], seed: int, length: int, reserve: int = 0
    ) -> list[float]:
        """Return as many of the positions as can be paid for. One that has been run already is free."""
        left = self._left - reserve
        for count, job in enumerate(self._jobs(centre, index, positions, seed, length)):
            left -= length * (job not in self._losses)
            if left < 0:
                return positions[:count]
        return positions

    def _try(
        self, centre: Point, index: int, positions: list[float], seed: int, length: int
    ) -> Generator[list[Job], list[float], dict[float, float]]:
        jobs = self._jobs(centre, index, positions, seed, length)
        if new := [job for job in jobs if job not in self._losses]:
            self._left -= length * len(new)
            self._losses |= zip(new, (yield new), strict=True)
        return {position: self._losses[job] for position, job in zip(positions, jobs, strict=True)}

    def _jobs(self, centre: Point, index: int, positions: Iterable[float], seed: int, length: int) -> list[Job]:
        return [Job(self._label, _moved(centre, index, position), seed, length) for position in positions]

    def _move(self, index: int, position: float) -> None:
        axis = self._axes[index]
        self.point = _moved(self.point, index, min(max(position, axis.low), axis.high))


def _moved(point: Point, index: int, position: float) -> Point:
    return (*point[:index], round(position, 6), *point[index + 1 :])


def _around(axis: Axis, middle: float, earlier: Sequence[Line]) -> list[float]:
    """Return three positions about a step apart, as nearly centred on `middle` as the axis's ends allow."""
    middle = min(max(middle, axis.low + axis.step), axis.high - axis.step)
    room = cliff_above(earlier, middle) - middle  # going just short of a cliff finds out where it begins
    return [middle - axis.step, middle, middle + min(axis.step, max(0.6 * room, axis.step / 4))]
