import numpy as np
import pytest
from scipy import stats

from downslope.comparison.judging.standings import Luck, Reruns, Standings
from downslope.comparison.judging.statistics import mean_of, typical_gap


def no_rows(values):
    return np.zeros((len(values), 0))


def test_without_rows_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_of(values, no_rows(values)).interval()[1:] == pytest.approx(expected)


def cross_validated(rng, of_rows, of_seeds, deals, rows=400):
    """Return the gaps of reruns that hold out each row once in every deal, and their parts by block. The truth is 0."""
    lasting, gaps, blocks = of_rows * rng.normal(size=rows), [], []
    for _ in range(deals):
        for held in rng.permutation(rows).reshape(5, -1):
            differences = lasting[held] + rng.normal(size=len(held))
            gaps.append(differences.mean() + of_seeds * rng.normal())
            blocks.append(np.bincount(held % 40, differences - differences.mean(), 40) / len(held))
    return np.array(gaps), np.array(blocks)


@pytest.mark.parametrize(("of_rows", "of_seeds"), [(0, 0.2), (1, 0.1), (3, 0)])
def test_intervals_cover_the_truth_whether_the_rows_or_the_seeds_decide(of_rows, of_seeds):
    rng = np.random.default_rng(0)
    intervals = [mean_of(*cross_validated(rng, of_rows, of_seeds, deals=3)).interval() for _ in range(300)]
    assert 0.93 <= np.mean([low <= 0 <= high for _, low, high in intervals]) < 0.995


def test_more_reruns_remove_the_seeds_noise_but_not_the_rows():
    def error(of_rows, deals):
        rng = np.random.default_rng(0)
        return np.mean([mean_of(*cross_validated(rng, of_rows, 0.2, deals)).error for _ in range(20)])

    assert error(0, deals=18) == pytest.approx(error(0, deals=2) / 3, rel=0.25)
    assert error(3, deals=18) > 0.9 * 3 / 400**0.5


def test_one_disaster_among_equal_reruns_shows_in_the_interval():
    steady = np.random.default_rng(0).normal(0, 0.001, (2, 10))
    steady[1, 0] += 5
    reruns = {label: Reruns(costs, no_rows(costs)) for label, costs in zip("ab", steady, strict=True)}
    standings = Standings(reruns, dict.fromkeys(reruns, Luck()), None)
    assert standings.interval("b").high == pytest.approx(0.5, abs=0.01) and not standings.is_equal("b")


def test_losing_disastrously_does_not_earn_a_tie():
    gaps = np.log([1.2, 1.22, 1.18, 1.25, 1.19, 1.21, 1.23, 1.17, 300, 300])
    assert typical_gap(gaps, no_rows(gaps)).interval(claims=8).low > 0
