import math

import pytest

from downslope.search.tuning import Point, at_edge, finalists, propose, ranked, round_sizes


def best_point(losses):
    return ranked(losses)[0]


def search(loss, trials=14):
    losses = {}
    for size in round_sizes(trials):
        losses |= {point: loss(*point) for point in propose(losses, size)}
    return losses


@pytest.mark.parametrize(("rate", "decay"), [(0.1, 1), (0.8, 2.4), (0.3, 0), (-3.2, 0), (4.4, 2)])
def test_the_search_finds_a_minimum_inside_or_far_outside_its_first_range(rate, decay):
    losses = search(lambda r, d: (r - rate) ** 2 + 0.2 * (d - decay) ** 2)
    assert len(losses) == 14 and not at_edge(best_point(losses), losses)
    assert best_point(losses) == pytest.approx((rate, decay), abs=0.5)


def test_the_range_of_decay_widens_too():
    assert best_point(search(lambda r, d: r**2 + (d - 4) ** 2, trials=16)).decay > 3


def test_the_search_backs_out_of_a_range_where_everything_diverges():
    assert best_point(search(lambda r, d: math.inf if r > -2.2 else (r + 3) ** 2)).rate == pytest.approx(-3, abs=0.3)


def test_a_rate_just_short_of_one_that_diverged_is_passed_over():
    losses = {Point(0, 1): 3.0, Point(0.25, 1): 2.0, Point(0.375, 1): 1.9, Point(0.5, 1): math.inf}
    assert best_point(losses) == Point(0.25, 1)


def test_the_finalists_are_not_all_one_lucky_spot():
    losses = {Point(rate, 1): 1 + abs(rate) for rate in (-1, -0.5, -0.125, 0, 0.125, 0.25, 1)} | {Point(0, 2): 3.0}
    assert finalists(losses) == [(0, 1), (0.25, 1), (-0.5, 1), (0, 2)]
