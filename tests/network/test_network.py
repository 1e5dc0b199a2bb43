import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import downslope as ds

ACTIVATIONS = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "silu": functional.silu,
    "identity": lambda z: z,
}
TASKS = {
    "binary": ("cross_entropy", 1, lambda random, n: random.integers(0, 2, n)),
    "multiclass": ("cross_entropy", 5, lambda random, n: random.integers(0, 5, n)),
    "multilabel": ("binary_cross_entropy", 3, lambda random, n: random.random((n, 3)) < 0.5),
    "values": ("squared_error", 2, lambda random, n: random.normal(size=(n, 2))),
    "counts": ("poisson", 2, lambda random, n: random.poisson(1.5, (n, 2))),
}


def problem(task, hidden=(9, 20), inputs=7, rows=43, **options):
    loss, outputs, targets = TASKS[task]
    random, net = np.random.default_rng(1), ds.Network([inputs, *hidden, outputs], loss, **options)
    for bias in net.biases:
        bias[:] = random.normal(size=len(bias)) / 4
    return net, random.normal(size=(rows, inputs)), targets(random, rows)


def by_torch(net, X, y):
    """Returns the predictions, the loss and its flat gradient, in float64."""
    layers = [
        [torch.tensor(p, dtype=torch.float64, requires_grad=True) for p in layer]
        for layer in zip(net.weights, net.biases, strict=True)
    ]
    z = torch.tensor(X)
    for index, (w, b) in enumerate(layers):
        z = (ACTIVATIONS[net.activation](z) if index else z) @ w + b
    if net.loss == "cross_entropy" and net.sizes[-1] > 1:
        predictions, loss = z.softmax(1), functional.cross_entropy(z, torch.tensor(y))
    elif net.loss == "squared_error":
        predictions, loss = z, functional.mse_loss(z, torch.tensor(y))
    elif net.loss == "poisson":
        y = torch.tensor(y, dtype=z.dtype)
        predictions, loss = z.exp(), 2 * (functional.poisson_nll_loss(z, y) + (y.xlogy(y) - y).mean())
    else:
        predictions = z.sigmoid()
        loss = functional.binary_cross_entropy_with_logits(z, torch.tensor(y, dtype=z.dtype).reshape(z.shape))
    loss.backward()
    return predictions.detach(), loss.item(), torch.cat([p.grad.ravel() for layer in layers for p in layer])


def assert_matches_torch(net, X, y):
    tolerance = 1e-12 if net.dtype == np.float64 else 2e-5
    for ours, theirs in zip((net.predict(X), *net.gradient(X, y)), by_torch(net, X, y), strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("task", TASKS)
def test_backpropagation_matches_finite_differences(task, activation):
    net, X, y = problem(task, hidden=(4, 3), activation=activation, dtype="float64")
    weights, parameters, differences = np.arange(len(X)) % 3, net.parameters, []
    for index, value in enumerate(parameters.copy()):
        losses = []
        for parameters[index] in (value + 1e-6, value - 1e-6, value):
            losses.append(net.evaluate(X, y, weights))
        differences.append((losses[0] - losses[1]) / 2e-6)
    assert_allclose(net.gradient(X, y, weights)[1], differences, atol=1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("task", TASKS)
def test_predictions_loss_and_gradient_match_torch(task, activation, dtype):
    assert_matches_torch(*problem(task, activation=activation, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shapes_on_either_side_of_every_tile_and_block(dtype):
    random = np.random.default_rng(1)
    shapes = [((width, 36 - width), width, width) for width in range(1, 36)]
    shapes += [((), 3, 5), ((300, 270), 600, 40), ((1100,), 70, 20), ((12,), 5, 9000)]
    for hidden, inputs, rows in shapes:
        assert_matches_torch(*problem(random.choice(list(TASKS)), hidden, inputs, rows, dtype=dtype, activation="tanh"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_rows_through_layers_of_every_width(rows, dtype):
    random = np.random.default_rng(rows)
    for width in range(1, 70):
        task, activation = (random.choice(list(choices)) for choices in (TASKS, ACTIVATIONS))
        assert_matches_torch(*problem(task, (width, 70 - width), width, rows, dtype=dtype, activation=activation))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_deviance_is_exact_for_counts_of_any_size(dtype):
    net, tolerance = ds.Network([1, 1], "poisson", dtype=dtype), 4 * np.finfo(dtype).eps
    for count in np.geomspace(1e-25, 1e25, 200).astype(dtype).tolist():
        deviance = 2 * (count * np.log(count) - count + 1)  # the rate is 1
        assert_allclose(net.evaluate([[0.0]], [count]), deviance, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("row", [0, 50_001, 99_999])
def test_one_bad_number_is_found_among_many(row, value):
    X = np.ones((100_000, 7), np.float32)
    X[row, 6] = value
    for layout in (X, np.asfortranarray(X)):
        with pytest.raises(ValueError, match=f"at row {row}, column 6"):
            ds.Network([7, 1]).evaluate(layout, np.zeros(len(X)), threads=2)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_the_loss_stays_exact_when_the_probabilities_saturate(task):
    net, X, y = problem(task)
    predictions, loss, _ = by_torch(net, X * 1e4, y)
    assert loss > 500
    assert_allclose(net.evaluate(X * 1e4, y), loss, rtol=1e-5)
    assert_allclose(net.predict(X * 1e4), predictions, atol=1e-3)


def test_a_row_gets_the_same_bits_alone_as_among_others():
    net, X, _ = problem("multiclass", rows=70_000)
    together = net.predict(X, threads=2)
    for row in (0, 17, 69_999):
        assert_array_equal(net.predict(X[row : row + 1])[0], together[row])
    assert net.predict(X[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f4"),
        np.ndarray.tolist,
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
    ],
)
def test_every_form_of_the_same_numbers_gives_the_same_bits(form):
    net, X, y = problem("multiclass", inputs=21)
    X = np.floor(abs(X))
    assert_array_equal(net.gradient(form(X), y)[1], net.gradient(X, y)[1])


def test_weights_are_he_initialised_writable_views():
    net = ds.Network([400, 300, 2], "squared_error", seed=3)
    assert [w.shape for w in net.weights] == [(400, 300), (300, 2)]
    assert_allclose(net.weights[0].std(), (2 / 400) ** 0.5, rtol=0.01)
    assert not np.concatenate(net.biases).any()
    assert not np.array_equal(net.parameters, ds.Network([400, 300, 2], seed=4).parameters)
    net.weights[1][:], net.biases[1][:] = 0, [1, 2]
    assert_array_equal(net.predict(np.ones((1, 400))), [[1, 2]])


def test_a_copy_predicts_the_same_and_owns_its_weights():
    net, X, _ = problem("values", activation="silu")
    copy = pickle.loads(pickle.dumps(net))
    assert_array_equal(copy.predict(X), net.predict(X))
    copy.biases[-1][:] += 1
    assert_allclose(copy.predict(X), net.predict(X) + 1, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [3]}, "sizes must list"),
        ({"sizes": [3, 0, 2]}, "sizes must be a whole number"),
        ({"sizes": [10**6, 10**6]}, "the limit is"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"activation": "swish"}, "activation must be one of"),
        ({"dtype": "float16"}, "dtype must be"),
    ],
)
def test_a_bad_network_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ds.Network(**{"sizes": [3, 2]} | arguments)


@pytest.mark.parametrize("change", [{"sizes": [3, 9]}, {"parameters": np.full(8, np.nan)}, {"parameters": None}])
def test_an_inconsistent_state_is_refused(change):
    with pytest.raises(ValueError, match=r"saved weights|not a whole network"):
        ds.Network.from_state_dict(ds.Network([3, 2]).state_dict() | change)


@pytest.mark.parametrize("rows", [1, 43])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN at row"), (-np.inf, "infinity"), (1e300, "too large")])
def test_predict_refuses_what_is_not_finite(rows, value, message):
    net, X, _ = problem("binary", rows=rows, activation="tanh")
    expected = net.predict(X)
    spoiled = X.copy()
    spoiled[-1, -1] = value
    with pytest.raises(ValueError, match=message):
        net.predict(spoiled)
    assert_array_equal(net.predict(X), expected)
