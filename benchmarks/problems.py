"""Problems for `benchmarks.minimize`. None of them was used to choose a constant of `minimize`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import rosen, rosen_der
from scipy.special import expit, log_softmax
from sklearn.datasets import load_diabetes, load_digits, load_wine


class Problem(NamedTuple):
    """`function(x, *data)` returns the value and the gradient."""

    function: Callable
    start: np.ndarray
    data: tuple | None = None
    bounds: tuple | None = None


def squares(w, X, y):
    errors = X @ w - y
    return errors @ errors / (2 * len(y)), X.T @ errors / len(y)


def logistic(w, X, y):
    scores = X @ w
    loss = np.mean(np.logaddexp(0, scores) - y * scores)
    return loss + 5e-4 * w @ w, X.T @ (expit(scores) - y) / len(y) + 1e-3 * w


def softmax(W, X, y):
    logs = log_softmax(X @ W, axis=1)
    errors = np.exp(logs) - np.eye(W.shape[1])[y]
    return -logs[np.arange(len(y)), y].mean() + 5e-4 * np.sum(W * W), X.T @ errors / len(y) + 1e-3 * W


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def quadratic(random, size, condition, rotated):
    curvatures, bottom = np.geomspace(1, condition, size), random.normal(size=size)
    turn = np.linalg.qr(random.normal(size=(size, size)))[0] if rotated else np.eye(size)
    hessian = turn * curvatures @ turn.T

    def function(x):
        gradient = hessian @ (x - bottom)
        return 1 + gradient @ (x - bottom) / 2, gradient

    return Problem(function, np.zeros(size))


def curve(random, model, times, truth, start):
    """Derivatives come from complex steps."""
    exact = model(np.array(truth), times)
    observed = exact + random.normal(0, 0.02 * exact.std(), len(times))

    def function(p):
        nudged = p[:, None, None] + 1e-30j * np.eye(len(p))[:, :, None]
        losses = np.mean((model(nudged, times) - observed) ** 2, axis=1)
        return losses[0].real, losses.imag * 1e30

    return Problem(function, np.array(start, float))


def factorisation(random, bounds=None):
    """A third of the cells of a 100 × 80 matrix of rank 5."""
    truth = random.gamma(1, size=(180, 5)) if bounds else random.normal(size=(180, 5))
    rows, columns = np.nonzero(random.random((100, 80)) < 1 / 3)
    columns += 100
    cells = np.sum(truth[rows] * truth[columns], axis=1) + random.normal(0, 0.2, len(rows))

    def function(factors, rows, columns, cells):
        errors = np.sum(factors[rows] * factors[columns], axis=1) - cells
        gradient = np.zeros_like(factors)
        np.add.at(gradient, rows, errors[:, None] * factors[columns])
        np.add.at(gradient, columns, errors[:, None] * factors[rows])
        return errors @ errors / (2 * len(cells)), gradient / len(cells)

    start = random.uniform(0 if bounds else -0.3, 0.3, truth.shape)
    return Problem(function, start, (rows, columns, cells), bounds)


def problems():
    random = np.random.default_rng(17)
    patients, progress = load_diabetes(return_X_y=True, scaled=False)
    wines, growers = load_wine(return_X_y=True)
    pixels, digits = load_digits(return_X_y=True)
    standard_wines = with_ones((wines - wines.mean(axis=0)) / wines.std(axis=0))
    correlated = random.normal(size=(3000, 60)) + random.normal(size=(3000, 1))
    prices = 1e4 * (correlated @ random.normal(size=60) + random.normal(size=3000))

    def ringing(p, t):
        return p[0] * np.exp(-t / p[1]) * np.sin(p[2] * t) + p[3]

    def peaks(p, t):
        return p[0] / (1 + ((t - p[1]) / p[2]) ** 2) + p[3] * np.exp(-(((t - p[4]) / p[5]) ** 2))

    def dose(p, t):
        return p[0] + p[1] / (1 + np.exp(p[3] * (p[2] - np.log(t))))

    spectrum = np.linspace(600, 700, 150), [900, 630, 4, 500, 665, 8], [500, 627, 6, 500, 670, 6]
    return {
        "Least squares, raw diabetes columns": Problem(squares, np.zeros(11), (with_ones(patients), progress)),
        "Least squares, answers near 10,000": Problem(squares, np.zeros(60), (correlated, prices)),
        "Logistic, wines": Problem(logistic, np.zeros(14), (standard_wines, growers == 1)),
        "Softmax, digits": Problem(softmax, np.zeros((65, 10)), (with_ones(pixels / 16), digits)),
        "Quadratic, 300 axes, condition 1e7": quadratic(random, 300, 1e7, rotated=False),
        "Quadratic, 60 rotated axes, condition 1e4": quadratic(random, 60, 1e4, rotated=True),
        "Rosenbrock, 8 variables": Problem(lambda x: (1 + rosen(x), rosen_der(x)), np.full(8, -0.5)),
        "Curve: ringing": curve(random, ringing, np.linspace(0, 20, 200), [4, 6, 2.2, 1], [1, 10, 2, 0]),
        "Curve: two spectral peaks": curve(random, peaks, *spectrum),
        "Curve: dose and response": curve(random, dose, np.geomspace(0.01, 100, 40), [5, 90, 0.7, 1.5], [0, 50, 0, 1]),
        "Factorisation": factorisation(random),
        "Factorisation, at least 0": factorisation(random, bounds=(0, None)),
    }
