"""No rule, schedule, thread or interrupt leaves half a step, or a number that is not finite."""

import copy
import itertools
import pickle
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_equal

import downslope as ds


def snapshot(optimizer):
    return copy.deepcopy(optimizer.params), optimizer.state_dict()


def is_finite(optimizer):
    states = [parameter["state"].values() for parameter in optimizer.state_dict()["parameters"].values()]
    return all(np.isfinite(array).all() for array in itertools.chain(optimizer.params, *states))


def is_refused_whole(optimizer, gradients):
    before = snapshot(optimizer)
    try:
        optimizer.step(gradients)
    except ds.NonFiniteError:
        assert_equal(snapshot(optimizer), before)
        return True
    assert is_finite(optimizer)
    return False


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wild_settings_gradients_and_edits_leave_everything_finite(rule_class, dtype):
    random, most, refusals = np.random.default_rng(0), np.log10(np.finfo(dtype).max), []

    def wild(shape):
        size = 10 ** (most * random.uniform(-1, 1) ** 3)
        return (size * random.uniform(-1, 1, shape) * random.integers(2, size=shape)).astype(dtype)

    for _ in range(12):
        settings = {"eps": random.choice([0, 1e-40, 1e-20, 1e-8]), "weight_decay": random.choice([0, 0.1])}
        settings = {name: value for name, value in settings.items() if rule_class().settings().get(name) is not None}
        settings = {name: value for name, value in settings.items() if np.ndim(getattr(rule_class(), name)) == 0}
        rule = rule_class(lr=lambda n: abs(float(wild(()))), **settings)
        optimizer = ds.Optimizer(params := [wild((3, 2)), wild(37)], rule)
        for _ in range(15):
            if random.random() < 0.1:
                params[1][:] = wild(37)
            gradients = [None if random.random() < 0.2 else wild(p.shape) for p in params]
            refusals.append(is_refused_whole(optimizer, gradients))
    assert not all(refusals)


class ForgetsToSquare(ds.Rule):
    slots = ("v",)

    def update(self, w, g, state, lr, t):
        state.v = 0.9 * state.v + 0.1 * g
        return w - lr * g / (np.sqrt(state.v) + 1e-8)


class Compounding(ds.Rule):
    slots = ("unused",)

    def update(self, w, g, state, lr, t):
        state.unused = 3 * state.unused + g
        return w - lr * g


class LateScalar(ds.Rule):
    scalars = ("late",)

    def update(self, w, g, state, lr, t):
        state.late = 1 / (50 - t)
        return w - lr * g


class CompoundingSum(ds.Rule):
    slots = ("sum",)

    def update(self, w, g, state, lr, t):
        state.sum = 3 * state.sum + np.sum(g, axis=0, keepdims=True)
        return w - lr * g


class DividesByTotal(ds.Rule):
    def update(self, w, g, state, lr, t):
        return w - lr * g / (ds.total(g) - 20 / t)


@pytest.mark.parametrize(
    ("rule", "gradient", "steps"),
    [
        (ds.AdamW(lr=lambda n: 110.0, weight_decay=0.1), 1, 37),  # each multiplies the weights by -10
        (ForgetsToSquare(), -1, 0),
        (Compounding(), 1, 81),  # the slot is (3ⁿ - 1) / 2
        (LateScalar(), 1, 49),
        (CompoundingSum(), 1, 81),
        (DividesByTotal(), 1, 19),
    ],
    ids=lambda value: getattr(value, "name", None),
)
@pytest.mark.parametrize("threads", [1, 3])
def test_exactly_the_step_that_would_overflow_is_refused(rule, gradient, steps, threads):
    optimizer = ds.Optimizer(params := [np.ones(5, np.float32), np.ones(999, np.float32)], rule, threads=threads)
    gradients = [np.zeros_like(p) for p in params]
    gradients[1][-1] = gradient
    while not is_refused_whole(optimizer, gradients):
        assert optimizer.steps <= steps
    assert optimizer.steps == steps


def test_a_loaded_state_is_not_taken_for_the_old_one():
    optimizer = ds.Optimizer([np.ones(3)], ds.Adam())
    for _ in range(3):
        optimizer.step([np.ones(3)])
    state = optimizer.state_dict()
    state["parameters"]["0"]["state"]["exp_avg_sq"][1] = -1
    optimizer.load_state_dict(state)
    assert is_refused_whole(optimizer, [np.ones(3)])


def test_a_rate_that_a_plateau_has_lowered_is_not_dropped_in_silence():
    optimizer = ds.Optimizer(np.ones(3), ds.Adam(), plateau=ds.Plateau(patience=0))
    optimizer.observe(1), optimizer.observe(1)
    with pytest.raises(ValueError, match=r"plateau scales the rate by 0\.1"):
        ds.Optimizer(np.ones(3), ds.Adam()).load_state_dict(optimizer.state_dict())


def test_nan_written_into_a_weight_does_not_reach_the_state():
    optimizer = ds.Optimizer(w := np.ones(3), ds.Adam(weight_decay=0.1))
    optimizer.step(np.ones(3))
    w[1] = np.nan
    with pytest.raises(ds.NonFiniteError, match="held NaN or infinity before the step"):
        optimizer.step(np.ones(3))


@pytest.mark.parametrize("options", [{}, {"average": 0.9, "clip_norm": 1.0, "bounds": (-2, 2)}])
def test_ordinary_steps_need_no_copy_unless_the_rule_multiplies_matrices(rule_class, options):
    if issubclass(rule_class, ds.rules.matrix.MatrixRule):
        pytest.skip("multiplies matrices")
    random = np.random.default_rng(0)
    params = [np.ones((20, 5), np.float32), np.ones(7, np.float32)]
    optimizer = ds.Optimizer(params, rule_class(weight_decay=0.01), **options)
    for _ in range(300):
        optimizer.step([random.standard_normal(p.shape, np.float32) for p in params])
    assert optimizer._guarded.job.culprit == 0  # it is -1 after a step that was tried with a copy


def test_an_empty_array_changes_nothing_for_the_others(rule_class):
    params, alone = [np.ones((0, 3)), np.ones((2, 3)), np.ones((3, 0))], np.ones((2, 3))
    ds.Optimizer(params, rule_class(), average=0.5).step([params[0].copy(), np.eye(2, 3), params[2].copy()])
    ds.Optimizer(alone, rule_class()).step(np.eye(2, 3))
    assert_equal(params[1], alone)


def test_what_is_saved_while_another_thread_steps_is_of_one_step():
    """With gradients of 1, each sum of AdaGrad is the number of steps."""
    optimizer, gradient, stop = (
        ds.Optimizer(np.zeros(200_000), ds.AdaGrad(1, eps=0)),
        np.ones(200_000),
        threading.Event(),
    )

    def keep_stepping():
        while not stop.wait(0.0002):
            optimizer.step(gradient)

    (thread := threading.Thread(target=keep_stepping)).start()
    try:
        for _ in range(20):
            clone = pickle.loads(pickle.dumps(optimizer))
            for state in (optimizer.state_dict(), clone.state_dict()):
                (parameter,) = state["parameters"].values()
                assert set(parameter["state"]["sum"][::999]) == {parameter["step"]} == {state["steps"]}
            np.testing.assert_allclose(clone.params[::999], -sum(n**-0.5 for n in range(1, clone.steps + 1)))
    finally:
        stop.set()
        thread.join()


def interrupted(action, calls):
    """Raise KeyboardInterrupt as the action enters one of its functions. Return whether it got that far."""
    entered = itertools.count()

    def trace(*_):
        if next(entered) == calls:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("action", ["step", "load", "eval"])
def test_an_interrupt_finds_it_done_or_not_begun(action):
    def make(steps):
        optimizer = ds.Optimizer([np.zeros(6)[::2], np.zeros(2)], ds.ScheduleFreeAdamW(lr=0.1))
        for _ in range(steps):
            optimizer.step([np.ones(3), np.ones(2)])
        return optimizer

    def act(optimizer):
        actions = {"step": lambda: optimizer.step([np.ones(3), np.ones(2)]), "eval": optimizer.eval}
        return actions.get(action, lambda: optimizer.load_state_dict(saved))

    saved, done = make(5).state_dict(), make(2)
    act(done)()
    for calls in itertools.count():
        if not interrupted(act(optimizer := make(2)), calls):
            break
        assert repr(snapshot(optimizer)) in (repr(snapshot(make(2))), repr(snapshot(done)))
    assert calls > 5


@pytest.mark.parametrize("rule", [ds.ScheduleFreeAdamW(lr=0.1), ds.Adam(lr=0.1)], ids=lambda rule: rule.name)
def test_a_state_saved_while_evaluating_resumes_exactly(rule, tmp_path):
    first = ds.Optimizer(np.zeros(3), rule, average=0.5)
    for _ in range(4):
        first.step(np.arange(3.0))
    averages = first.evaluation_weights()
    with first.evaluating():
        assert_equal([first.params, first.evaluation_weights()], [averages] * 2)
        first.save(tmp_path / "optimizer.npz")
        second = ds.Optimizer(first.params.copy(), rule, average=0.5)
    second.load(tmp_path / "optimizer.npz")
    with pytest.raises(RuntimeError, match=r"train\(\)"):
        second.step(np.ones(3))
    second.train()
    third = ds.Optimizer(first.params.copy(), rule, average=0.5)  # its weights were saved outside the block
    third.load(tmp_path / "optimizer.npz")
    for optimizer in (first, second, third):
        optimizer.step(np.ones(3))
        assert_equal(snapshot(optimizer), snapshot(first))
