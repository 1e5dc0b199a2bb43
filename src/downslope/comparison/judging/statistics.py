"""Intervals that say when two contenders differ."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
_WILD = 3.7  # median deviations from the median, which is 2.5 standard ones


class Interval(NamedTuple):
    """An estimate, and the range in which the true value lies with 95% confidence."""

    value: float
    low: float
    high: float


class Variance(NamedTuple):
    """One source of doubt in an estimate, and the degrees of freedom with which it is known."""

    size: float
    freedom: float = np.inf


class Estimate(NamedTuple):
    """A mean over reruns, with three sources of doubt.

    Attributes:
        seeds: From the seeds that the reruns drew. More of them shrink it.
        rows: From the rows that they all share, which no number of reruns changes.
        search: From the luck of the search, which every rerun repeats.
    """

    value: float
    seeds: Variance
    rows: Variance
    search: float = 0.0

    @property
    def error(self) -> float:
        """The standard error."""
        return float(np.sqrt(self.seeds.size + self.rows.size + self.search))

    def reach(self, claims: float = 1) -> float:
        """Return half the width of the interval, if this many must all hold at once (Bonferroni).

        The allowance for the search is a generous bound rather than an estimate, so it is not widened again.
        """
        sampled = self.seeds.size + self.rows.size
        whole = self.error**2 or 1
        vagueness = sum((part.size / whole) ** 2 / part.freedom for part in (self.seeds, self.rows))
        freedom = 1 / max(vagueness, 1e-6)  # Satterthwaite
        return float(np.sqrt(critical(freedom, claims) ** 2 * sampled + critical(freedom) ** 2 * self.search))

    def interval(self, claims: float = 1) -> Interval:
        reach = self.reach(claims)
        return Interval(self.value, self.value - reach, self.value + reach)


def critical(freedom: float, claims: float = 1) -> float:
    """Return how many standard errors an interval reaches on each side."""
    return float(stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / claims))


def mean_of(costs: np.ndarray, blocks: np.ndarray) -> Estimate:
    """Return the mean of one cost for each rerun. `blocks` has a row for each too: see `Outcome`.

    The costs are clustered by rerun and by block of rows at once (Cameron, Gelbach and Miller, 2011).
    """
    mean, reruns = float(costs.mean()), len(costs)
    seeds = Variance(float(costs.var(ddof=1)) / reruns, reruns - 1)
    held = blocks != 0
    if (count := int(held.any(axis=0).sum())) < 2:
        return Estimate(mean, seeds, Variance(0.0))
    cells = blocks + held * ((costs - mean) / held.sum(axis=1).clip(min=1))[:, None]
    lasting = (cells.sum(axis=0) ** 2).sum() * count / (count - 1) - (cells**2).sum()
    return Estimate(mean, seeds, Variance(max(float(lasting), 0.0) / reruns**2, count - 1))


def typical_gap(gaps: np.ndarray, blocks: np.ndarray) -> Estimate:
    """Return `mean_of` the gaps between two contenders on the same seeds, with any wild one pulled in.

    Otherwise one that lost every time, and once disastrously, would be rescued by its own variance.
    """
    centre = np.median(gaps)
    reach = max(_WILD * np.median(np.abs(gaps - centre)), abs(centre))
    return mean_of(gaps.clip(centre - reach, centre + reach), blocks)
