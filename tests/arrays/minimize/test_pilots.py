"""With mini-batches, or a rule's name, `minimize` finds the rate."""

import numpy as np
import pytest

import downslope as ds
from downslope.rules import RULES


def regression(size=1.0, rows=600):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 5))
    return X, size * (X @ random.normal(size=5) + random.normal(0, 0.3, rows))


def squares(w, X, y):
    errors = X @ w - y
    return errors @ errors / len(y) / 2, X.T @ errors / len(y)


def gradient(w, X, y):
    return squares(w, X, y)[1]


@pytest.mark.parametrize("rule", [None, "sgd"])
@pytest.mark.parametrize(("size", "rows"), [(1e-3, 600), (1.0, 5000), (1e3, 600)])
def test_mini_batches_reach_the_lowest_loss_whatever_the_size_of_the_answer(rule, size, rows):
    data = regression(size, rows)
    result = ds.minimize(gradient, np.zeros(5), rule, data=data, batch_size=16, tol=0)
    assert squares(result.x, *data)[0] < 1.01 * squares(np.linalg.lstsq(*data)[0], *data)[0]
    assert f"{type(result.rule).__name__} at a peak rate of {result.rule.lr.lr:g}" in result.message


def test_the_chosen_rule_repeats_the_run_and_pilots_are_not_shown():
    options, seen = {"data": regression(), "batch_size": 16, "max_steps": 300}, []
    found = ds.minimize(gradient, np.zeros(5), callback=lambda x, steps: seen.append(steps), **options)
    again = ds.minimize(gradient, np.zeros(5), found.rule, **options)
    assert found.x.tolist() == again.x.tolist() and seen == list(range(1, 301))
    assert again.calls < found.calls < 4 * again.calls


def test_without_values_the_pilots_choose_as_they_do_with_them():
    options = {"data": regression(30.0), "batch_size": 32}
    valued = ds.minimize(squares, np.zeros(5), with_value=True, **options)
    assert ds.minimize(gradient, np.zeros(5), **options).rule == valued.rule
    assert valued.fun == pytest.approx(squares(valued.x, *options["data"])[0]) and len(valued.values) == 1001


@pytest.mark.parametrize("rule", [None, "momentum"])
def test_the_scale_of_the_function_changes_nothing(rule):
    def end(scale):
        options = {"data": regression(), "batch_size": 16, "tol": 0}
        return ds.minimize(lambda *arguments: scale * gradient(*arguments), np.zeros(5), rule, 300, **options).x

    np.testing.assert_allclose([end(1e-6), end(1e6)], [end(1)] * 2, rtol=1e-8)


@pytest.mark.parametrize("name", RULES)
def test_every_name_finds_the_lowest_point_within_bounds(name):
    target = np.array([[1.0, -2.0], [5.0, 0.3]])

    def grad(x):
        assert x.min() >= -1 and x.max() <= 4
        return [[1, 10], [3, 2]] * (x - target)

    result = ds.minimize(grad, np.full((2, 2), 0.5), name, bounds=(-1, 4), tol=1e-3)
    assert result.success and result.rule.name == name
    np.testing.assert_allclose(result.x, target.clip(-1, 4), atol=1e-3)


def test_an_option_for_a_rule_brings_one_in():
    result = ds.minimize(lambda x: x - 5, [0.0], average=0.9, bounds=(None, 1))
    assert result.success and result.x == 1 and result.rule.name == "adam"
