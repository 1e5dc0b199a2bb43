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


def test_a_second_core_is_not_judged_while_it_warms_up():
    pacer, busy, steps = Pacer([1, 2], Turn(threads=1, slices=1)), 0.0, {1: 0, 2: 0}
    for _ in range(40):
        threads, slices = pacer.turn
        step = 65e-6 if threads == 1 else 80e-6 if busy < 0.003 else 50e-6
        pacer.record(slices, slices * step)
        busy = busy + slices * step if threads == 2 else 0.0
        steps[threads] += slices
    assert steps[2] > 4 * steps[1]


def test_turns_stay_short_enough_for_an_interrupt():
    pacer = Pacer([1], Turn(threads=1, slices=5000))
    pacer.record(5000, 2.0)
    assert pacer.turn == (1, 50)
