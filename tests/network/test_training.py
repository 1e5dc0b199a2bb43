import _thread
import itertools
import pickle
import threading
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import downslope as ds
from downslope.network.pacing import Pacer, Turn

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(203, 6))
y = (X[:, 0] * X[:, 1] > 0).astype(int) + (X[:, 2] > 1)
HELD_OUT = RANDOM.normal(size=(50, 6)), RANDOM.integers(0, 3, 50)


def network(dtype="float32"):
    return ds.Network([6, 37, 20, 3], dtype=dtype)


def trained(rule, **options):
    net = network()
    return net, ds.train(net, X, y, rule, **{"epochs": 3, "batch_size": 50} | options)


def test_a_run_matches_torch_step_by_step():
    net, weights = network("float64"), np.arange(len(X)) % 4
    params = [torch.tensor(p, requires_grad=True) for pair in zip(net.weights, net.biases, strict=True) for p in pair]
    peer = torch.optim.Adam([{"params": params[::2], "weight_decay": 0.01}, {"params": params[1::2]}])
    orders, losses = [np.random.default_rng(epoch).permutation(len(X)) for epoch in range(4)], []
    for epoch, order in enumerate(orders):
        peer.param_groups[0]["lr"] = peer.param_groups[1]["lr"] = 0.02 * 0.5**epoch
        for rows in np.split(order, range(50, len(X), 50)):
            z = torch.tensor(X[rows]) @ params[0] + params[1]
            z = (z.relu() @ params[2] + params[3]).relu() @ params[4] + params[5]
            each = torch.nn.functional.cross_entropy(z, torch.tensor(y[rows]), reduction="none")
            loss = (each * torch.tensor(weights[rows] / weights.mean())).mean()
            peer.zero_grad()
            loss.backward()
            norm = torch.cat([p.grad.ravel() for p in params]).norm()
            for p in params:
                p.grad = (p.grad * min(1, 1.5 / norm)).clamp(-0.1, 0.1)
            peer.step()
            losses.append(loss.item())

    rule = ds.Adam(ds.schedules.per_epoch(ds.schedules.exponential(0.02, 0.5)))
    options = {"sample_weight": weights, "l2": 0.01, "clip_norm": 1.5, "clip_value": 0.1, "record_batches": True}
    history = ds.train(net, X, y, rule, 4, 50, order=orders.__getitem__, **options)
    losses = np.reshape(losses, (4, 5))
    assert_allclose(history.batch_loss, losses, rtol=1e-10)
    assert_allclose(history.loss, np.average(losses, axis=1, weights=[50, 50, 50, 50, 3]), rtol=1e-10)
    assert_allclose(net.parameters, torch.cat([p.detach().ravel() for p in params]), atol=1e-9)
    assert history.lr == [0.02, 0.01, 0.005, 0.0025]


def test_every_rule_steps_as_it_does_in_an_optimizer(rule_class):
    rule, net, by_hand = rule_class(lr=0.01), network("float64"), network("float64")
    ds.train(net, X, y, rule, epochs=6, batch_size=None, shuffle=False)
    optimizer, shaped = ds.Optimizer([by_hand.weights, by_hand.biases], rule), network("float64")
    for _ in range(6):
        shaped.parameters[:] = by_hand.gradient(X, y)[1]
        optimizer.step([shaped.weights, shaped.biases])
    with optimizer.evaluating():
        assert_array_equal(net.parameters, by_hand.parameters)


def test_each_array_draws_its_own_noise_as_in_an_optimizer():
    class Shaken(ds.Rule):
        def update(self, w, g, state, lr, t):
            return w + lr * ds.noise(w)

    net, by_hand = trained(Shaken(lr=0.1), epochs=1, batch_size=None)[0], network()
    arrays = [array for layer in zip(by_hand.weights, by_hand.biases, strict=True) for array in layer]
    ds.Optimizer(arrays, Shaken(lr=0.1), seed=0).step(list(map(np.zeros_like, arrays)))
    assert_array_equal(net.parameters, by_hand.parameters)


@pytest.mark.parametrize("rows", [1, 2, 3, 17, 64, 1000])
def test_each_epoch_takes_every_row_once_with_its_own_target_in_a_new_order(rows):
    net, numbers = ds.Network([1, 1], "squared_error", dtype="float64"), np.arange(rows, dtype=float)
    net.parameters[:] = [2, 0]  # so that a row's loss is its number squared
    history = ds.train(net, numbers[:, None], numbers, ds.SGD(0), 3, batch_size=1, record_batches=True)
    orders = np.sqrt(history.batch_loss)
    assert_array_equal(np.sort(orders), [numbers] * 3)
    if rows == 1000:
        correlations = np.corrcoef([numbers, *orders, np.roll(orders[0], 1)]) - np.eye(5)
        assert abs(correlations).max() < 0.12


def test_the_seed_decides_the_result():
    same, again, other = (trained(ds.Adam(), seed=seed)[0].parameters for seed in (1, 1, 2))
    assert_array_equal(same, again)
    assert not np.array_equal(same, other)


@pytest.mark.parametrize("batch_size", [1, 3, 33, 200, None])
@pytest.mark.parametrize("rule", [ds.Adam(), ds.Muon()], ids=["adam", "muon"])
def test_any_number_of_threads_gives_the_same_bits(rule, batch_size):
    many, results = (np.tile(X, (1 if batch_size else 20, 1)), np.tile(y, 1 if batch_size else 20)), []
    for threads in (1, 2, 3, 7, None):
        net = network()
        history = ds.train(net, *many, rule, 2, batch_size, threads=threads, dropout=0.2, clip_norm=0.5)
        results.append([*net.parameters, *history.loss])
        assert results[-1] == results[0]


@pytest.mark.parametrize("option", ["dropout", "input_dropout"])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(option):
    net = ds.Network([100, 100, 1], "squared_error", dtype="float64")
    net.weights[0][:], net.weights[1][:] = np.eye(100), 0.01
    ones = np.ones((20_000, 100))
    history = ds.train(net, ones, ones[:, 0], ds.SGD(0), 2, **{option: 0.2})
    assert_allclose(history.loss, 0.2 / 0.8 / 100, rtol=0.04)  # the variance of a mean of 100 rescaled coin flips
    assert history.loss[0] != history.loss[1]
    assert_allclose(net.predict(ones[:1]), 1)


def test_a_row_is_dropped_alike_in_batches_of_any_size():
    losses = [trained(ds.SGD(0), batch_size=size, dropout=0.3, input_dropout=0.2)[1].loss for size in (1, 3, 50, None)]
    assert_allclose(losses[1:], [losses[0]] * 3, rtol=1e-6)


@pytest.mark.parametrize("rows", [2, len(X)])
def test_the_gradient_passes_through_the_same_dropout_mask(rows):
    def one_step(shift, lr):
        net = ds.Network([6, 9, 8, 3], activation="tanh", dtype="float64")
        net.parameters[:] += shift
        before = net.parameters.copy()
        history = ds.train(net, X[:rows], y[:rows], ds.SGD(lr), 1, None, dropout=0.3, input_dropout=0.1)
        return history.loss[0], before - net.parameters

    gradient = one_step(0, 1.0)[1]
    direction = np.random.default_rng(0).normal(size=gradient.size) * 1e-6
    assert_allclose((one_step(direction, 0)[0] - one_step(-direction, 0)[0]) / 2, gradient @ direction, rtol=1e-6)


@pytest.mark.parametrize("left_over", [1, 5, 17, 40])
def test_a_short_batch_after_a_long_one_has_only_its_own_gradient(left_over):
    net, by_hand, cut = network("float64"), network("float64"), len(X) - left_over
    ds.train(net, X, y, ds.SGD(0.1), 1, cut, shuffle=False)
    for rows in (slice(cut), slice(cut, None)):
        by_hand.parameters[:] -= 0.1 * by_hand.gradient(X[rows], y[rows])[1]
    assert_allclose(net.parameters, by_hand.parameters, atol=1e-14)


def test_changing_the_threads_at_every_turn_gives_the_same_bits(monkeypatch):
    def record(pacer, slices, seconds):
        pacer.turn = Turn(next(threads), slices=3)

    threads, many = itertools.cycle([1, 3, 2, 4]), (np.tile(X, (30, 1)), np.tile(y, 30))
    steady, changing = network(), network()
    ds.train(steady, *many, ds.Muon(), 4, 3000, threads=1)
    monkeypatch.setattr(Pacer, "record", record)
    ds.train(changing, *many, ds.Muon(), 4, 3000, threads=4)
    assert_array_equal(changing.parameters, steady.parameters)


def test_a_call_takes_nothing_from_the_last_but_the_training_state():
    rows, backwards = X.copy(), np.arange(len(X))[::-1]
    held, net, rule = weakref.ref(rows), network(), ds.Adam()
    ds.train(net, rows, y, rule, 1, 50, order=lambda epoch: backwards[3:], rows=backwards[:200], sample_weight=y + 1)
    net.predict(rows)
    del rows
    assert held() is None

    reloaded = pickle.loads(pickle.dumps(net))
    for each in (net, reloaded):
        ds.train(each, X, y, rule, 1, 50, shuffle=False)
    assert_array_equal(net.parameters, reloaded.parameters)


def test_training_on_listed_rows_equals_training_on_a_copy_of_them():
    rows, copied, weights = np.arange(5, 200, 3), network(), np.arange(len(X)) + 1.0
    ds.train(copied, X[rows], y[rows], ds.Adam(), 3, 50, sample_weight=weights[rows])
    assert_array_equal(trained(ds.Adam(), rows=rows, sample_weight=weights)[0].parameters, copied.parameters)


def test_decay_shrinks_by_the_same_factor_each_step_at_any_batch_size():
    for batch_size, steps in ((203, 1), (100, 3)):
        net = ds.Network([6, 1], "squared_error", dtype="float64")
        before = net.weights[0].copy()
        ds.train(net, 0 * X, 0 * y, ds.AdamW(0.1, weight_decay=1), 1, batch_size)
        assert_allclose(net.weights[0], before * 0.9**steps)


EVERYTHING = {"dropout": 0.1, "average": 0.9, "validation": HELD_OUT, "plateau": ds.Plateau(0.5, 1), "batch_size": 50}


@pytest.mark.parametrize("between", ["nothing", "pickle", "file"])
def test_continuing_equals_one_run(rule_class, between, tmp_path):
    def rule():
        return rule_class(lr=lambda n: 0.02 / (1 + n / 10))

    whole, history = trained(rule(), epochs=6, **EVERYTHING)
    net, losses = network(), []
    for _ in range(3):
        losses += ds.train(net, X, y, rule(), epochs=2, **EVERYTHING).loss
        net.predict(X)
        if between == "file":
            net.save(tmp_path / "net.npz")
            net = ds.Network.load(tmp_path / "net.npz")
        elif between == "pickle":
            net = pickle.loads(pickle.dumps(net))
    assert (losses, net.epochs) == (history.loss, 6)
    assert_array_equal(net.parameters, whole.parameters)


def test_a_checkpoint_in_format_1_still_opens():
    """The file holds `trained(rule, **EVERYTHING)`."""
    rule = ds.AdamW(ds.schedules.cosine(0.01, 40))
    net = ds.Network.load(Path(__file__).with_name("network-format-1.npz"))
    history = ds.train(net, X, y, rule, 2, **EVERYTHING)
    assert net.epochs == 5
    assert_allclose(history.loss, trained(rule, epochs=5, **EVERYTHING)[1].loss[3:], rtol=1e-4)


@pytest.mark.parametrize("other", [ds.Adam(0.02), ds.AdamW(0.01), ds.Adam(lambda n: 0.02)])
@pytest.mark.parametrize("first", [ds.Adam(0.01), ds.Adam(lambda n: 0.01)])
def test_another_rule_starts_afresh(first, other):
    net, fresh = trained(first)[0], network()
    fresh.parameters[:] = net.parameters
    assert ds.train(net, X, y, other, 2).loss == ds.train(fresh, X, y, other, 2).loss


@pytest.mark.parametrize("rule", [ds.SGD(0), ds.ScheduleFreeAdamW(0)])
def test_weights_written_between_calls_are_the_ones_trained(rule):
    net, _ = trained(rule)
    net.parameters[:] = 0
    assert_allclose(ds.train(net, X, y, rule, 1).loss, np.log(3), rtol=1e-6)


def test_early_stopping_brings_back_the_best_epoch():
    net, history = trained(ds.Adam(0.03), epochs=200, validation=HELD_OUT, patience=4)
    assert len(history.loss) == len(history.val_loss) == history.best_epoch + 5
    assert net.evaluate(*HELD_OUT) == min(history.val_loss) < history.val_loss[-1]
    assert history.loss == trained(ds.Adam(0.03), epochs=len(history.loss))[1].loss


def test_a_metric_replaces_the_validation_loss_and_a_callback_can_stop():
    scores, seen = iter([3, 1, 2, 2, 0]), []

    def callback(net, history):
        seen.append(net.parameters.copy())
        return len(history.loss) == 4

    net, history = trained(ds.Adam(), epochs=9, metric=lambda net: next(scores), callback=callback)
    assert (history.metric, history.best_epoch) == ([3, 1, 2, 2], 1)
    assert_array_equal(net.parameters, seen[1])


def test_an_interrupt_is_seen_and_the_next_call_finishes_the_run():
    net, rule = network(), ds.Adam(ds.schedules.inverse_sqrt(0.01))
    ds.train(net, X, y, rule, 1, 7)
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        ds.train(net, X, y, rule, 10**9, 7)
    assert np.isfinite(net.predict(X)).all()
    ds.train(net, X, y, rule, 2, 7)
    assert_array_equal(net.parameters, trained(rule, epochs=net.epochs, batch_size=7)[0].parameters)


@pytest.mark.parametrize(("loss", "rate"), [("squared_error", 10.0), ("cross_entropy", 1e6)])
def test_divergence_says_so_and_leaves_a_usable_network(loss, rate):
    net = ds.Network([6, 20, 1], loss)
    before = net.parameters.copy()
    with pytest.raises(ds.Diverged, match=r"diverged in epoch \d+.*rate of 1.*lower learning rate"):
        ds.train(net, X, y > 0, ds.SGD(rate), 3, 16)
    assert_array_equal(net.parameters, before)


def test_a_late_divergence_does_not_lose_the_run():
    net, rule = ds.Network([6, 20, 1], "squared_error"), ds.SGD(ds.schedules.piecewise([1e-4, 1e3], [203 * 200]))
    untrained = net.evaluate(X, y)
    with pytest.raises(ds.Diverged, match="epoch 201"):
        ds.train(net, X, y, rule, 300, 1)
    assert net.evaluate(X, y) < untrained / 2


def test_state_that_overflows_is_divergence_too():
    with pytest.raises(ds.Diverged, match=r"state overflowed.*scale the data"):
        ds.train(ds.Network([6, 8, 1], "squared_error"), X + 1.7e12, y, ds.Adam(0.01), 2)


def test_a_schedule_by_epoch_keeps_its_place_when_epochs_change_length():
    net, rule = network(), ds.SGD(ds.schedules.per_epoch(ds.schedules.exponential(0.1, 0.5)))
    rates = ds.train(net, X, y, rule, 2, 10).lr + ds.train(net, X, y, rule, 2, 100).lr
    rates += ds.train(pickle.loads(pickle.dumps(net)), X[:9], y[:9], rule, 2, 1).lr
    assert rates == [0.1 / 2**epoch for epoch in range(6)]


def test_an_epoch_that_was_interrupted_as_it_was_being_scored_still_counts():
    def metric(net):
        if interruptions and net.epochs == 3:
            raise interruptions.pop()
        return net.epochs == 3 and -1

    net, options, interruptions = network(), {"metric": metric, "plateau": ds.Plateau(0.5, 0)}, [KeyboardInterrupt]
    with pytest.raises(KeyboardInterrupt):
        ds.train(net, X, y, ds.Adam(), 5, 50, **options)
    assert ds.train(net, X, y, ds.Adam(), 2, 50, **options).loss == trained(ds.Adam(), epochs=5, **options)[1].loss[3:]


def test_another_thread_can_stop_training():
    net, stop = network(), threading.Event()
    threading.Timer(0.1, stop.set).start()
    ds.train(net, X, y, ds.Adam(), 10**9, 7, stop=stop)
    ds.train(net, X, y, ds.Adam(), 1, 7)
    assert_array_equal(net.parameters, trained(ds.Adam(), epochs=net.epochs, batch_size=7)[0].parameters)


def test_groups_that_have_changed_are_another_rule():
    net, groups = network(), {"biases.*": {"lr": 0.1}}
    ds.train(net, X, y, ds.Adam(), 1, groups=groups)
    before, groups["biases.*"]["lr"] = np.concatenate(net.biases), 0
    ds.train(net, X, y, ds.Adam(), 1, groups=groups)
    assert_array_equal(np.concatenate(net.biases), before)
    assert net.epochs == 1


def test_a_callback_may_return_anything_but_may_not_train_its_network():
    assert len(trained(ds.Adam(), callback=lambda net, history: 7)[1].loss) == 3
    with pytest.raises(RuntimeError, match="already being trained"):
        trained(ds.Adam(), callback=lambda net, history: ds.train(net, X, y, ds.Adam()))


def test_mapped_data_is_read_where_it_lies(tmp_path):
    np.save(tmp_path / "X.npy", np.tile(X, (2000, 1)))
    mapped, labels, net = np.load(tmp_path / "X.npy", mmap_mode="r"), np.tile(y, 2000), network()
    ds.train(net, mapped[:9], labels[:9], ds.Adam(), 1)
    for batch_size in (128, None):
        tracemalloc.start()
        ds.train(net, mapped, labels, ds.Adam(), 1, batch_size, threads=1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < mapped.nbytes / 20


def test_the_progress_bar_shows_the_epoch_and_loss(capsys):
    _, history = trained(ds.Adam(), progress=True)
    assert f"Epoch 3 of 3, loss {history.loss[-1]:.4g}" in capsys.readouterr().err


def changed(array, value):
    array = array.astype(type(value))
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": changed(X, np.nan)}, "X holds NaN at row 7, column 0"),
        ({"X": changed(X, 1e300)}, "too large for float32"),
        ({"X": X[:, :5]}, "5 columns, but the network takes 6"),
        ({"X": X[:, 0]}, "must be 2-D"),
        ({"X": X.astype(str)}, "real numbers"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"y": y[:-1]}, r"203 rows, but y has shape \(202,\)"),
        ({"y": changed(y, 3)}, "labels from 0 to 2"),
        ({"y": changed(y, -1)}, "labels from 0 to 2"),
        ({"y": changed(y, 0.5)}, "whole-number labels"),
        ({"y": np.eye(3)[y]}, "not one-hot"),
        ({"sample_weight": changed(y, -1)}, "not negative"),
        ({"rows": [0, 203]}, "row numbers from 0 to 202"),
        ({"order": lambda epoch: [0, 1]}, "203 row numbers"),
        ({"validation": (X[:, :2], y)}, "validation X has 2 columns"),
        ({"patience": 3}, "something to watch"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"epochs": -1}, "epochs must be"),
        ({"dropout": 1}, "dropout must be"),
        ({"rule": ds.SGD(lambda n: 1 - n)}, "rate of -1.0 at update 2"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, message):
    net = network()
    with pytest.raises(ValueError, match=message):
        ds.train(net, **{"X": X, "y": y, "rule": ds.Adam()} | arguments)
    assert_array_equal(net.parameters, network().parameters)


def test_a_checkpoint_taken_from_another_thread_resumes_exactly():
    rows, stop, checkpoints = np.random.default_rng(0).normal(size=(64, 50)), threading.Event(), []

    def fit(net, epochs, **options):
        ds.train(net, rows, rows[:, :1], ds.Adam(), epochs, 8, threads=1, **options)
        return net

    net = fit(ds.Network([50, 200, 1], "squared_error"), 1)
    (trainer := threading.Thread(target=fit, args=(net, 10**6), kwargs={"stop": stop})).start()
    while len(checkpoints) < 3 and not stop.wait(0.003):
        checkpoints.append(net.state_dict())
    stop.set()
    trainer.join()
    last = net.epochs + 1
    fit(net, 1)
    for checkpoint in checkpoints:
        resumed = ds.Network.from_state_dict(checkpoint)
        np.testing.assert_array_equal(fit(resumed, last - resumed.epochs).parameters, net.parameters)
