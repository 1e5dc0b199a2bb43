"""The built-in experiment: a small network, in plain NumPy, learns how far a thrown ball flies and for how long."""

from itertools import pairwise

import numpy as np

from downslope.workloads.experiment.trial import Trial

STEPS = 600
_SIZES = (3, 32, 32, 2)
_ROWS, _BATCH = 4000, 64

Layers = list[tuple[np.ndarray, np.ndarray]]


def _throws(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each throw's speed, angle and height, scaled to ±1; and its distance and time in the air."""
    throws = np.random.default_rng(0).uniform(-1, 1, (count, 3))
    speed, angle, height = 2 + throws[:, 0], 0.7 + 0.7 * throws[:, 1], 1.2 + throws[:, 2]
    rise = speed * np.sin(angle)
    time = rise + np.sqrt(rise**2 + 2 * height)
    flights = np.column_stack([speed * np.cos(angle) * time, time])
    return throws.astype(np.float32), ((flights - flights.mean(axis=0)) / flights.std(axis=0)).astype(np.float32)


def _forward(layers: Layers, x: np.ndarray) -> list[np.ndarray]:
    values = [x]
    for weights, biases in layers[:-1]:
        values.append(np.tanh(values[-1] @ weights + biases))
    weights, biases = layers[-1]
    return [*values, values[-1] @ weights + biases]


def _backward(layers: Layers, inputs: list[np.ndarray], slope: np.ndarray) -> Layers:
    gradients: Layers = []
    for (weights, _), values in zip(reversed(layers), reversed(inputs), strict=True):
        gradients.insert(0, (values.T @ slope, slope.sum(axis=0)))
        slope = slope @ weights.T * (1 - values**2)
    return gradients


def demo(trial: Trial) -> float:
    """Return the root mean squared error on throws that the network has not seen."""
    X, y = _throws(_ROWS + 1000)
    layers = [
        (np.random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32), np.zeros(outputs, np.float32))
        for inputs, outputs in pairwise(_SIZES)
    ]
    optimizer = trial.optimizer(layers)
    for batch in np.random.randint(_ROWS, size=(trial.steps, _BATCH)):
        *inputs, predicted = _forward(layers, X[batch])
        errors = predicted - y[batch]
        optimizer.step(_backward(layers, inputs, 2 * errors / errors.size))
        trial.report(np.sqrt(np.vdot(errors, errors) / errors.size))
    return float(np.sqrt(np.mean((_forward(layers, X[_ROWS:])[-1] - y[_ROWS:]) ** 2)))
