"""Filling in a matrix of low rank from a fifth of its cells, in plain NumPy.

downslope compare examples/experiments/factorisation.py:experiment --steps 1000
"""

import numpy as np

ROWS, COLUMNS, RANK = 120, 80, 5
rng = np.random.default_rng(0)
TRUTH = (rng.normal(size=(ROWS, RANK)) * np.geomspace(1, 0.1, RANK)) @ rng.normal(size=(RANK, COLUMNS))
NOISY = TRUTH + 0.02 * rng.normal(size=TRUTH.shape)
SEEN = rng.random(TRUTH.shape) < 0.2


def experiment(trial):
    left, right = 0.1 * np.random.randn(ROWS, RANK), 0.1 * np.random.randn(RANK, COLUMNS)
    optimizer = trial.optimizer([left, right])
    for _ in range(trial.steps):
        batch = SEEN & (np.random.rand(ROWS, 1) < 0.25)
        errors = batch * (left @ right - NOISY)
        slope = 2 * errors / batch.sum()
        optimizer.step([slope @ right.T, left.T @ slope])
        trial.report(np.sum(errors * slope) / 2)
    return np.mean((left @ right - TRUTH)[~SEEN] ** 2)
