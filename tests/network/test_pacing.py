import numpy as np
import pytest

from downslope.network.pacing import Pacer, Turn


def slowdown(pacer, step_seconds, seconds, random):
    """Follow the pacer for a while on an imaginary machine, and compare it with the best number of threads."""
    spent = steps = 0
    while spent < seconds:
        threads, slices = pacer.turn
        taken = slices * step_seconds[threads] * random.uniform(0.95, 1.05)
        pacer.record(slices, taken)
        spent, steps = spent + taken, steps + slices
    return spent / steps / min(step_seconds.values())


@pytest.mark.parametrize("unit", [1e-6, 1e-3])
def test_the_threads_follow_the_machine_as_it_changes(unit):
    pacer, random = Pacer([1, 2, 4, 8], Turn(threads=8, slices=1)), np.random.default_rng(0)
    for times in ([15, 11, 14, 30], [15, 26, 40, 60], [16, 9, 5, 3]):
        step_seconds = {threads: time * unit for threads, time in zip(pacer.choices, times, strict=True)}
        assert slowdown(pacer, step_seconds, max(5, 30_000 * unit), random) < 1.07


def test_turns_stay_short_enough_for_an_interrupt():
    pacer = Pacer([1], Turn(threads=1, slices=5000))
    pacer.record(5000, 2.0)
    assert pacer.turn == (1, 50)
