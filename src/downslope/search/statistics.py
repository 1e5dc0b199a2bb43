"""Intervals that say when two contenders differ, and how sure a test score is."""

from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
# Reruns repeat their search's luck, which their scatter cannot show. Allowing for this many rivals, however small
# the field, keeps rules that are truly equal together at least 19 times in 20 (see benchmarks/verdicts.py).
_LEAST_RIVALS = 4
_WILD = 2.5  # robust deviations from the median


class Interval(NamedTuple):
    """An estimate, and the range in which the true value lies with 95% confidence."""

    value: float
    low: float
    high: float

    def exp(self) -> "Interval":
        """Return the interval of a quantity from the interval of its logarithm."""
        return Interval(*np.exp(self).tolist())


def over_repeats(values: np.ndarray, overlap: float, claims: int = 1) -> Interval:
    """Return the mean of one value per repeat, with an interval.

    Args:
        values: One from each repeat.
        overlap: Held-out rows over training rows. Repeats share rows, so more of them cannot shrink the variance
            below this share of one repeat's (Nadeau and Bengio, 2003).
        claims: How many such intervals must all hold at once (Bonferroni).
    """
    mean, repeats = float(values.mean()), len(values)
    half = _critical(repeats - 1, claims) * float(np.sqrt(values.var(ddof=1) * (1 / repeats + overlap)))
    return Interval(mean, mean - half, mean + half)


def paired_ratio(losses: np.ndarray, reference: np.ndarray, overlap: float, contenders: int) -> Interval:
    """Return the typical ratio of two contenders' losses on the same repeats.

    Any rival might have been the leader by luck, so the interval allows for all of them. A wild gap is pulled in,
    or a contender that lost every time, and once disastrously, would be rescued by its own variance.
    """
    gaps = np.log(losses / reference)
    centre, reach = np.median(gaps), _WILD * stats.median_abs_deviation(gaps, scale="normal")
    return over_repeats(gaps.clip(centre - reach, centre + reach), overlap, max(_LEAST_RIVALS, contenders - 1)).exp()


def over_rows(values: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return the mean of one value per row, where rows of a cluster may rise and fall together."""
    error, freedom = _clustered_error(values, clusters)
    mean, half = float(values.mean()), _critical(freedom) * error
    return Interval(mean, mean - half, mean + half)


def mean_loss(losses: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return `over_rows` on a logarithmic scale, which suits losses: positive, with a long upper tail."""
    mean, _, high = over_rows(losses, clusters)
    factor = float(np.exp(high / mean - 1)) if mean else 1.0
    return Interval(mean, mean / factor, mean * factor)


def proportion(hits: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return the share of hits with Wilson's interval, counting clustered rows for what they are worth."""
    share = float(hits.mean())
    error, freedom = _clustered_error(hits, clusters)
    rows = min(len(hits), share * (1 - share) / error**2) if error else freedom + 1
    prior = _critical(freedom) ** 2 / rows
    centre, half = share + prior / 2, float(np.sqrt(prior * share * (1 - share) + prior**2 / 4))
    low, high = (centre - half) / (1 + prior), (centre + half) / (1 + prior)
    return Interval(share, float(np.clip(low, 0, share)), float(np.clip(high, share, 1)))


def _clustered_error(values: np.ndarray, clusters: np.ndarray) -> tuple[float, int]:
    """Return the standard error of the mean, and its degrees of freedom."""
    numbers = np.unique(clusters, return_inverse=True)[1]
    totals = np.bincount(numbers if numbers.any() else np.arange(len(values)), values - values.mean())
    freedom = max(1, len(totals) - 1)
    return float(np.sqrt((totals**2).sum() * len(totals) / freedom) / len(values)), freedom


def _critical(freedom: int, claims: int = 1) -> float:
    return float(stats.t.isf((1 - CONFIDENCE) / 2 / claims, freedom))
