"""State of any shape, totals, work that is done only now and then, and noise."""

import numpy as np
import pytest
import scipy.stats
import torch

import downslope as ds
import downslope.torch
from downslope.formula.lowering import Call, Loop, lower
from downslope.formula.tracing import trace


def rule_of(update, slots=(), scalars=()):
    def method(self, w, g, state, lr, t):
        return update(w, g, state, t)

    return type("Mine", (ds.Rule,), {"update": method, "slots": slots, "scalars": scalars})()


def state_of(optimizer):
    (parameter,) = optimizer.state_dict()["parameters"].values()
    return parameter["state"]


def test_a_slot_takes_the_shape_of_what_is_assigned_to_it():
    def update(w, g, state, t):
        state.late = state.late + (state.basis.T @ g) ** 2
        state.rows = state.rows + g.sum(axis=1)
        state.basis = np.linalg.qr(g @ (g.T @ state.basis) + g).Q
        state.number += np.sum(g)
        return w

    optimizer = ds.Optimizer(np.ones((5, 3)), rule_of(update, ("late", "rows", "basis", "number", "unused")))
    optimizer.step(np.ones((5, 3)))
    shapes = {name: np.shape(value) for name, value in state_of(optimizer).items()}
    assert shapes == {"late": (3, 3), "rows": (5,), "basis": (5, 3), "number": ()}
    assert state_of(optimizer)["number"] == 15


def test_a_slot_that_is_asked_for_its_shape_has_that_of_the_weights():
    def update(w, g, state, t):
        rows, _ = state.m.shape
        state.m = state.m + rows
        return w - state.m

    w = np.zeros((2, 3))
    ds.Optimizer(w, rule_of(update, ("m",))).step(np.zeros((2, 3)))
    assert (w == -2).all()


def test_a_number_that_was_saved_in_the_shape_of_the_weights_still_loads():
    def update(w, g, state, t):
        state.v = state.v + (g * g).mean()
        return w - state.v

    rule, w, tensor = rule_of(update, ("v",)), np.zeros((2, 3)), torch.zeros(2, 3)
    on_arrays, on_tensors = ds.Optimizer(w, rule), downslope.torch.Optimizer([tensor], rule)
    saved, checkpoint = on_arrays.state_dict(), on_tensors.state_dict()
    saved["parameters"]["x"]["state"]["v"] = np.full((2, 3), 5.0)
    checkpoint["state"][0] = {"step": torch.tensor(1.0), "v": torch.full((2, 3), 5.0)}
    on_arrays.load_state_dict(saved), on_tensors.load_state_dict(checkpoint)
    tensor.grad = torch.ones(2, 3)
    on_arrays.step(np.ones((2, 3))), on_tensors.step()
    assert w.tolist() == tensor.tolist() == [[-6] * 3] * 2


def test_old_state_is_read_before_any_is_written(follow, follow_numpy, problem):
    def update(w, g, state, t):
        square, old = np.where(t == 1, g, state.square), np.where(t == 1, w, state.old)
        rows = np.where(t == 1, g.sum(axis=1, keepdims=True), state.rows)
        state.square, state.rows, state.old = square.T + g, rows + w.mean(axis=1, keepdims=True), w
        state.turned = w.T
        return w.T + 0.1 * square * rows + old

    def directly(w, g, state, t):
        w = w.T + state.rows * g + np.transpose(state.square)
        state.square, state.rows = np.transpose(state.square) + g, state.rows + g.mean(axis=1, keepdims=True)
        return w

    for rule in (rule_of(update, ("square", "rows", "old", "turned")), rule_of(directly, ("rows", "square"))):
        inputs = problem((19, 19))
        np.testing.assert_allclose(follow(rule, *inputs), follow_numpy(rule, *inputs), rtol=1e-12)


def test_scalars_and_tests_may_depend_on_the_data(follow, follow_numpy, problem):
    def update(w, g, state, t):
        rising = np.sum(g) > state.last
        state.last, state.longest = np.sum(g), np.maximum(state.longest, np.linalg.norm(g))
        state.gram = np.where(rising, g.T @ g, np.where(t == 1, np.eye(3), state.gram))
        return w - np.where(rising, g @ state.gram, np.exp(g) - g.mean(axis=0)) / state.longest

    rule, inputs = rule_of(update, ("gram",), ("last", "longest")), problem((4, 3), (4, 3), (4, 3), steps=8)
    np.testing.assert_allclose(follow(rule, *inputs), follow_numpy(rule, *inputs), rtol=1e-12)


def test_the_side_not_taken_is_not_worked_out():
    def update(w, g, state, t):
        state.q = np.where(t % 10 == 1, np.linalg.eigh(g @ g.T).eigenvectors, state.q)
        return w - np.where(t > 5, g, g.mean(axis=0))

    stages = lower(trace(rule_of(update, ("q",)), (6, 4))[0]).stages
    assert sum(isinstance(stage, Call) for stage in stages) == 2
    every_time = [stage for stage in stages if not stage.condition]
    assert all(isinstance(stage, Loop) and (stage.shape is None or not stage.keeps) for stage in every_time)
    assert [name for stage in every_time for name, _ in stage.commits] == ["w"]


class Normalised(ds.Rule):
    """Takes a total that depends on another, and holds an array across both."""

    def update(self, w, g, state, lr, t):
        centred = g - ds.total(g) / ds.total(g.size)
        turned = centred @ (w.T @ w) if w.ndim == 2 else centred
        return w - turned / np.sqrt(ds.total(turned**2)) + ds.total(1)


def normalised(weights, gradients):
    mean = np.mean(np.concatenate([g.ravel() for g in gradients]))
    turned = [(g - mean) @ (w.T @ w) if w.ndim == 2 else g - mean for w, g in zip(weights, gradients, strict=True)]
    norm = np.sqrt(sum(np.sum(x**2) for x in turned))
    return [w - x / norm + len(weights) for w, x in zip(weights, turned, strict=True)]


def test_a_total_is_over_all_parameters_that_have_a_gradient(follow, problem):
    start, (gradients,) = problem((4, 3), (40_000,), (9, 20), (2,), (4, 3), steps=1)
    *found, idle = follow(Normalised(), start, [[*gradients[:-1], None]])
    for w, expected in zip(found, normalised(start[:-1], gradients[:-1]), strict=True):
        np.testing.assert_allclose(w, expected, rtol=1e-12)
    np.testing.assert_array_equal(idle, start[-1])


def test_each_group_has_its_own_totals_at_any_number_of_threads(problem):
    start, (gradients,) = problem((300, 200), (50_000,), (30, 20), (7,), steps=1)
    results = [[w.copy() for w in start] for _ in range(3)]
    for threads, weights in enumerate(results, 1):
        ds.Optimizer(weights, Normalised(), groups={"[23]": {"lr": 1.0}}, threads=threads).step(gradients)
    expected = normalised(start[:2], gradients[:2]) + normalised(start[2:], gradients[2:])
    for right, first, *others in zip(expected, *results, strict=True):
        np.testing.assert_allclose(first, right, rtol=1e-11)
        np.testing.assert_array_equal(others, [first] * 2)


def test_totals_that_differ_between_shapes_are_refused(follow, problem):
    rule = rule_of(lambda w, g, state, t: w - ds.total(g) - (ds.total(w) if w.ndim == 2 else 0))
    with pytest.raises(ds.RuleError, match="same calls"):
        follow(rule, *problem((2, 2), (2,)))


class Wandering(ds.Rule):
    def update(self, w, g, state, lr, t):
        return np.where(g == 0, ds.noise(w), np.where(g == 1, ds.noise(w), w + ds.noise(lr)))


def test_noise_is_normal_and_new_for_each_call_step_parameter_and_seed(follow):
    zeros = [np.zeros(20_000, "float32")] * 2
    draws = [
        *follow(Wandering(), zeros, [zeros]),
        *follow(Wandering(), zeros, [zeros, zeros]),
        *follow(Wandering(), zeros, [[g + 1 for g in zeros]]),
        *follow(Wandering(), zeros, [zeros], seed=1),
    ]
    assert scipy.stats.kstest(np.ravel(draws), "norm").pvalue > 0.01
    shifted = [np.roll(draw, 1) for draw in draws]
    assert abs(np.corrcoef(draws + shifted) - np.eye(16)).max() < 0.03


def test_noise_is_the_same_on_every_back_end(follow):
    w, gradients = np.zeros(37), [np.arange(37.0) % 3] * 3
    found = follow(Wandering(), [w], [[g] for g in gradients], seed=2**70)
    optimizer = ds.Optimizer(w, Wandering(), seed=2**70)
    for g in gradients:
        optimizer.step(g)
    np.testing.assert_allclose(found[0], w, rtol=1e-12)


def test_noise_resumes_whatever_the_new_seed(tmp_path):
    w, resumed, g = np.zeros(5), np.zeros(5), np.zeros(5)
    first, second = ds.Optimizer(w, Wandering(), seed=None), ds.Optimizer(resumed, Wandering(), seed=None)
    first.step(g), second.step(g)
    assert (w != resumed).all()
    first.save(tmp_path / "state.npz")
    second.load(tmp_path / "state.npz")
    first.step(g), second.step(g)
    np.testing.assert_array_equal(w, resumed)
