import numpy as np
import pytest
from scipy import stats

from downslope.search.statistics import mean_loss, over_repeats, over_rows, paired_ratio, proportion


def test_without_overlap_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert over_repeats(values, overlap=0)[1:] == pytest.approx(expected)
    assert over_rows(values, np.arange(12))[1:] == pytest.approx(expected)


@pytest.mark.parametrize(("gap", "least", "most"), [(0, 0, 0.05), (4, 0.9, 1)])
def test_equals_are_seldom_separated_and_a_wide_gap_nearly_always(gap, least, most):
    rng = np.random.default_rng(0)
    # A tenth of the variance is shared by all the repeats, as when splits overlap.
    noise = 0.1**0.5 * rng.normal(size=(400, 1)) + 0.9**0.5 * rng.normal(size=(400, 10))
    intervals = [paired_ratio(np.exp(0.01 * (gap + gaps)), np.ones(10), 0.25, contenders=2) for gaps in noise]
    assert least <= np.mean([not low <= 1 <= high for _, low, high in intervals]) <= most


def test_more_rivals_widen_the_interval():
    losses = np.exp(np.random.default_rng(0).normal(size=10))
    assert paired_ratio(losses, np.ones(10), 0.25, 9).high > paired_ratio(losses, np.ones(10), 0.25, 2).high


def test_losing_disastrously_does_not_earn_a_tie():
    losses = np.array([1.2, 1.22, 1.18, 1.25, 1.19, 1.21, 1.23, 1.17, 300, 300])
    assert paired_ratio(losses, np.ones(10), 0.25, contenders=9).low > 1


@pytest.mark.parametrize("hits", [0, 170, 200])
def test_accuracy_has_wilsons_interval(hits):
    expected = stats.binomtest(hits, 200).proportion_ci(method="wilson")
    assert proportion(np.arange(200) < hits, np.arange(200))[1:] == pytest.approx(expected, abs=1e-3)


def test_intervals_cover_the_truth_when_rows_come_in_clusters():
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    samples = rng.exponential(size=(300, 30))[:, clusters] * rng.exponential(size=(300, 600))
    covered = [low <= 1 <= high for _, low, high in (mean_loss(sample, clusters) for sample in samples)]
    assert 0.9 < np.mean(covered) < 0.99
