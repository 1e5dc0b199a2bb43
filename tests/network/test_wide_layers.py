"""Wide layers take their panels in groups and pass over zeros. That must never show in a result."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import downslope as ds
from downslope.network.passes import unitwise, workspace


def problem(sizes, rows, dtype="float32", **options):
    """Half of the inputs are zeros too."""
    random = np.random.default_rng(0)
    X, y = np.maximum(random.normal(size=(rows, sizes[0])), 0), random.integers(0, sizes[-1], rows)
    return ds.Network(sizes, dtype=dtype, **options), X, y


def results(sizes, batch_size, dtype, activation, threads):
    net, X, y = problem(sizes, 2 * batch_size + 21, dtype, activation=activation)
    options = {"threads": threads, "dropout": 0.1, "input_dropout": 0.1, "sample_weight": 1 + y}
    history = ds.train(net, X, y, ds.Adam(), 2, batch_size, **options)
    return np.hstack([net.parameters, history.loss, net.predict(X, threads).ravel(), net.gradient(X, y)[1]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("sizes", "batch_size", "activation"),
    [
        ([250, 270, 259, 3], 5, "relu"),
        ([250, 270, 259, 3], 87, "relu"),
        ([9, 256, 256, 4], 300, "relu"),  # in slices
        ([9, 256, 256, 4], 1111, "relu"),  # in strands
        ([700, 97, 5], 130, "relu"),
        ([20, 300, 300], 64, "relu"),
        ([250, 270, 259, 3], 150, "tanh"),
    ],
)
def test_the_bits_are_those_of_narrow_layers_on_any_number_of_threads(
    sizes, batch_size, activation, dtype, monkeypatch
):
    monkeypatch.setattr(workspace, "_WIDE_WORK", 0)
    wide = [results(sizes, batch_size, dtype, activation, threads) for threads in (1, 2, 3, 7)]
    monkeypatch.setattr(workspace, "_WIDE_WORK", np.inf)
    assert_array_equal(wide, [results(sizes, batch_size, dtype, activation, threads=1)] * len(wide))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("sizes", "batch_size", "activation"),
    [([3, 2], 4, "relu"), ([7, 5, 33, 2], 7, "silu"), ([250, 270, 259, 3], 87, "relu"), ([9, 400, 300], 128, "tanh")],
)
def test_threads_that_take_units_give_the_bits_of_one_that_takes_rows(
    sizes, batch_size, activation, dtype, monkeypatch
):
    expected, choices, is_faster = results(sizes, batch_size, dtype, activation, threads=1), [], unitwise.is_faster
    monkeypatch.setattr(unitwise, "_UNEVEN", 0)
    monkeypatch.setattr(unitwise, "_LEAST_WEIGHTS", 0)
    monkeypatch.setattr(unitwise, "is_faster", lambda *given: choices.append(is_faster(*given)) or choices[-1])
    for threads in (2, 3, 7):
        choices.clear()
        assert_array_equal(results(sizes, batch_size, dtype, activation, threads), expected)
        assert choices[0]


def test_zeros_are_passed_over_where_there_are_many():
    """Only a product that never reads a weight is not spoilt by its being NaN."""
    net, X, _ = problem([300, 300, 2], 256)
    X[:, 7] = 0
    expected = net.predict(X)
    net.weights[0][7] = np.nan
    assert_array_equal(net.predict(X, threads=1), expected)
    with pytest.raises(ValueError, match="not finite"):
        net.predict(X + (np.arange(300) != 7))


def test_the_gradient_matches_finite_differences():
    net, X, y = problem([250, 270, 259, 3], 200, "float64")
    gradient, direction = net.gradient(X, y)[1], np.random.default_rng(1).normal(size=net.parameters.size) * 1e-9
    net.parameters[:] += direction
    above = net.evaluate(X, y)
    net.parameters[:] -= 2 * direction
    assert_allclose((above - net.evaluate(X, y)) / 2, gradient @ direction, rtol=1e-5)


def test_divergence_is_caught():
    net, X, y = problem([250, 270, 259, 1], 512, loss="squared_error")
    before = net.parameters.copy()
    with pytest.raises(ds.Diverged):
        ds.train(net, X, y + 1, ds.SGD(10.0), 3)
    assert_array_equal(net.parameters, before)


def test_very_many_inputs_take_no_more_room_than_a_few_copies_of_the_weights():
    net = ds.Network([100_000, 96, 2])
    X = scipy.sparse.random_array((600, 100_000), density=1e-4, format="csr", rng=np.random.default_rng(0))
    net.predict(X[:1])
    tracemalloc.start()
    predictions = net.predict(X, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * net.parameters.nbytes
    logits = np.maximum(X @ net.weights[0], 0) @ net.weights[1]
    assert_allclose(predictions[:, 1], 1 / (1 + np.exp(logits[:, 0] - logits[:, 1])), rtol=1e-5)
