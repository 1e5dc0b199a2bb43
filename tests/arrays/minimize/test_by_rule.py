import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import downslope as ds
from downslope.rules import RULES

CENTRE = np.array([1.0, -2.0, 0.5])


def bowl(x):
    return x - CENTRE


def regression(rows=50):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    return X, X @ CENTRE


def least_squares(w, X, y):
    return X.T @ (X @ w - y) / len(y)


@pytest.mark.parametrize("kind", RULES.values(), ids=RULES)
def test_every_rule_finds_the_bottom_of_a_bowl(kind):
    lr = 30 * kind().typical_lr if kind().typical_lr < 0.05 else 1.0
    rule = kind(lr=ds.schedules.cosine(lr, 5000), weight_decay=0)
    rule = rule.replace(beta3=0.99) if kind is ds.AdEMAMix else rule  # by default it remembers more than 5000 steps
    result = ds.minimize(bowl, np.zeros(3), rule, 5000, tol=1e-4)
    assert (result.success, result.status) == (True, "converged")
    assert np.linalg.norm(result.x - CENTRE) == pytest.approx(result.gradient_norm) and result.gradient_norm <= 1e-4


def test_takes_the_steps_that_an_optimizer_would_and_leaves_x0_alone():
    x0, w, options = np.zeros(3), np.zeros(3), {"clip_norm": 1.5, "clip_value": 1.0}
    result = ds.minimize(bowl, x0, ds.Momentum(0.01), 25, record_path=True, **options)
    optimizer, path = ds.Optimizer(w, ds.Momentum(0.01), **options), [x0]
    for _ in range(25):
        optimizer.step(bowl(w))
        path.append(w.copy())
    np.testing.assert_array_equal(result.path, path)
    np.testing.assert_array_equal(result.x, w)
    assert (result.nit, result.status, x0.any()) == (25, "out of steps", False)


@pytest.mark.parametrize(("max_steps", "success"), [(0, False), (9, False), (10, True), (99, True)])
def test_stops_at_the_first_point_within_the_tolerance(max_steps, success):
    result = ds.minimize(lambda x: x, 1.0, ds.SGD(0.5), max_steps, tol=1e-3)
    assert (result.success, result.nit, result.x) == (success, min(max_steps, 10), 0.5 ** min(max_steps, 10))


@pytest.mark.parametrize("lr", [0.0, 1e-30, ds.schedules.exponential(0.1, 0.1)])
def test_small_steps_are_not_success(lr):
    result = ds.minimize(bowl, np.zeros(3), ds.SGD(lr))
    assert not result.success and "max_steps" in result.message


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("grad", "lr", "max_steps"),
    [
        (lambda x: x, 3.0, 5000),
        (lambda x: x, 3.0, 40),
        (lambda x: [float(x[0]) ** 3], 3.0, 100),
        (lambda x: x if x[0] > 0.5 else x * np.nan, 0.1, 100),
        (lambda x: 1e10 * np.isfinite(x), 1e300, 100),
    ],
    ids=["overflow", "still finite", "OverflowError", "NaN", "flat at infinity"],
)
def test_divergence_says_when_and_at_what_rate(grad, lr, max_steps):
    result = ds.minimize(grad, [1.0], ds.SGD(lr), max_steps, record_path=True)
    assert (result.success, result.status, len(result.path)) == (False, "diverged", result.nit + 1)
    assert f"after {result.nit} step" in result.message and f"rate of {lr:g}" in result.message


def test_a_bad_gradient_at_the_start_is_not_blamed_on_the_rate():
    assert ds.minimize(lambda x: x * math.nan, [1.0], ds.Adam()).message.startswith("Diverged at x0")


@pytest.mark.parametrize(
    ("rule", "options"), [(ds.ScheduleFreeAdamW(0.3), {}), (ds.SGD(0.5), {"average": 0.9})], ids=["rule", "option"]
)
def test_an_average_is_what_is_judged_shown_and_handed_back(rule, options):
    seen = []
    result = ds.minimize(
        bowl, np.zeros(3), rule, 9999, tol=1e-3, record_path=True, callback=lambda x, n: seen.append(x), **options
    )
    optimizer = ds.Optimizer(w := np.zeros(3), rule, **options)
    for _ in range(result.nit):
        optimizer.step(bowl(w))
    assert result.success and np.linalg.norm(bowl(result.x)) <= 1e-3
    for x in (result.x, result.path[-1], seen[-1]):
        assert (x == optimizer.evaluation_weights()).all() and (x != w).any()


def test_the_callback_can_stop():
    result = ds.minimize(bowl, np.zeros(3), ds.SGD(0.1), callback=lambda x, steps: steps == 7)
    assert (result.status, result.success, result.nit) == ("stopped", False, 7)


def test_grad_and_callback_may_scribble_on_the_point_and_reuse_a_buffer():
    buffer = np.empty(3)

    def careless(x):
        x -= CENTRE
        buffer[:] = x
        return buffer

    rule = ds.ScheduleFreeAdamW(0.3)
    result = ds.minimize(careless, np.zeros(3), rule, tol=0.01, callback=lambda x, steps: x.fill(9))
    np.testing.assert_array_equal(result.x, ds.minimize(bowl, np.zeros(3), rule, tol=0.01).x)


def test_nested_parameters_keep_their_structure_and_precision():
    x0 = {"layers": [np.ones((2, 3), np.float32), np.arange(3)], "point": [1, 2], "scale": 2}
    groups = {"scale": {"lr": ds.schedules.per_epoch(lambda epoch: 1.0)}}
    result = ds.minimize(lambda x: x, x0, ds.SGD(0.5), 2, record_path=True, groups=groups)
    assert [layer.dtype for layer in result.x["layers"]] == [np.float32, np.float64]
    assert result.x["point"].tolist() == [0.25, 0.5] and result.path["scale"].tolist() == [2, 0, 0]
    assert result.path["layers"][0].shape == (3, 2, 3)


def test_each_epoch_visits_each_row_once_with_its_label_and_sets_the_rate():
    batches = []

    def grad(x, rows, labels):
        assert (labels == -rows).all()
        batches.append(rows.tolist())
        return np.ones(1)

    rule, rows = ds.SGD(ds.schedules.per_epoch(lambda epoch: 10**-epoch)), np.arange(10)
    result = ds.minimize(grad, [0], rule, 6, data=(rows, -rows), batch_size=4, record_path=True)
    np.testing.assert_allclose(-np.diff(result.path[:, 0]), [1, 1, 1, 0.1, 0.1, 0.1])
    assert [len(batch) for batch in batches[:3]] == [4, 4, 2]
    assert sorted(np.concatenate(batches[:3])) == list(rows) and batches[0] != batches[3]


def test_mini_batches_converge_and_follow_the_seed():
    a, b, c = (
        ds.minimize(least_squares, np.zeros(3), ds.SGD(0.2), data=regression(), batch_size=8, seed=seed)
        for seed in (0, 0, 1)
    )
    assert a.success and a.nit < 1000 and (a.x == b.x).all() and (a.x != c.x).any()
    np.testing.assert_allclose(a.gradient, least_squares(a.x, *regression()), rtol=1e-6)


def test_easy_batches_are_not_success():
    pulls = np.r_[np.zeros(99), 1.0]
    assert not ds.minimize(lambda x, pull: pull, [0], ds.SGD(), 300, data=pulls, batch_size=1).success


def test_frames_and_sparse_matrices_go_by_position():
    X, y = regression()
    forms = [(X, y), (pd.DataFrame(X), pd.Series(y, range(50, 0, -1))), (scipy.sparse.coo_array(X), list(y))]
    ends = [ds.minimize(least_squares, np.zeros(3), ds.SGD(0.1), 9, data=data, batch_size=8).x for data in forms]
    np.testing.assert_allclose(ends[1:], [ends[0]] * 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x0": [1, math.nan, 2]}, "x0 must hold finite"),
        ({"x0": "abc"}, "x0 must hold finite"),
        ({"x0": {"a": [math.inf]}}, "x0's 'a' must"),
        ({"x0": []}, "no parameters"),
        ({"rule": ds.Adam}, "rule must be"),
        ({"rule": "adan"}, "no optimizer 'adan'"),
        ({"max_steps": -1}, "max_steps must be"),
        ({"tol": math.nan}, "tol must be"),
        ({"grad": lambda x: None}, "got NoneType"),
        ({"grad": lambda x: x @ x}, "one number, like a loss, in place of the gradient"),
        ({"grad": lambda x: (x @ x, x)}, "pass with_value=True"),
        ({"grad": lambda x: (x, x @ x), "with_value": True}, "wrong way round"),
        ({"with_value": True}, r"must return \(value, gradient\)"),
        ({"bounds": (1, [2, 0, 2])}, r"cross at \[1\]"),
        ({"batch_size": 4}, "pass data="),
        ({"data": (np.ones(3), np.ones(4))}, r"same number of rows.*\[3, 4\]"),
    ],
)
@pytest.mark.parametrize("rule", [None, "sgd", ds.SGD()])
def test_bad_input_is_refused(rule, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ds.minimize(**{"grad": bowl, "x0": np.zeros(3), "rule": rule} | change)


def test_values_follow_the_path():
    def both(x):
        return bowl(x) @ bowl(x) / 2, bowl(x)

    result = ds.minimize(both, np.zeros(3), ds.SGD(0.5), with_value=True, record_path=True)
    assert result.success and result.fun == both(result.x)[0]
    assert result.values.tolist() == [both(x)[0] for x in result.path]


@pytest.mark.parametrize("options", [{}, {"data": np.zeros(4), "batch_size": 2}], ids=["whole", "batches"])
@pytest.mark.parametrize(
    ("function", "finding"),
    [
        (lambda x, *_: (-np.exp(-x @ x), 2 * x * np.exp(-x @ x)), "the value rose from -0.367879"),
        (lambda x, *_: (1.0 if x[0] > 0 else math.nan, np.maximum(x, 0)), "the value is nan"),
    ],
    ids=["plateau", "NaN"],
)
def test_a_small_gradient_is_no_success_at_a_bad_value(function, finding, options):
    result = ds.minimize(function, [1.0], ds.SGD(20.0), with_value=True, **options)
    assert result.gradient_norm < 1e-5 and result.status == "diverged"
    assert finding in result.message and "lower rate" in result.message


@pytest.mark.parametrize(
    ("rule", "options", "advice"),
    [
        (ds.Adam(1e-4), {}, "still on its way"),
        (ds.Lion(0.03), {}, "circling"),
        (ds.AdamW(0.1), {}, "weight_decay"),
        (ds.SGD(0.1), {"data": np.array([1.0, -1.0]), "batch_size": 1}, "Noise"),
    ],
)
def test_the_advice_fits_why_the_steps_ran_out(rule, options, advice):
    result = ds.minimize(lambda x, noise=0: bowl(x) + noise, np.zeros(3), rule, **options)
    assert result.status == "out of steps" and advice in result.message


@pytest.mark.parametrize(
    ("rule", "options"), [(ds.Adam(0.1), {}), (ds.ScheduleFreeAdamW(0.3), {}), (ds.SGD(0.5), {"average": 0.9})]
)
def test_success_within_bounds_is_judged_on_the_projected_gradient(rule, options):
    def grad(x):
        assert x.min() >= 0 and x.max() <= 0.8
        return bowl(x)

    result = ds.minimize(grad, np.full(3, 9.0), rule, bounds=(0, 0.8), tol=1e-4, **options)
    assert result.success and result.x == pytest.approx([0.8, 0, 0.5], abs=1e-4)
    assert result.gradient == pytest.approx([-0.2, 2, 0], abs=1e-4) and result.gradient_norm <= 1e-4
