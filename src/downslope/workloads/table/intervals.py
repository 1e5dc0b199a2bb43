"""How sure a test score is."""

import numpy as np

from downslope.comparison.judging.statistics import Interval, critical

_HEAVIEST = 0.95
_CAUTION = 2.5  # with these, intervals held 19 times in 20 on simulated log-normal and Student's errors


def over_rows(values: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return the mean of one value per row, where rows of a cluster may rise and fall together."""
    error, freedom = _clustered_error(values, clusters)
    mean, half = float(values.mean()), critical(freedom) * error
    return Interval(mean, mean - half, mean + half)


def mean_loss(losses: np.ndarray, clusters: np.ndarray, familiar: np.ndarray) -> Interval:
    """Return `over_rows` on a logarithmic scale, which suits losses, with room for those too rare to have come up.

    `familiar` are the losses of other rows. They flatter a model that has trained on them, but not in the far tail.
    """
    mean, _, high = over_rows(losses, clusters)
    factor = float(np.exp(high / mean - 1)) if mean else 1.0
    return Interval(mean, mean / factor, mean * factor + _unseen(losses, familiar))


def _unseen(losses: np.ndarray, familiar: np.ndarray) -> float:
    """Return how much losses beyond the test's largest may add to the mean: those seen elsewhere, and rarer ones."""
    everywhere = np.sort(np.concatenate([losses, familiar]))
    tail = everywhere[-max(5, round(len(everywhere) ** 0.5 / 2)) :]
    if not tail[0]:
        return 0.0
    # Hill's estimate of how heavy the tail is. As it nears 1, ever more of the mean lies beyond any sample.
    heaviness = min(float(np.log(tail[1:] / tail[0]).mean()), _HEAVIEST)
    seen = (everywhere - losses.max()).clip(min=0).sum()
    rarer = everywhere[-1] * heaviness / (1 - heaviness)
    return float(_CAUTION * (seen + rarer) / len(everywhere))


def proportion(hits: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return the share of hits with Wilson's interval, counting clustered rows for what they are worth."""
    share = float(hits.mean())
    error, freedom = _clustered_error(hits, clusters)
    rows = min(len(hits), share * (1 - share) / error**2) if error else freedom + 1
    prior = critical(freedom) ** 2 / rows
    centre = share + prior / 2
    half = float(np.sqrt(prior * share * (1 - share) + prior**2 / 4))
    low, high = (centre - half) / (1 + prior), (centre + half) / (1 + prior)
    return Interval(share, float(np.clip(low, 0, share)), float(np.clip(high, share, 1)))


def _clustered_error(values: np.ndarray, clusters: np.ndarray) -> tuple[float, int]:
    """Return the standard error of the mean, and its degrees of freedom."""
    numbers = np.unique(clusters, return_inverse=True)[1]
    if not numbers.any():  # one cluster says nothing of the spread, so each row stands alone
        numbers = np.arange(len(values))
    totals = np.bincount(numbers, values - values.mean())
    freedom = max(1, len(totals) - 1)
    return float(np.sqrt((totals**2).sum() * len(totals) / freedom) / len(values)), freedom
