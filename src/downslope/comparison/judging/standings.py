"""Who leads on the reruns so far, who ties, and who is plainly out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from downslope.comparison.judging.scale import Scale
from downslope.comparison.judging.statistics import Estimate, Interval, mean_of, typical_gap
from downslope.comparison.workload import Outcome
from downslope.rules.scanning import Line

# A smaller gap than this is no reason to prefer a rule.
MARGIN = 0.01
# A gap this many times its interval's reach will not be undone by more reruns.
_PLAIN = 1.5
# The search's luck, set so that twins whose searches try different rates are separated less than 1 time in 20.
_MANY_LINES, _ONE_LINE, _STILL_FALLING = 0.2, 0.3, 0.6  # shares of the rise from a line's best cost to the others
_UNDER_A_CLIFF = 0.35  # of the fall over the step below it
_NOISINESS = 0.45


class Reruns(NamedTuple):
    """A contender's costs at its chosen setting, seed by seed, and what each block of rows added to them."""

    costs: np.ndarray
    blocks: np.ndarray

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], scale: Scale) -> "Reruns":
        costs = [scale.cost(run.loss) for run in outcomes]
        blocks = [run.blocks for run in outcomes]
        return cls(np.array(costs), np.array(blocks))


class Luck(NamedTuple):
    """How far a search may have missed its lowest cost, which every rerun then repeats.

    Attributes:
        coarseness: The variance that comes of trying only a few rates.
        noisiness: That which comes of noisy trials, as a share of the variance of a rerun's gap.
    """

    coarseness: float = 0.0
    noisiness: float = 0.0

    @classmethod
    def of(cls, lines: Sequence[Line]) -> "Luck":
        """Judge a search by its lines of costs along the rate."""
        if not lines:
            return cls()
        misses = [_miss(line, alone=len(lines) == 1) for line in lines]
        coarseness = float(np.mean(np.square(misses))) / len(lines)
        return cls(max(coarseness, _miss_under_a_cliff(lines) ** 2), _NOISINESS / len(lines))


def _miss_under_a_cliff(lines: Sequence[Line]) -> float:
    """Where the cost falls right up to a cliff, the seeds that went over it decide the rate, however many lines."""
    trials = [[line[position] for position in sorted(line)] for line in lines]
    if not any(costs[-1] > min(costs) + 1 for costs in trials):
        return 0.0
    falls = [costs[0] - costs[1] for costs in trials if len(costs) > 1 and max(costs[:2]) < np.inf]
    return _UNDER_A_CLIFF * max(float(np.median(falls or [0.0])), 0.0)


def _miss(line: Line, alone: bool) -> float:
    """Return by how much the true bottom may lie below what a line shows: more if it is steep, or still falling."""
    costs = sorted(cost for cost in line.values() if cost < np.inf)
    if len(costs) < 2:
        return 0.0
    nearest = costs[1] - costs[0]
    furthest = min(max(costs[:3]) - costs[0], 1 + nearest)
    if not alone:
        return _MANY_LINES * nearest
    if costs[0] in (line[min(line)], line[max(line)]):
        return _STILL_FALLING * max(nearest, furthest / 2)
    return _ONE_LINE * float(np.sqrt(nearest * furthest))


class Standings:
    """Compares each contender with the leader, on the seeds that both have run.

    Attributes:
        levels: Each contender's mean cost, best first. One that left early is put on the others' seeds by its gap.
        gaps: To the leader.
    """

    def __init__(self, reruns: Mapping[str, Reruns], luck: Mapping[str, Luck], scale: Scale) -> None:
        self.reruns, self.luck, self.scale = reruns, luck, scale
        most = max(len(own.costs) for own in reruns.values())
        anchor = min((own.costs for own in reruns.values() if len(own.costs) == most), key=np.mean)
        levels = {}
        for label, own in reruns.items():
            gaps = own.costs - anchor[: len(own.costs)]
            levels[label] = float(anchor.mean() + gaps.mean())
        self.levels = dict(sorted(levels.items(), key=lambda item: item[1]))
        self.leader, *self.rivals = self.levels
        noise = self._noise()
        self._misses = {label: luck[label].coarseness + luck[label].noisiness * noise[label] for label in reruns}
        self.gaps = {label: self.gap(label, self.leader) for label in self.levels}
        # Any rival but one that is plainly out might have led by luck. Only that side of each interval can mislead.
        self._claims = max(1, sum(not self.is_plainly_out(label) for label in self.rivals) / 2)

    def gap(self, label: str, other: str) -> Estimate:
        """Return how much higher one contender's cost is than another's."""
        gap = self._paired(label, other)[0]
        return gap if label == other else gap._replace(search=self._misses[label] + self._misses[other])

    def _paired(self, label: str, other: str) -> tuple[Estimate, int]:
        """Return the gap on the seeds that both have run, and their number."""
        ours, theirs = self.reruns[label], self.reruns[other]
        shared = min(len(ours.costs), len(theirs.costs))
        gaps, blocks = ours.costs[:shared] - theirs.costs[:shared], ours.blocks[:shared] - theirs.blocks[:shared]
        return typical_gap(gaps, blocks), shared

    def _noise(self) -> dict[str, float]:
        """Return how much the gap varies between two trials of each search: no more than that to any other rule."""
        variances = defaultdict(list)
        for pair in combinations(self.reruns, 2):
            gap, shared = self._paired(*pair)
            for label in pair if gap.seeds.size else ():
                variances[label].append(gap.seeds.size * shared)
        return {label: min(variances[label], default=0.0) for label in self.reruns}

    def level(self, label: str) -> Interval:
        """Return a contender's cost with its interval."""
        return mean_of(*self.reruns[label])._replace(value=self.levels[label]).interval()

    def reach(self, gap: Estimate) -> float:
        return gap.reach(self._claims)

    def interval(self, label: str) -> Interval:
        """Return a contender's gap to the leader with its interval.

        The gap discounts a wild rerun and the levels do not, so the interval is stretched to hold their difference.
        """
        value, low, high = self.gaps[label].interval(self._claims)
        plain = self.levels[label] - self.levels[self.leader]
        return Interval(value, min(low, plain), max(high, plain))

    def is_clear(self, gap: Estimate) -> bool:
        """Whether a gap is beyond both chance and the margin."""
        return gap.value >= MARGIN and gap.value > self.reach(gap)

    def is_equal(self, label: str) -> bool:
        """Whether a contender is known to be within the margin of the leader."""
        _, low, high = self.interval(label)
        return max(-low, high) <= MARGIN

    def is_plainly_out(self, label: str) -> bool:
        gap = self.gaps[label]
        return gap.value > max(MARGIN, _PLAIN * gap.reach(max(1, len(self.rivals))))

    @property
    def tied(self) -> list[str]:
        """Those that cannot be told from the leader, itself first."""
        return [label for label, gap in self.gaps.items() if not self.is_clear(gap)]
