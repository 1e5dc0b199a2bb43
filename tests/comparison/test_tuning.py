import math

import numpy as np
import pytest

from downslope.comparison.judging.leeway import floor_of
from downslope.comparison.search.axes import DECAY, RATE, wanted_axes
from downslope.comparison.search.tuning import Tuner
from downslope.comparison.search.valleys import lowest_point

LENGTH = 100


def tuned(loss, budget=5, axes=(RATE, DECAY)):
    """Run a search on a function of a job, and return the tuner and the jobs."""
    tuner, jobs = Tuner("any", axes, LENGTH, budget), []
    search = tuner.search()
    asked = next(search, [])
    while asked:
        jobs += asked
        try:
            asked = search.send([loss(job) for job in asked])
        except StopIteration:
            break
    return tuner, jobs


def bowl(rate, decay=0.0, height=1.0):
    return lambda job: height + (job.point[0] - rate) ** 2 + 0.2 * (job.point[1] - decay) ** 2


@pytest.mark.parametrize("rate", [-3.2, -0.4, 0.5, 1.1, 4.4])
@pytest.mark.parametrize("height", [1.0, -7.0])
def test_five_runs_find_a_rate_inside_or_far_outside_the_first_range(rate, height):
    assert tuned(bowl(rate, height=height))[0].point[0] == pytest.approx(rate, abs=0.25)


@pytest.mark.parametrize("budget", [1, 2.5, 4.8, 5, 12, 33])
@pytest.mark.parametrize("rate", [0.5, -6, 9])
def test_a_search_never_costs_more_than_its_budget_and_uses_most_of_it(budget, rate):
    spent = sum(job.length for job in tuned(bowl(rate, 2), budget)[1]) / LENGTH
    assert max(budget - 3, 0.6 * budget) <= spent <= budget


def test_a_larger_budget_finds_the_decay_too():
    assert tuned(bowl(0.8, 3.4), budget=17)[0].point == (pytest.approx(0.8, abs=0.1), pytest.approx(3.4, abs=0.5))


def test_longer_runs_may_want_a_lower_rate_than_the_short_ones():
    tuner, _ = tuned(lambda job: bowl(1.0 if job.length < LENGTH else 0.6)(job))
    assert tuner.point[0] == pytest.approx(0.6, abs=0.1)


def test_the_search_backs_out_of_a_range_where_everything_diverges():
    tuner, _ = tuned(lambda job: math.inf if job.point[0] > -2.2 else bowl(-3)(job))
    assert tuner.point[0] == pytest.approx(-3, abs=0.3)


def test_a_plateau_that_slopes_down_towards_tiny_rates_is_left_upwards():
    tuner, _ = tuned(lambda job: 1 + 1e-5 * 2 ** job.point[0] - 0.9 * math.exp(-3 * (job.point[0] - 3.4) ** 2))
    assert tuner.point[0] == pytest.approx(3.4, abs=0.25)


def test_a_level_score_is_left_for_the_rates_just_under_the_cliff():
    def error_rate(job):
        learned = job.length == LENGTH and job.point[0] > 1.6
        return 0.5 if job.point[0] > 2.6 else 0.04 if learned else 0.11

    assert 1.6 < tuned(error_rate)[0].point[0] < 2.6


def test_the_height_that_a_seed_gives_its_runs_does_not_mislead():
    tuner, _ = tuned(lambda job: bowl(0.9, 1.5)(job) * (1 + 5 * (job.seed % 2)), budget=22)
    assert tuner.point == pytest.approx((0.9, 1.5), abs=0.1)


def test_a_parabola_through_noisy_trials_beats_the_best_of_them():
    rng, misses = np.random.default_rng(0), []
    for _ in range(200):
        lines = [{x: math.exp(x**2 + 0.05 * rng.normal()) for x in (-0.2, 0.05, 0.3)} for _ in range(4)]
        luckiest = min((loss, x) for line in lines for x, loss in line.items())[1]
        misses.append((lowest_point(lines, 0.25) ** 2, luckiest**2))
    fitted, single = np.mean(misses, axis=0)
    assert fitted < 0.75 * single


def test_a_rate_just_short_of_one_that_diverged_is_passed_over():
    assert lowest_point([{0.0: 3.0, 0.25: 2.0, 0.5: math.inf}], 0.25) <= 0.25


def test_choices_are_all_tried_and_ranges_kept():
    axes = wanted_axes({"kind": ["a", "b", "c", "d"], "lr": (1e-4, 1e-2)})
    tuner, jobs = tuned(lambda job: 2 - job.point[0] + (job.point[2] != 3), 12, axes)
    assert (axes[0].value(tuner.point[0]), axes[2].value(tuner.point[2])) == (1e-2, "d")
    assert all(0 <= job.point[0] <= 1 for job in jobs)


def test_the_floor_of_a_valley_ends_where_the_cost_has_risen_enough():
    scan = {x: 0.2 * x**2 + 1 for x in (-1.5, -0.75, -0.375, 0.0, 0.375, 0.75)}
    closer = [(x, 0.2 * x**2) for x in (-0.25, 0.0, 0.25)]
    assert floor_of(scan, closer, 0.0) == pytest.approx((-0.5, 0.5), abs=0.05)
