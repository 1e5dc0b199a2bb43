"""The peers' trainers at their best, each as a function that trains one more epoch with Adam."""

import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

Epoch = Callable[[], object]


def jax_epoch(sizes: Sequence[int], X: np.ndarray, y: np.ndarray, batch: int, runs: int | None = None) -> Epoch:
    """The whole epoch is one jitted scan. With `runs`, that many networks train side by side under `vmap`."""
    import jax
    import optax

    adam, steps = optax.adam(1e-3), len(X) // batch

    def start(key: Any) -> Any:
        layers = [
            (jax.random.normal(key, (i, o), X.dtype) * (2 / i) ** 0.5, jax.numpy.zeros(o, X.dtype))
            for i, o in pairwise(sizes)
        ]
        return layers, adam.init(layers)

    def loss(layers: Any, a: Any, labels: Any) -> Any:
        for w, b in layers[:-1]:
            a = jax.nn.relu(a @ w + b)
        w, b = layers[-1]
        return optax.softmax_cross_entropy_with_integer_labels(a @ w + b, labels).mean()

    def epoch(state: Any, inputs: Any, labels: Any, order: Any) -> Any:
        def step(state: Any, rows: Any) -> Any:
            layers, moments = state
            value, gradients = jax.value_and_grad(loss)(layers, inputs[rows], labels[rows])
            updates, moments = adam.update(gradients, moments)
            return (optax.apply_updates(layers, updates), moments), value

        return jax.lax.scan(step, state, order.reshape(steps, batch))

    with jax.enable_x64(X.dtype == np.float64):
        key, data = jax.random.key(0), (jax.numpy.asarray(X), jax.numpy.asarray(y))
        state = start(key) if runs is None else jax.vmap(start)(jax.random.split(key, runs))
    jitted = jax.jit(epoch if runs is None else jax.vmap(epoch, (0, None, None, None)), donate_argnums=0)
    random = np.random.default_rng(0)

    def run() -> None:
        nonlocal state
        with jax.enable_x64(X.dtype == np.float64):
            state, losses = jitted(state, *data, random.permutation(len(X)))
        losses.block_until_ready()

    return run


def torch_epoch(sizes: Sequence[int], X: np.ndarray, y: np.ndarray, batch: int) -> Epoch:
    import torch

    inputs, labels = torch.from_numpy(X), torch.from_numpy(y)
    layers = [part for i, o in pairwise(sizes) for part in (torch.nn.Linear(i, o), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers[:-1]).to(inputs.dtype)
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def run() -> None:
        for rows in torch.randperm(len(X)).split(batch):
            adam.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            adam.step()

    return run


def sklearn_mlp(sizes: Sequence[int], X: np.ndarray, y: np.ndarray, batch: int) -> Any:
    from sklearn.neural_network import MLPClassifier

    warnings.filterwarnings("ignore", module="sklearn")
    return MLPClassifier(sizes[1:-1], batch_size=batch, alpha=0).partial_fit(X, y, classes=np.arange(sizes[-1]))


def sklearn_epoch(sizes: Sequence[int], X: np.ndarray, y: np.ndarray, batch: int) -> Epoch:
    model = sklearn_mlp(sizes, X, y, batch)
    return lambda: model.partial_fit(X, y)
