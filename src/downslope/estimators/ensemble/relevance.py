"""How much each column matters to a trained network."""

import numpy as np

from downslope.network import Network

# Inputs a little larger than the usual unit variance are learned from sooner.
_GAIN = 1.5


def relevance(scout: Network, X: np.ndarray, sources: np.ndarray, seed: int) -> np.ndarray:
    """Return for each input the mean square of the slope of a ReLU network along the column that it comes from.

    Scaling inputs by a power of this helps the next network ignore useless columns, as trees do by nature
    (Radhakrishnan et al., 2022, arXiv:2212.13881).
    """
    random = np.random.default_rng(seed)
    X = random.permutation(X)
    (first, last), bias = scout.weights, scout.biases[0]
    # Random signs make the squared slopes of many outputs add up in one backward pass.
    signs = random.choice(np.array([-1, 1], np.float32), (len(X), last.shape[1]))
    slopes = _product(_product(signs, last.T) * (_product(X, first) + bias > 0), first.T)

    # A column's inputs can only move together, so they are moved towards those of another row.
    moves = X - np.roll(X, 1, axis=0)
    order = np.argsort(sources, kind="stable")
    _, starts, column = np.unique(sources[order], return_index=True, return_inverse=True)
    effects = np.add.reduceat((slopes * moves)[:, order], starts, axis=1)
    lengths = np.add.reduceat(np.square(moves).sum(axis=0)[order], starts)
    known = lengths > 0
    scores = np.square(effects).sum(axis=0) / np.where(known, lengths, 1)
    if not scores.any():
        return np.ones(len(sources))
    # A column that never moved among these rows may still matter in the others.
    scores = np.where(known, scores / scores[known].mean(), 1.0)
    return scores[column][np.argsort(order)]


def emphasis(scores: np.ndarray, focus: float, X: np.ndarray) -> np.ndarray:
    """Return a factor for each input, a power of its relevance. The total variance does not depend on `focus`."""
    factors = (scores + 1e-4) ** focus
    return _GAIN * factors / np.sqrt(np.average(factors**2, weights=X.var(axis=0) + 1e-12))


def _product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply with the trainer's kernel. BLAS would wake threads that then spin on the cores that folds need."""
    layer = Network(matrix.shape, "squared_error")
    layer.weights[0][...] = matrix
    return layer.predict(rows, threads=1)
