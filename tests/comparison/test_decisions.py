"""The comparison on a made-up workload, whose truth is known."""

import math
from contextlib import nullcontext
from zlib import crc32

import numpy as np
import pytest

import downslope as ds
from downslope.comparison.contenders import field
from downslope.comparison.report.verdict import verdict_on
from downslope.comparison.running import Venue, run_comparison
from downslope.comparison.workers.pools import one_by_one
from downslope.comparison.workload import Effort, Outcome

USUAL = {"level": 1.0, "noise": 0.0, "steepness": 0.5, "best": 0.6, "seconds": 1.0, "swing": 0.0, "cliff": math.inf}


class Formula:
    """Each contender's loss is a parabola in the rate, falls with the length, and has noise of its own."""

    length, loss_name, maximize = 1000, "loss", False

    def __init__(self, traits, seed):
        self.traits, self.seed = {label: USUAL | own for label, own in traits.items()}, seed
        self.contenders = field({label: ds.AdamW() if label == "adamw" else ds.SGD() for label in traits}, search="lr")

    def run(self, job):
        own = self.traits[job.label]
        if job.seed % 2 == 0 and job.seed and job.point[0] > own["cliff"]:
            return Outcome(None, True, 0.0, 0.0)
        noise = np.random.default_rng([self.seed, crc32(repr(job).encode())]).normal()
        height = np.random.default_rng([self.seed, job.seed]).normal()
        cost = own["steepness"] * (job.point[0] - own["best"]) ** 2 + own["noise"] * noise + 0.3 * height
        cost += own["swing"] * (-1) ** job.seed
        seconds = own["seconds"] * job.length / self.length
        return Outcome(own["level"] * math.exp(cost) * self.length / job.length, False, seconds, seconds / job.length)

    def setting(self, job):
        return self.contenders[job.label].setting_at(job.point, job.length, 0)

    def steps(self, job):
        return job.length

    def expense(self, label, reruns):
        return reruns[0].seconds


def compared(seed=0, repeats=None, **traits):
    workload, effort = Formula(traits, seed), Effort(5, 8, 4, 20).unless_given(None, repeats)
    return run_comparison(workload, effort, Venue(1), lambda: nullcontext(one_by_one(workload)))[0]


def worded(results):
    return str(verdict_on(results, lambda doubt: f"It takes {doubt.runs:.0f} times the budget."))


def test_a_winner_is_chosen_and_its_saving_measured():
    results = compared(adamw={"noise": 0.01}, better={"level": 0.24, "seconds": 2, "noise": 0.01})
    saving = results.decision.saving
    assert (results.decision.choice, results.decision.reason) == ("better", "won")
    assert (saving.steps, saving.seconds, saving.full_steps, saving.full_seconds) == (250, 0.5, 1000, 1.0)
    assert "4.0 times fewer steps, 2.0 times sooner" in worded(results)


def test_of_equals_the_cheapest_is_chosen():
    results = compared(dear={"steepness": 0.02, "seconds": 3}, cheap={"steepness": 0.02, "level": 1.003})
    assert (results.best, results.decision.choice, results.decision.doubt) == ("dear", "cheap", None)
    assert "cheapest to run" in worded(results) and "equal to it within 1%" in worded(results)


def test_of_equals_at_one_cost_the_most_forgiving_is_chosen():
    results = compared(fussy={"steepness": 1}, easy={"steepness": 0.1, "level": 1.005})
    assert (results.decision.choice, results.decision.reason) == ("easy", "forgiving")
    easy = results.row("easy")
    assert math.log10(easy.lr_high / easy.lr_low) == pytest.approx(2 * (0.05 / 0.1) ** 0.5, rel=0.2)


def test_too_little_evidence_is_not_called_equality():
    results = compared(one={"noise": 0.2}, other={"noise": 0.2})
    assert len(results.tied) == 2 and not results.ranking[1].equal
    assert "not enough evidence" in worded(results) and results.decision.doubt.runs > 2


def test_reruns_go_to_those_in_doubt_unless_their_number_is_given():
    traits = {"a": {"noise": 0.05}, "b": {"noise": 0.05}, "c": {"level": 5}, "d": {"level": 9}}
    assert [row.reruns for row in compared(**traits).ranking] == [12, 12, 4, 4]
    assert [row.reruns for row in compared(repeats=6, **traits).ranking] == [6, 6, 6, 6]


def test_one_that_left_early_is_not_judged_by_how_hard_its_seeds_were():
    results = compared(a={"noise": 0.02}, b={"noise": 0.02}, out={"level": 3})
    assert results.row("out").reruns < results.method.repeats
    assert results.row("out").loss / results.ranking[0].loss == pytest.approx(3, rel=0.05)


def test_a_rate_that_held_in_the_search_but_not_in_the_reruns_is_lowered():
    results = compared(safe={}, lucky={"level": 0.5, "cliff": 0.5})
    lucky = results.row("lucky")
    assert results.tied == ["lucky"] and not lucky.diverged
    assert lucky.lr < ds.SGD().typical_lr * 10**0.5 < results.row("safe").lr


def test_a_tie_below_a_loser_comes_with_the_reason():
    results = compared(first={}, steady={"level": 1.1}, wild={"level": 1.15, "swing": 0.6})
    assert [(row.label, row.tied) for row in results.ranking] == [("first", True), ("steady", False), ("wild", True)]
    assert "wild ties though listed below steady" in worded(results)


@pytest.mark.parametrize(("noise", "steepness"), [(0.002, 3), (0.05, 0.3), (0.05, 3), (0.3, 3)])
def test_twins_whose_searches_try_other_rates_are_seldom_separated(noise, steepness):
    bests = np.random.default_rng(0).uniform(0, 1, (60, 2))
    twins = ([{"best": best, "noise": noise, "steepness": steepness} for best in pair] for pair in bests)
    separated = [len(compared(seed, a=a, b=b).tied) == 1 for seed, (a, b) in enumerate(twins)]
    assert sum(separated) <= 3
