"""How far to trust each kind of model, judged on rows that it did not train on."""

import numpy as np
import scipy
from scipy.special import expit, log_softmax, xlogy

from downslope.estimators.ensemble.rows import Rows

# The pull of the weights' sum towards 1, in rows. The sum is the blend's confidence, the inverse of a temperature:
# a few rows that all happen to be right must not send it to infinity. Values need no calibrating.
_PULL = {"cross_entropy": 2.0, "binary_cross_entropy": 2.0, "squared_error": 1000.0, "poisson": 1000.0}
_LEAST_SHARE = 0.05
_MOST_VALUES = 200_000


def blend(logits: np.ndarray, held_out: Rows, loss: str) -> np.ndarray:
    """Return the weights, none negative, whose sum of `logits` (kinds, rows, outputs) has the least loss."""
    kinds, rows, outputs = logits.shape
    sample = np.arange(0, rows, max(1, min(rows * outputs // _MOST_VALUES, rows // 5000)))
    logits, surprise = logits[:, sample].astype(np.float64), Surprise(held_out.targets(sample), outputs, loss)
    pull = _PULL[loss] / len(sample)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = surprise(np.einsum("r,rno->no", weights, logits))
        excess = weights.sum() - 1
        return value + pull * excess**2, np.einsum("rno,no->r", logits, slopes) + 2 * pull * excess

    # TNC calls no BLAS, whose threads would go on spinning beside the next fit.
    alike = np.full(kinds, 1 / kinds)
    weights = scipy.optimize.minimize(objective, alike, jac=True, bounds=[(0, None)] * kinds, method="TNC").x
    if not weights.any():
        return alike * _LEAST_SHARE
    # So small a share is within the noise, and would cost as much time in predicting as a large one.
    kept = weights * (weights >= _LEAST_SHARE * weights.sum())
    return kept * weights.sum() / kept.sum()


class Surprise:
    """The mean negative log likelihood of some rows' targets. Values have whatever dispersion fits them best."""

    def __init__(self, rows: Rows, outputs: int, loss: str) -> None:
        weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight
        self._y, self._share, self._loss = by_output(rows.y, outputs), (weight / weight.sum())[:, None], loss

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return its value for these logits, and its slope by each."""
        y, share = self._y, self._share
        if self._loss == "squared_error":
            variance = (share * np.square(z - y)).sum() + 1e-12
            return np.log(variance) / 2, share * (z - y) / variance
        if self._loss == "poisson":
            rate = np.exp(np.minimum(z, 30))
            deviance = 2 * (share * (xlogy(y, y) - y * z + rate - y)).sum().clip(min=0) + 1e-12
            return np.log(deviance) / 2, share * (rate - y) / deviance
        if self._loss == "cross_entropy" and z.shape[1] > 1:
            log_p = log_softmax(z, axis=1)
            return -(share * y * log_p).sum(), share * (np.exp(log_p) - y)
        return (share * (np.logaddexp(0, z) - y * z)).sum(), share * (expit(z) - y)


def by_output(y: np.ndarray, outputs: int) -> np.ndarray:
    """Return encoded targets with a column for each output, as class numbers are not."""
    return y if y.ndim == 2 else y[:, None] == (np.arange(outputs) if outputs > 1 else 1)
