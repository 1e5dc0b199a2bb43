"""Schedules against torch and optax, and at their edges."""

import math
import pickle

import jax
import numpy as np
import optax
import pytest
import torch
from torch.optim import lr_scheduler

import downslope as ds
from downslope import schedules as s

STEPS = 120

# The shortest of each kind.
SHORTEST = [
    s.cosine(0.1, 1),
    s.exponential(0.1, 1e-3),
    s.inverse_sqrt(0.1),
    s.inverse_time(0.1),
    s.join([0.1, s.linear(0.1, 1)], [1]),
    s.linear(0.1, 1),
    s.one_cycle(0.1, 1),
    s.per_epoch(s.linear(0.1, 1), updates=1),
    s.piecewise([0.1], []),
    s.polynomial(0.1, 1),
    s.scaled(s.linear(0.4, 1), 0.25),
    s.step(0.1, 1),
    s.warm_restarts(0.1, 1),
]
AWKWARD = [
    s.cosine(0.1, 2, warmup=1),
    s.one_cycle(0.1, 2, pct_start=0.5),
    s.one_cycle(0.1, 3),
    s.one_cycle(0.1, 10, pct_start=0),
    s.one_cycle(0.1, 10, pct_start=0.999),
    s.warm_restarts(0.1, 1, growth=2),
]


def rates(schedule, steps=STEPS):
    return [float(schedule(n)) for n in range(steps)]


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (s.step(0.1, 7, 0.5), "StepLR", {"step_size": 7, "gamma": 0.5}),
        (s.step(0.1, 50), "StepLR", {"step_size": 50}),
        (s.exponential(0.1, 0.97), "ExponentialLR", {"gamma": 0.97}),
        (s.piecewise([0.1, 0.01, 0.001], [10, 45]), "MultiStepLR", {"milestones": [10, 45]}),
        (s.linear(0.025, 30, end=0.1), "LinearLR", {"start_factor": 0.25, "total_iters": 30}),
        (s.polynomial(0.1, 80, 1.5), "PolynomialLR", {"total_iters": 80, "power": 1.5}),
        (s.cosine(0.1, STEPS, end=0.01), "CosineAnnealingLR", {"T_max": STEPS, "eta_min": 0.01}),
        (s.warm_restarts(0.1, 13), "CosineAnnealingWarmRestarts", {"T_0": 13}),
        (s.warm_restarts(0.1, 5, 3, 0.02), "CosineAnnealingWarmRestarts", {"T_0": 5, "T_mult": 3, "eta_min": 0.02}),
        (s.one_cycle(0.1, STEPS), "OneCycleLR", {}),
        (s.one_cycle(0.1, STEPS, 0.11, 5), "OneCycleLR", {"pct_start": 0.11, "div_factor": 5}),
        (s.one_cycle(0.1, STEPS, final_div_factor=20), "OneCycleLR", {"final_div_factor": 20}),
    ],
    ids=repr,
)
def test_follows_torch(ours, theirs, options):
    optimizer, expected = torch.optim.SGD([torch.zeros(1)], lr=0.1), []
    if theirs == "OneCycleLR":
        options = options | {"max_lr": 0.1, "total_steps": STEPS, "cycle_momentum": False}
    scheduler = getattr(lr_scheduler, theirs)(optimizer, **options)
    for _ in range(STEPS):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    np.testing.assert_allclose(rates(ours), expected, rtol=1e-10, atol=1e-17)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (s.cosine(0.1, 90, 9, 0.002), optax.warmup_cosine_decay_schedule(0.01, 0.1, 9, 90, 0.002)),
        (s.polynomial(0.1, 70, 3, 0.01), optax.polynomial_schedule(0.1, 0.01, 3, 70)),
        (s.linear(0.1, 70, 0.01), optax.linear_schedule(0.1, 0.01, 70)),
        (
            s.join([s.linear(0, 10, 0.1), 0.1, s.cosine(0.1, 50)], [10, 40]),
            optax.join_schedules(
                [optax.linear_schedule(0, 0.1, 10), lambda n: 0.1, optax.cosine_decay_schedule(0.1, 50)], [10, 40]
            ),
        ),
    ],
    ids=["cosine", "polynomial", "linear", "join"],
)
def test_follows_optax_past_the_end(ours, theirs):
    with jax.enable_x64():
        np.testing.assert_allclose(rates(ours), theirs(np.arange(float(STEPS))), rtol=1e-12, atol=1e-17)


def test_the_courses_decays():
    assert rates(s.inverse_time(0.6), 3) == pytest.approx([0.6, 0.3, 0.2])
    assert rates(s.inverse_time(0.6, decay=0.5, every=2), 5) == pytest.approx([0.6, 0.6, 0.4, 0.4, 0.3])
    assert rates(s.inverse_sqrt(0.6), 9) == pytest.approx(0.6 / np.sqrt(np.arange(1, 10)))
    warmed = s.inverse_sqrt(0.8, warmup=3)
    assert [*rates(warmed, 4), warmed(15)] == pytest.approx([0.2, 0.4, 0.6, 0.8, 0.4])


def test_every_schedule_is_tried_at_its_edges():
    assert {type(schedule).__name__ for schedule in SHORTEST} == set(s.__all__)


@pytest.mark.parametrize("schedule", SHORTEST + AWKWARD, ids=repr)
def test_is_finite_from_the_first_update_to_far_past_the_end(schedule):
    assert schedule(0) > 0
    assert all(0 <= schedule(n) <= 0.1 for n in (*range(12), 10**6, 10**15))


@pytest.mark.parametrize("schedule", SHORTEST, ids=repr)
def test_is_a_value(schedule):
    assert schedule == eval(repr(schedule), vars(s)) == pickle.loads(pickle.dumps(schedule))
    assert hash(schedule) == hash(schedule.replace())


def test_a_one_cycle_of_one_update_does_not_waste_it():
    assert s.one_cycle(0.1, 1)(0) >= 0.1 / 25


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: s.cosine(-0.1, 10), "lr must be"),
        (lambda: s.cosine(0.1, 0), "steps must be"),
        (lambda: s.cosine(0.1, 10, warmup=10), "includes the warm-up"),
        (lambda: s.linear(0.1, 2.5), "steps must be"),
        (lambda: s.exponential(0.1, 1.5), "decay must be"),
        (lambda: s.piecewise([0.1, 0.2], [3, 4]), "need 3 pieces"),
        (lambda: s.piecewise([0.1, math.nan], [3]), "rate must be"),
        (lambda: s.join([0.1, 0.2, 0.3], [4, 4]), "must increase"),
        (lambda: s.per_epoch(0.1), "must be a schedule"),
        (lambda: s.per_epoch(s.linear(0.1, 5))(0), "updates="),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_per_epoch_learns_the_length_of_an_epoch_unless_it_was_told():
    by_epoch = s.per_epoch(lambda epoch: epoch)
    assert rates(s.with_epoch_length(by_epoch, 2), 5) == [0, 0, 1, 1, 2]
    assert rates(s.with_epoch_length(by_epoch.replace(updates=3), 2), 5) == [0, 0, 0, 1, 1]
    assert rates(s.with_epoch_length(s.join([9, by_epoch], [1]), 2), 5) == [9, 0, 0, 1, 1]
    assert rates(s.with_epoch_length(s.scaled(by_epoch, 3), 2), 5) == [0, 0, 3, 3, 6]


def test_the_rate_reported_is_the_rate_applied_from_the_first_value_on():
    schedule, w = s.cosine(0.1, 8, warmup=2), np.zeros(1)
    optimizer = ds.Optimizer(w, ds.SGD(schedule))
    for n in range(10):
        w[0], reported = 0, optimizer.lr
        optimizer.step(np.ones(1))
        assert -w[0] == reported == schedule(n)
