"""Five rules as a researcher would write them from the docs, each held to its paper's equations."""

import numpy as np
import pytest
import scipy.linalg

import downslope as ds


class Shampoo(ds.MatrixRule):
    """Gupta, Koren and Singer (2018)."""

    lr: float = 0.1
    eps: float = 1e-2
    every: int = 3
    slots = ("left", "right", "left_root", "right_root")

    def update(self, w, g, state, lr, t):
        state.left = state.left + g @ g.T
        state.right = state.right + g.T @ g
        due = (t - 1) % self.every == 0
        state.left_root = np.where(due, self.inverse_root(state.left), state.left_root)
        state.right_root = np.where(due, self.inverse_root(state.right), state.right_root)
        return w - lr * state.left_root @ g @ state.right_root

    def inverse_root(self, matrix):
        values, vectors = np.linalg.eigh(matrix + self.eps * np.eye(len(matrix)))
        return vectors * values**-0.25 @ vectors.T


class DoG(ds.Rule):
    """Ivgi, Hinder and Carmon (2023)."""

    lr: float = 1.0
    first_move: float = 1e-2
    slots = ("start",)
    scalars = ("furthest", "squares")

    def update(self, w, g, state, lr, t):
        state.start = np.where(t == 1, w, state.start)
        least = np.where(t == 1, self.first_move * (1 + np.sqrt(ds.total(w**2))), state.furthest)
        state.furthest = np.maximum(least, np.sqrt(ds.total((w - state.start) ** 2)))
        state.squares = state.squares + ds.total(g**2)
        return w - lr * state.furthest / np.sqrt(state.squares) * g


class AdamMini(ds.Rule):
    """Zhang et al. (2024): one rate for each block of outputs, such as an attention head, or for a whole vector."""

    lr: float = 0.01
    heads: int = 2
    slots = ("m", "v")

    def update(self, w, g, state, lr, t):
        blocks = g.reshape(len(g), self.heads, -1) if g.ndim == 2 else g
        squares = np.mean(blocks**2, axis=(0, 2), keepdims=True) if g.ndim == 2 else np.mean(g**2)
        state.m = 0.9 * state.m + 0.1 * blocks
        state.v = 0.999 * state.v + 0.001 * squares
        step = state.m / (1 - 0.9**t) / (np.sqrt(state.v / (1 - 0.999**t)) + 1e-8)
        return w - lr * step.reshape(w.shape)


class Centralised(ds.Momentum):
    """Yong et al. (2020)."""

    def update(self, w, g, state, lr, t):
        if g.ndim > 1:
            g = g - g.mean(axis=tuple(range(g.ndim - 1)), keepdims=True)
        return super().update(w, g, state, lr, t)


class SGLD(ds.Rule):
    """Welling and Teh (2011)."""

    lr: float = 0.1

    def update(self, w, g, state, lr, t):
        return w - lr / 2 * g + np.sqrt(lr) * ds.noise(w)


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)


def test_shampoo(follow, problem):
    start, gradients = problem((6, 4), (3, 20), steps=8)
    expected = []
    for w, *own in zip(start, *gradients, strict=True):
        for t, g in enumerate(own):
            if t % 3 == 0:
                sums = (sum(h @ h.T for h in own[: t + 1]), sum(h.T @ h for h in own[: t + 1]))
                left, right = (scipy.linalg.fractional_matrix_power(s + 1e-2 * np.eye(len(s)), -0.25) for s in sums)
            w = w - 0.1 * left @ g @ right
        expected.append(w)
    assert_close(follow(Shampoo(), start, gradients), expected)


def test_dog(follow, problem):
    start, gradients = problem((6, 4), (5,), (2, 3, 2), steps=30)
    first, *steps = (np.concatenate([array.ravel() for array in arrays]) for arrays in (start, *gradients))
    x, furthest = first, 1e-2 * (1 + np.linalg.norm(first))
    for t, g in enumerate(steps, 1):
        furthest = max(furthest, np.linalg.norm(x - first))
        x = x - furthest / np.linalg.norm(steps[:t]) * g
    assert_close([np.concatenate([w.ravel() for w in follow(DoG(), start, gradients)])], [x])


def test_adam_mini(follow, follow_numpy, problem):
    start, gradients = problem((5, 6), (7,))
    assert_close(follow(AdamMini(), start, gradients), follow_numpy(AdamMini(), start, gradients))
    saved = ds.Optimizer(start, AdamMini()).state_dict()["parameters"]
    assert [np.size(parameter["state"]["v"]) for parameter in saved.values()] == [2, 1]


def test_gradient_centralisation(follow, problem):
    start, gradients = problem((5, 6), (3, 3, 2, 4), (7,))
    centred = [[g - g.reshape(-1, g.shape[-1]).mean(0) * (g.ndim > 1) for g in step] for step in gradients]
    assert_close(follow(Centralised(0.1), start, gradients), follow(ds.Momentum(0.1), start, centred))


def test_sgld_samples_the_posterior():
    """For a normal posterior, a chain at rate ε has the variance σ² / (1 - ε / (4 σ²))."""
    chains = np.zeros(20_000)
    optimizer = ds.Optimizer(chains, SGLD())
    for _ in range(150):
        optimizer.step((chains - 3) / 0.5)
    assert (chains.mean(), chains.var()) == pytest.approx((3, 0.5 / (1 - 0.1 / 2)), abs=0.015)


@pytest.mark.parametrize("rule", [Shampoo(), DoG(), AdamMini(), Centralised(0.03), SGLD(1e-4)], ids=lambda r: r.name)
def test_training_resumes_exactly(rule, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = X[:, :2] ** 2
    whole, parted = (ds.Network([3, 8, 2], loss="squared_error") for _ in range(2))
    history = ds.train(whole, X, y, rule, 6, 20)
    ds.train(parted, X, y, rule, 2, 20)
    parted.save(tmp_path / "network.npz")
    parted = ds.Network.load(tmp_path / "network.npz")
    ds.train(parted, X, y, rule, 4, 20)
    np.testing.assert_array_equal(parted.predict(X), whole.predict(X))
    assert history.loss[-1] != history.loss[0]
