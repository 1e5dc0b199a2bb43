"""An `Optimizer` keeps its parameters within bounds, whatever the rule."""

import pickle

import numpy as np
import pytest

import downslope as ds
from downslope.rules import RULES

TARGET = np.array([[3.0, -0.5, 0.2], [-4.0, 0.7, 9.0]])
HIGH = np.array([1.0, np.inf, 0.5])


def descend(optimizer, steps):
    for _ in range(steps):
        optimizer.step(optimizer.params - TARGET)


@pytest.mark.parametrize("kind", RULES.values(), ids=RULES)
def test_every_rule_stays_inside_and_finds_the_lowest_point_there(kind):
    lr = 10 * kind().typical_lr if kind().typical_lr < 0.05 else 1.0
    w, rule = np.full((2, 3), 0.1), kind(lr=ds.schedules.cosine(lr, 2000), weight_decay=0)
    optimizer = ds.Optimizer(w, rule, bounds=(-1, HIGH), average=0.5)
    for _ in range(100):
        descend(optimizer, 20)
        for point in (w, optimizer.evaluation_weights()):
            np.testing.assert_array_equal(point, np.clip(point, -1, HIGH))
    np.testing.assert_allclose(optimizer.evaluation_weights(), np.clip(TARGET, -1, HIGH), atol=0.01)


@pytest.mark.parametrize("order", "CF")
def test_a_step_is_the_unbounded_step_and_then_a_clip(order):
    ours, plain = (np.zeros((2, 3), order=order) for _ in range(2))
    bounded, free = ds.Optimizer(ours, ds.Adam(0.3), bounds=(-1, HIGH)), ds.Optimizer(plain, ds.Adam(0.3))
    for _ in range(30):
        descend(bounded, 1)
        descend(free, 1)
        np.clip(plain, -1, HIGH, out=plain)
    np.testing.assert_allclose(ours, plain, rtol=1e-14)


def test_schedule_free_leaves_a_bound_as_soon_as_the_gradient_turns():
    optimizer = ds.Optimizer(w := np.zeros(1), ds.ScheduleFreeAdamW(0.1), bounds=(None, 1))
    for _ in range(1000):
        optimizer.step(-np.ones(1))
    assert optimizer.evaluation_weights() == 1
    optimizer.step(np.ones(1))
    assert w == pytest.approx(0.99, abs=1e-3)


def test_nested_bounds_may_cover_a_branch_or_leave_it_open():
    params = {"layers": [np.zeros(2), np.zeros(2)], "scale": np.array(5.0), "free": np.zeros(1)}
    optimizer = ds.Optimizer(params, ds.SGD(1.0), bounds=(None, {"layers": [1, [None, 2]], "scale": 3}))
    assert params["scale"] == 3
    optimizer.step({"layers": [np.full(2, -9.0)] * 2, "scale": -9.0, "free": np.full(1, -9.0)})
    assert np.hstack([*params["layers"], params["scale"], params["free"]]).tolist() == [1, 1, 9, 2, 3, 9]


def test_bounds_that_float32_cannot_hold_are_rounded_inwards():
    w = np.zeros(2, np.float32)
    ds.Optimizer(w, ds.SGD(1.0), bounds=(-0.1, 0.1)).step(np.array([1, -1], np.float32))
    assert all(0.0999999 < abs(value) <= 0.1 for value in w.tolist())


def test_bounds_belong_to_the_optimizer_and_not_to_its_state():
    first = ds.Optimizer(np.zeros((2, 3)), ds.Momentum(0.5), bounds=(None, HIGH))
    descend(first, 3)
    copy = pickle.loads(pickle.dumps(first))
    wider = ds.Optimizer(first.params.copy(), ds.Momentum(0.5), bounds=(None, 2 * HIGH))
    wider.load_state_dict(first.state_dict())
    ds.Optimizer(np.zeros((2, 3)), ds.Momentum(0.5)).load_state_dict(first.state_dict())
    for optimizer, high in ((copy, 0.5), (wider, 1)):
        with pytest.raises(ds.NonFiniteError):
            optimizer.step(TARGET * np.nan)
        descend(optimizer, 3)
        assert optimizer.params[1, 2] == high


@pytest.mark.parametrize(
    ("params", "bounds", "message"),
    [
        (np.zeros(3), (1, 0), "bounds of 'x' cross: nothing lies from 1 up to 0"),
        ({"w": np.zeros(3)}, ({"w": [0, 5, 0]}, 1), r"'w' cross at \[1\]"),
        (np.zeros(3), (np.inf, None), "cross"),
        (np.zeros(3), (np.nan, 1), "must be real numbers"),
        (np.zeros(3), ([0, 0], 1), r"bounds have shape \(2,\)"),
        (np.zeros(3), [(0, 1)] * 3, "pair for each variable"),
        (np.zeros(2), [(0, 1), (2, 3)], "may be a pair for each variable"),
        (np.zeros(2), ((0, None), (0, None)), "may be a pair for each variable"),
        ({"w": np.zeros(3)}, ({"v": 0}, None), "name 'v', which is not a parameter"),
        ([np.zeros(3)], ([0, 0], None), "do not match"),
        (np.zeros(3, complex), (0, 1), "complex"),
    ],
)
def test_bad_bounds_are_explained(params, bounds, message):
    with pytest.raises(ValueError, match=message):
        ds.Optimizer(params, ds.SGD(), bounds=bounds)
