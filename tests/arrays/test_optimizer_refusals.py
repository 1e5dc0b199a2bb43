import numpy as np
import pytest
from numpy.testing import assert_equal

import downslope as ds


def ones():
    return {"w": np.ones((40, 3), np.float32), "inner": [np.ones(9000, np.float32)]}


def with_inner(value):
    return ones() | {"inner": [value]}


def spoiled(value):
    return with_inner(np.append(np.ones(8999, np.float32), np.float32(value)))


def assert_refused(optimizer, gradients, error, message):
    before = optimizer.evaluation_weights(), optimizer.params["w"].copy(), optimizer.state_dict()
    with pytest.raises(error, match=message):
        optimizer.step(gradients)
    assert_equal((optimizer.evaluation_weights(), optimizer.params["w"], optimizer.state_dict()), before)


@pytest.mark.parametrize("clipping", [{}, {"clip_norm": 1}, {"clip_value": 1}])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinite"), (-np.inf, "infinite")])
def test_a_gradient_that_is_not_finite_is_refused(rule_class, clipping, value, message):
    optimizer = ds.Optimizer(ones(), rule_class(lr=ds.schedules.exponential(0.1, 0.5)), **clipping)
    optimizer.step(ones())
    assert_refused(optimizer, spoiled(value), ds.NonFiniteError, rf"'inner\.0'.*{message}")


@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        (with_inner(np.ones(3, np.float32)), ValueError, r"'inner.0' has shape \(9000,\)"),
        (with_inner(1.0), ValueError, r"'inner.0' has shape \(9000,\)"),
        (ones() | {"w": np.ones((3, 40), np.float32)}, ValueError, r"'w' has shape \(40, 3\)"),
        (with_inner(np.ones(9000, complex)), TypeError, "'inner.0'.*real numbers"),
        (with_inner("text"), TypeError, "'inner.0'.*real numbers"),
        (with_inner(np.full(9000, 1e300)), ValueError, "'inner.0'.*infinite in float32"),
        (with_inner(np.ma.masked_all(9000)), ValueError, "'inner.0' has masked"),
        ({"w": ones()["w"]}, ValueError, "'inner' has no gradient"),
        (ones() | {"typo": 1}, ValueError, "'typo' has no parameter"),
        (ones() | {"inner": []}, ValueError, "'inner.0' has no gradient"),
        (list(ones().values()), TypeError, "must be a dict"),
        (None, TypeError, "must be a dict"),
    ],
)
def test_gradients_of_the_wrong_form_are_refused(gradients, error, message):
    assert_refused(ds.Optimizer(ones(), ds.Adam()), gradients, error, message)


@pytest.mark.parametrize("size", [1e14, 1e20, 3e38])
def test_a_huge_gradient_never_leaves_infinite_state(rule_class, size):
    optimizer = ds.Optimizer(ones(), rule_class())
    for _ in range(3):
        try:
            optimizer.step(spoiled(size))
        except ds.NonFiniteError as error:
            assert size > 1e19 and "'inner.0' would overflow" in str(error)
    state = optimizer.state_dict()["parameters"]["inner.0"]["state"]
    assert all(np.isfinite(array).all() for array in [*state.values(), *optimizer.params["inner"]])


def test_an_overflowing_step_is_undone():
    assert_refused(ds.Optimizer(ones(), ds.Adam()), spoiled(1e30), ds.NonFiniteError, "overflow float32.*clip_norm")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zero_gradients_stay_finite(rule_class, dtype):
    optimizer = ds.Optimizer(x := np.ones((3, 3), dtype), rule_class())
    for _ in range(8):
        optimizer.step(np.zeros_like(x))
    assert np.allclose(x, 1, atol=0.01)


@pytest.mark.parametrize("eps", [0, 1e-60])
def test_an_epsilon_that_vanishes_cannot_poison_the_weights(eps):
    optimizer = ds.Optimizer(ones(), ds.Adam(eps=eps))
    assert_refused(optimizer, spoiled(0), ds.NonFiniteError, "raise eps")
    optimizer.step(ones())
    assert optimizer.steps == 1


class Normalised(ds.Rule):
    def update(self, w, g, state, lr, t):
        return w - lr * g / np.linalg.norm(g)


@pytest.mark.parametrize(
    ("rule", "size"), [(ds.SGD(3.0, weight_decay=1.0), 1), (ds.SGD(1e30), 1e10), (Normalised(), 0)]
)
def test_weights_never_overflow_for_other_reasons_either(rule, size):
    optimizer = ds.Optimizer(x := np.ones(4, np.float32), rule)
    with pytest.raises(ds.NonFiniteError):
        for _ in range(200):
            optimizer.step(np.full(4, size, np.float32))
    assert np.isfinite(x).all()


def test_a_step_cannot_be_lost_inside_evaluating():
    optimizer = ds.Optimizer(ones(), ds.Adam())
    with optimizer.evaluating(), pytest.raises(RuntimeError, match="leave `evaluating"):
        optimizer.step(ones())


def test_a_bad_rate_from_a_schedule_is_refused():
    optimizer = ds.Optimizer(ones(), ds.SGD(lambda n: [0.1, np.nan][n]))
    optimizer.step(ones())
    assert_refused(optimizer, ones(), ValueError, "rate of nan at update 1")


def test_a_parameter_changed_behind_the_optimizers_back_is_noticed():
    optimizer = ds.Optimizer(params := ones(), ds.Adam())
    params["inner"][0].flags.writeable = False
    assert_refused(optimizer, ones(), ValueError, "'inner.0' is read-only")
    params["inner"][0].flags.writeable = True
    params["inner"][0].resize(10, refcheck=False)
    with pytest.raises(ValueError, match=r"'inner\.0' was reshaped or resized"):
        optimizer.step(ones())


@pytest.mark.parametrize("containers", [lambda p: (p, "w"), lambda p: (p["inner"], 0)])
def test_a_parameter_replaced_in_its_container_is_noticed(containers):
    optimizer = ds.Optimizer(params := ones(), ds.Adam())
    container, key = containers(params)
    container[key] = container[key] * 2
    with pytest.raises(ValueError, match="was replaced"):
        optimizer.step(ones())


SHARED = np.ones(4)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"a": np.ones(2, int)}, TypeError, "'a' has dtype int64"),
        ({"a": np.ones(2, np.float16)}, TypeError, "'a' has dtype float16"),
        ({"a": 1.0}, TypeError, "'a' is a float"),
        ({"a": np.broadcast_to(1.0, 3)}, ValueError, "'a' is read-only"),
        ({"a": SHARED, "b": SHARED[2:]}, ValueError, "'a' and 'b' share memory"),
        ({"a.0": np.ones(1), "a": [np.ones(1)]}, ValueError, "both named 'a.0'"),
        ({}, ValueError, "no parameters"),
    ],
)
def test_parameters_that_cannot_be_updated_in_place_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        ds.Optimizer(params, ds.Adam())


def test_interleaved_views_do_not_count_as_shared():
    x = np.zeros(4)
    ds.Optimizer([x[::2], x[1::2]], ds.SGD(1.0)).step([np.ones(2), np.full(2, 2.0)])
    assert_equal(x, [-1, -2, -1, -2])


@pytest.mark.parametrize("options", [{"clip_norm": 0}, {"clip_value": -1}, {"average": 1}, {"threads": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        ds.Optimizer(ones(), ds.Adam(), **options)


def test_a_rule_class_is_not_a_rule():
    with pytest.raises(TypeError, match=r"such as Adam\(lr"):
        ds.Optimizer(ones(), ds.Adam)


def test_a_state_whose_average_has_another_decay_is_refused():
    state = ds.Optimizer(np.ones(2), ds.Adam(), average=0.9).state_dict()
    with pytest.raises(ValueError, match=r"saved with average=0\.9, but the optimizer has average=0\.5"):
        ds.Optimizer(np.ones(2), ds.Adam(), average=0.5).load_state_dict(state)
