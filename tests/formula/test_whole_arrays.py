"""Reductions, shapes, products and decompositions mean what they do in NumPy, on every back end."""

import inspect
from collections.abc import Callable

import numpy as np
import pytest

import downslope as ds
from downslope.formula.functions import DERIVED


class Evaluate(ds.Rule):
    function: Callable = np.add

    def update(self, w, g, state, lr, t):
        return 0 * w + self.function(w, g)


def reductions(x, y):
    rows = np.sum(x * y, axis=1, keepdims=True) + np.max(x, axis=-1, keepdims=True) + np.std(y, axis=1)[:, None]
    rows = rows * np.any(x > 1, axis=0) + np.all(y > -1, axis=1, keepdims=True)
    columns = np.mean(x, axis=0) - np.min(y, 0) + np.var(x, axis=0, keepdims=True)
    return (
        rows * columns + x.sum() / x.size + np.amax(x) + np.amin(y, keepdims=True) + np.ones_like(x).mean(axis=(0, 1))
    )


def norms(x, y):
    along = np.linalg.norm(x, axis=0) + np.linalg.norm(y, 1, axis=1, keepdims=True)
    return along / np.linalg.norm(x, "fro") + np.linalg.norm(x.ravel(), np.inf) + np.linalg.norm(y.flatten(), 2)


def shapes(x, y):
    turned = np.transpose(y).reshape(np.shape(x)) + np.reshape(x, (-1, np.shape(x)[0])).T
    column = np.squeeze(np.expand_dims(x.sum(axis=1), (0, 2)), 0)
    return turned + np.broadcast_to(column, x.shape) + np.ravel(y.T).reshape(len(x), -1) * np.ndim(x) / np.size(x)


def products(x, y):
    square = x @ y.T + 0.5 * np.eye(len(x)) + np.identity(len(x), like=x)
    return square.T @ x @ (y.T @ x).T + np.dot(x, x.T) @ y + x @ (y.T @ y) + np.trace(square) + np.zeros(x.shape)


def vectors(x, y):
    row, column = x.sum(axis=0), y.sum(axis=1)
    scaled = np.diag(column) @ x + np.diag(x @ y.T)[:, None]
    return scaled + np.outer(x @ row, column @ y) + np.matmul(row, row) + np.vdot(x, y)


def polynomials(x, y):
    """Only products of polynomials in one matrix are symmetric."""
    a, b = x @ x.T / x.size, y @ y.T / x.size
    return ((a + np.eye(len(a))) @ (2 * a - a @ a) + a @ b + (a * a) @ a + (a + 1) @ a + (a + b) @ a) @ y


def eigenvectors(x, y):
    gram = x @ x.T / x.size + np.eye(len(x))
    values, vectors = np.linalg.eigh(gram)
    return (vectors / np.sqrt(values)) @ vectors.T @ y + np.linalg.eigvalsh(gram)[:, None]


def triangles(x, y):
    q, r = np.linalg.qr(x)
    return q @ (r * r) + (np.linalg.qr(y.T).Q @ q.T).T


def sorting(x, y):
    rows, columns = np.argsort(y.sum(axis=1)), np.argsort(np.sin(x).max(axis=0))
    return x[rows][:, columns] + np.take(y.T, rows, axis=1).T + np.sort(x.ravel()).reshape(x.shape) + columns


def three_axes(x, y):
    middle = x.mean(axis=1, keepdims=True) + np.swapaxes(y, 0, 2).max(axis=(0, 2))[:, None]
    unfolded = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
    mixed = (unfolded @ unfolded.T @ unfolded).reshape(x.shape[1], x.shape[0], -1).transpose(1, 0, 2)
    return middle * y.sum(axis=(0, 1)) + mixed / x.size + y.min(axis=2)[..., None]


ON_MATRICES = [reductions, norms, shapes, products, vectors, polynomials, eigenvectors, triangles, sorting]


def assert_agrees(follow, function, start, gradients):
    wide = [array.astype("float64") for array in (*start, *gradients[0])]
    for found, x, y in zip(
        follow(Evaluate(function=function), start, gradients), wide, wide[len(start) :], strict=False
    ):
        expected = np.broadcast_to(function(x, y), x.shape)
        tolerance = 1000 * np.finfo(found.dtype).eps * abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=str(x.shape))


@pytest.mark.parametrize("function", ON_MATRICES)
def test_on_matrices(function, follow, problem):
    assert_agrees(follow, function, *problem((5, 7), (37, 18), (1, 3), (4, 1), steps=1))


def test_on_three_axes(follow, problem):
    assert_agrees(follow, three_axes, *problem((3, 4, 5), (2, 19, 9), (3, 1, 2), steps=1))


@pytest.mark.parametrize("follow", ["arrays"], indirect=True)
@pytest.mark.parametrize("function", [reductions, products, polynomials, eigenvectors, triangles])
def test_in_float32_on_either_side_of_each_block(function, follow, problem):
    assert_agrees(follow, function, *problem((16, 33), (70, 257), (290, 130), steps=1, dtype="float32"))


def test_every_function_is_tried_here_or_is_elementwise():
    source = "".join(map(inspect.getsource, [*ON_MATRICES, three_axes]))
    untried = {name for name in DERIVED if f"np.{name}(" not in source}
    assert {name for name in untried if not isinstance(getattr(np, name), np.ufunc)} == {
        "clip",
        "zeros_like",
        "full_like",
    }


def test_a_matrix_of_low_rank_has_an_orthogonal_q(follow):
    def departure(x, y):
        q = np.linalg.qr(x).Q
        return abs(q.T @ q - np.eye(20)) + abs(q @ (q.T @ x) - x)

    start = [np.zeros((20, 20)), np.ones((20, 20)), np.eye(20), np.diag(np.arange(20.0) % 2)]
    assert np.max(follow(Evaluate(function=departure), start, [start])) < 1e-13


@pytest.mark.parametrize("shape", [(), (1,), (0,), (0, 3), (3, 0)])
def test_reductions_of_tiny_arrays(shape, follow):
    def function(x, y):
        return np.sum(y) + np.mean(y) + (y.sum(axis=-1, keepdims=True) if y.ndim else y)

    w = np.ones(shape)
    np.testing.assert_array_equal(follow(Evaluate(function=function), [w], [[np.full(shape, 2.0)]])[0], 6 * w)


@pytest.mark.parametrize("function", [reductions, products, polynomials, eigenvectors, triangles])
def test_the_bits_do_not_depend_on_the_threads(function, problem):
    (start,), ((gradient,),) = problem((300, 210), steps=1, dtype="float32")
    results = [start.copy() for _ in range(3)]
    for threads, w in enumerate(results, 1):
        ds.Optimizer(w, Evaluate(function=function), threads=threads).step(gradient)
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)
