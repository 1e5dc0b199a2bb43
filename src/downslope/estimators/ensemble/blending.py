"""How far to trust each recipe, judged on rows that its networks did not train on."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, xlogy

from downslope.estimators.ensemble.rows import Rows

# The pull of the weights' sum towards 1, in rows. The sum is the blend's confidence, the inverse of a temperature:
# a few rows that all happen to be right must not send it to infinity. Values need no calibrating.
_PULL = {"cross_entropy": 2.0, "binary_cross_entropy": 2.0, "squared_error": 1000.0, "poisson": 1000.0}
_MOST_VALUES = 200_000


def blend(logits: np.ndarray, held_out: Rows, loss: str) -> np.ndarray:
    """Return the weights, none negative, whose sum of `logits` (recipes, rows, outputs) has the least loss."""
    recipes, rows, outputs = logits.shape
    every = max(1, min(rows * outputs // _MOST_VALUES, rows // 5000))
    logits, y = logits[:, ::every].astype(np.float64), held_out.y[::every]
    if y.ndim == 1:
        y = y[:, None] == (np.arange(outputs) if outputs > 1 else 1)
    share = np.ones(len(y)) if held_out.weight is None else held_out.weight[::every]
    share = (share / share.sum())[:, None]
    pull = _PULL[loss] / len(y)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = _surprise(np.einsum("r,rno->no", weights, logits), y, share, loss)
        excess = weights.sum() - 1
        return value + pull * excess**2, np.einsum("rno,no->r", logits, slopes) + 2 * pull * excess

    # TNC calls no BLAS, whose threads would go on spinning beside the next fit.
    return minimize(objective, np.full(recipes, 1 / recipes), jac=True, bounds=[(0, None)] * recipes, method="TNC").x


def _surprise(z: np.ndarray, y: np.ndarray, share: np.ndarray, loss: str) -> tuple[float, np.ndarray]:
    """Return the mean negative log likelihood, and its slope by each output."""
    if loss == "squared_error":
        variance = (share * np.square(z - y)).sum() + 1e-12
        return np.log(variance) / 2, share * (z - y) / variance
    if loss == "poisson":  # with whatever dispersion fits, as the variance is above
        rate = np.exp(np.minimum(z, 30))
        deviance = (share * (xlogy(y, y) - y * z + rate - y)).sum() + 1e-12
        return np.log(deviance) / 2, share * (rate - y) / (2 * deviance)
    if loss == "cross_entropy" and z.shape[1] > 1:
        log_p = log_softmax(z, axis=1)
        return -(share * y * log_p).sum(), share * (np.exp(log_p) - y)
    return (share * (np.logaddexp(0, z) - y * z)).sum(), share * (expit(z) - y)
