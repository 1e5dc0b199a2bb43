import numpy as np
import pytest
from scipy import stats

from downslope.workloads.table.intervals import mean_loss, over_rows, proportion


def test_for_independent_rows_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=12)
    assert over_rows(values, np.arange(12))[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("hits", [0, 170, 200])
def test_accuracy_has_wilsons_interval(hits):
    expected = stats.binomtest(hits, 200).proportion_ci(method="wilson")
    assert proportion(np.arange(200) < hits, np.arange(200))[1:] == pytest.approx(expected, abs=1e-3)


def test_intervals_cover_the_truth_when_rows_come_in_clusters():
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    samples = rng.exponential(size=(300, 30))[:, clusters] * rng.exponential(size=(300, 600))
    covered = [low <= 1 <= high for _, low, high in (mean_loss(sample, clusters, sample[:0]) for sample in samples)]
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    ("errors", "widest"), [(stats.norm(), 1.25), (stats.t(3.5), 3), (stats.lognorm(1.3), 12), (stats.pareto(2.7), 8)]
)
def test_intervals_cover_the_truth_under_heavy_tails_and_stay_narrow_under_light_ones(errors, widest):
    squares = errors.rvs((300, 2000), random_state=0) ** 2
    found, low, high = np.transpose([mean_loss(row[:400], np.arange(400), row[400:]) for row in squares])
    assert np.mean((low <= errors.moment(2)) & (errors.moment(2) <= high)) >= 0.93
    assert np.median(high / found) < widest
