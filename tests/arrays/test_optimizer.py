import copy
import pickle
import tracemalloc
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import downslope as ds

SHAPES = {"w": (5, 3), "b": (3,), "scale": ()}


def arrays(seed, dtype=np.float64, shapes=SHAPES):
    random = np.random.default_rng(seed)
    return {name: np.array(random.normal(size=shape), dtype) for name, shape in shapes.items()}


def run(optimizer, steps):
    for step in steps:
        optimizer.step(arrays(100 + step, optimizer.params["w"].dtype))
    return optimizer


def in_plain_numpy(rule, w, gradients):
    rule = rule.for_shape(w.shape)
    state = SimpleNamespace(**dict.fromkeys((*rule.slots, *rule.scalars), 0.0))
    with np.errstate(invalid="ignore"):
        for t, g in enumerate(gradients, 1):
            w = rule.update(w, g, state, rule.lr, np.float64(t))
    return w


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_no_vector_tail_or_thread_share_is_skipped(rule_class, dtype, tolerance):
    shapes = dict(enumerate([*range(71), 4095, 4097, 30_011, (17, 35), (35, 9)]))
    params, gradients = arrays(0, dtype, shapes), [arrays(seed, dtype, shapes) for seed in range(1, 8)]
    rule = rule_class(lr=0.01)
    if rule_class is ds.SOAP:  # the first gradient leaves some eigenvectors of a longer side to rounding errors
        rule = rule.replace(max_precondition_dim=20)
    expected = {k: in_plain_numpy(rule, w.astype(float), [g[k] for g in gradients]) for k, w in params.items()}
    optimizer = ds.Optimizer(params, rule, threads=3)
    for gradient in gradients:
        optimizer.step(gradient)
    for name in shapes:
        assert_allclose(params[name], expected[name], atol=tolerance, rtol=0)


def test_any_number_of_threads_gives_the_same_bits(rule_class):
    shapes, results = {"a": 50_001, "b": (40, 90), "c": 7}, []
    for threads in (1, 2, 5):
        results.append(arrays(0, np.float32, shapes))
        optimizer = ds.Optimizer(results[-1], rule_class(), clip_norm=1.0, threads=threads)
        for seed in range(3):
            optimizer.step(arrays(seed, np.float32, shapes))
        assert_equal(results[-1], results[0])


def test_python_threads_that_share_an_optimizer_take_turns():
    optimizer = ds.Optimizer(x := np.zeros(500_000), ds.SGD(1.0))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda size: optimizer.step(np.full(x.size, float(size))), range(30)))
    assert set(x) == {-sum(range(30))}


LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "big-endian": lambda a: a.astype(">f8"),
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "unaligned": lambda a: np.frombuffer(bytearray(b"." + a.tobytes()), offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("rule", [ds.Adam(0.1), ds.Muon(0.1)], ids=["adam", "muon"])
@pytest.mark.parametrize("of_parameter", LAYOUTS)
def test_every_layout_updates_the_callers_own_array(rule, of_parameter):
    w, gradients = arrays(0)["w"], [arrays(seed)["w"] for seed in range(1, len(LAYOUTS) + 1)]
    parameter = LAYOUTS[of_parameter](w.copy())
    optimizer = ds.Optimizer(parameter, rule)
    for layout, gradient in zip(LAYOUTS.values(), gradients, strict=True):
        optimizer.step(layout(gradient))
    assert_allclose(parameter, in_plain_numpy(rule, w, gradients), atol=1e-12)


def test_nested_containers_mixed_dtypes_and_loose_gradients():
    Pair = namedtuple("Pair", "w b")
    params = {"layers": [Pair(np.ones((2, 2), np.float32), np.ones(2))], "gain": (np.ones(()),)}
    optimizer = ds.Optimizer(params, ds.SGD(0.5))
    optimizer.step({"gain": [4.0], "layers": ([np.full((2, 2), 2), [1, 3]],)})
    assert_equal(params, {"layers": [Pair(np.zeros((2, 2)), [0.5, -0.5])], "gain": (-1,)})
    assert list(optimizer.state_dict()["parameters"]) == ["layers.0.w", "layers.0.b", "gain.0"]
    assert_equal(optimizer.evaluation_weights()["layers"][0].b, [0.5, -0.5])


def test_a_gradient_that_shares_memory_with_a_parameter_acts_as_a_copy(rule_class):
    shared, copied = ([np.linspace(1, 2, 40), np.linspace(-3, 4, 40)] for _ in range(2))
    ds.Optimizer(shared, rule_class(lr=0.5)).step(shared[::-1])
    ds.Optimizer(copied, rule_class(lr=0.5)).step([a.copy() for a in copied[::-1]])
    assert_equal(shared, copied)


def test_a_parameter_without_a_gradient_waits_as_in_torch():
    params = arrays(0)
    tensors = {name: torch.tensor(array) for name, array in params.items()}
    ours, theirs = ds.Optimizer(params, ds.AdamW(0.1)), torch.optim.AdamW(tensors.values(), 0.1)
    for step in range(9):
        gradients = arrays(step) | ({"b": None} if step % 3 else {})
        for name, tensor in tensors.items():
            tensor.grad = None if gradients[name] is None else torch.tensor(gradients[name])
        ours.step(gradients)
        theirs.step()
    for name in params:
        assert_allclose(params[name], tensors[name], atol=1e-13)


def test_groups_change_settings_or_the_whole_rule():
    params = {"w": np.ones(2), "first.bias": np.ones(2), "last.bias": np.ones(2)}
    groups = {"last.*": ds.SGD(1.0), "*bias": {"weight_decay": 0}}
    ds.Optimizer(params, ds.SGD(0.1, weight_decay=1), groups=groups).step(dict.fromkeys(params, np.ones(2)))
    assert_allclose([p[0] for p in params.values()], [0.8, 0.9, 0.0])
    with pytest.raises(ValueError, match=r"'bais' matches no parameter.*first\.bias"):
        ds.Optimizer(params, ds.SGD(), groups={"bais": {"lr": 1}})
    with pytest.raises(ValueError, match="SGD has no setting 'decay'"):
        ds.Optimizer(params, ds.SGD(), groups={"w": {"decay": 1}})


@pytest.mark.parametrize(("dtype", "size"), [("f4", 1), ("f4", 1e20), ("f4", 5e37), ("f8", 1e200)])
def test_clipping_by_global_norm(dtype, size):
    params = [np.zeros(1, dtype), np.zeros(1, dtype)]
    ds.Optimizer(params, ds.SGD(1.0), clip_norm=0.5).step([np.array([3 * size], dtype), np.array([-4 * size], dtype)])
    assert_allclose(np.concatenate(params), [-0.3, 0.4], rtol=1e-6)


def test_clipping_leaves_small_gradients_and_the_callers_arrays_alone():
    x, gradient = np.zeros(3), np.array([-5, 0.5, 2])
    ds.Optimizer(x, ds.SGD(1.0), clip_value=1, clip_norm=100).step(gradient)
    assert_array_equal([x, gradient], [[1, -0.5, -1], [-5, 0.5, 2]])


def test_the_moving_average_is_a_weighted_mean_of_the_iterates():
    x, path = np.array([10.0]), []
    optimizer = ds.Optimizer(x, ds.SGD(1.0), average=0.8)
    assert optimizer.evaluation_weights() == 10
    for _ in range(6):
        optimizer.step(np.ones(1))
        path.append(x[0])
    assert_allclose(optimizer.evaluation_weights(), np.average(path, weights=0.8 ** np.arange(6)[::-1]))


def test_evaluating_changes_no_later_step():
    plain, watched = (ds.Optimizer(arrays(0), ds.ScheduleFreeAdamW(0.1)) for _ in range(2))
    run(watched, range(5))
    averaged = watched.evaluation_weights()
    assert not np.allclose(averaged["w"], watched.params["w"])
    with watched.evaluating():
        assert_equal(watched.params, averaged)
    assert_equal(run(watched, range(5, 9)).params, run(plain, range(9)).params)


def test_the_plateau_option_follows_torch():
    optimizer = ds.Optimizer(x := np.zeros(1), ds.SGD(1.0), plateau=ds.Plateau(0.5, patience=2, threshold=0.01))
    peer = torch.optim.SGD([torch.zeros(1)], 1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(peer, factor=0.5, patience=2, threshold=0.01)
    for loss in [5, 4, 4, 3.99, 4.2, 3, 3, 3, 3, 3, 3, 3, 1]:
        optimizer.observe(loss)
        scheduler.step(loss)
        x[:] = 0
        optimizer.step(-np.ones(1))
        assert x[0] == optimizer.lr == peer.param_groups[0]["lr"]
    assert optimizer.lr == 0.125


def test_a_schedule_starts_at_its_first_value_and_is_never_read_ahead():
    x, rates = np.zeros(1), [1.0, 10.0, 100.0]
    optimizer = ds.Optimizer(x, ds.SGD(lambda n: rates[n]))
    for _ in rates:
        optimizer.step(np.ones(1))
    assert x[0] == -111


def test_a_step_allocates_nothing_in_proportion():
    x, gradient = np.zeros(1_000_000), np.ones(1_000_000)
    optimizer = ds.Optimizer(x, ds.Adam(), clip_norm=1)
    tracemalloc.start()
    optimizer.step(gradient)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000


def test_state_decays_to_zero_and_the_float_mode_is_left_as_found():
    optimizer = ds.Optimizer(np.ones(9, np.float32), ds.Adam())
    optimizer.step(np.ones(9, np.float32))
    for _ in range(1500):
        optimizer.step(np.zeros(9, np.float32))
    assert not optimizer.state_dict()["parameters"]["x"]["state"]["exp_avg"].any()
    assert np.float32(1e-38) / np.float32(100) > 0


def make(rule_class, params):
    rule = rule_class(lr=ds.schedules.cosine(0.05, 12, warmup=2))
    return ds.Optimizer(params, rule, average=0.9, clip_norm=2.0, plateau=ds.Plateau(patience=0))


@pytest.mark.parametrize("how", ["state_dict", "file", "pickle", "deepcopy"])
def test_resuming_is_exact(rule_class, how, tmp_path):
    first = run(make(rule_class, arrays(0, np.float32)), range(5))
    first.observe(1.0)
    first.observe(2.0)
    second = make(rule_class, copy.deepcopy(first.params))
    if how == "state_dict":
        second.load_state_dict(first.state_dict())
    elif how == "file":
        first.save(tmp_path / "state.npz")
        second.load(tmp_path / "state.npz")
    else:
        second = pickle.loads(pickle.dumps(first)) if how == "pickle" else copy.deepcopy(first)
    assert_equal(run(second, range(5, 12)).params, run(first, range(5, 12)).params)
    assert_equal(second.state_dict(), first.state_dict())


def test_state_is_matched_by_name_not_position():
    first = run(ds.Optimizer(arrays(0), ds.Adam()), range(3))
    second = ds.Optimizer(dict(reversed(copy.deepcopy(first.params).items())), ds.Adam())
    second.load_state_dict(first.state_dict())
    assert_equal(run(second, [3]).params, run(first, [3]).params)


@pytest.mark.parametrize(
    ("shapes", "rule", "message"),
    [
        (SHAPES | {"extra": 2}, ds.Adam(), "'extra' is only in the saved state"),
        (SHAPES | {"b": 4}, ds.Adam(), r"'b'.*shape \(4,\)"),
        (SHAPES, ds.AdamW(), "AdamW, not Adam"),
        (SHAPES, ds.Adam(betas=(0.5, 0.9)), r"betas=\[0.5, 0.9\]"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_whole(shapes, rule, message):
    optimizer = run(ds.Optimizer(arrays(0), ds.Adam()), range(2))
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(ds.Optimizer(arrays(0, shapes=shapes), rule).state_dict())
    with pytest.raises(ValueError, match="not a whole optimizer state"):
        optimizer.load_state_dict({"state": {}, "param_groups": []})
    assert_equal(optimizer.state_dict(), before)


def test_state_in_format_1_still_opens():
    """The file holds `run(make(ds.NAdam, arrays(0)), range(5))`."""
    direct = run(make(ds.NAdam, arrays(0)), range(5))
    loaded = make(ds.NAdam, copy.deepcopy(direct.params))
    loaded.load(Path(__file__).with_name("optimizer-format-1.npz"))
    assert_allclose(
        run(loaded, range(5, 9)).evaluation_weights()["w"], run(direct, range(5, 9)).evaluation_weights()["w"]
    )


def test_a_file_of_the_first_release_opens_under_every_rule():
    """It holds three steps of this, with one matrix and one vector for each rule."""
    names = "sgd momentum nesterov adagrad rmsprop adam adamw adadelta adamax nadam radam lion schedulefreeadamw muon"
    groups = {f"{name}.*": ds.rules.RULES[name](lr=0.1) for name in names.split()}
    gradients = {name: [np.arange(6.0).reshape(2, 3), np.ones(2)] for name in names.split()}
    direct = ds.Optimizer(copy.deepcopy(gradients), ds.SGD(), groups=groups)
    for _ in range(3):
        direct.step(gradients)
    loaded = ds.Optimizer(copy.deepcopy(direct.params), ds.SGD(), groups=groups)
    loaded.load(Path(__file__).with_name("every-rule-0.1.npz"))
    direct.step(gradients), loaded.step(gradients)
    for name, arrays in direct.evaluation_weights().items():
        for mine, expected in zip(loaded.evaluation_weights()[name], arrays, strict=True):
            assert_allclose(mine, expected, rtol=1e-9)
