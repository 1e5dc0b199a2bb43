"""How far a regressor may be out on a row, learned from its errors on the rows that it held out.

Small networks learn the size of the error. Each held-out error is then divided by the size that a network which
did not train on it expected, and an interval is that size times two quantiles of those ratios: split conformal
prediction with a normalised score (Lei et al., 2018, arXiv:1604.04173).
"""

import threading
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from downslope.estimators.ensemble.recipes import spread_for
from downslope.estimators.ensemble.rows import Division, Rows
from downslope.estimators.ensemble.solvers import Oversight, train_by_rule
from downslope.network import Network
from downslope.tables.encoding.numbers import Numbers
from downslope.tables.threads import map_on_threads

_PARTS = 4
_FEWEST_ROWS, _MOST_ROWS = 8, 20_000
_MOST_RATIOS = 2000
_MOST_INPUTS = 1000
_BINS = 6
# The networks learn from few rows, and the prediction itself is the likeliest guide to its error.
_PREDICTION_GAIN = 3.0
_LEAST_SIZE = 0.02


@dataclass(frozen=True, eq=False)
class Spread:
    """The size of a model's errors.

    Attributes:
        predictions: Encodes the model's predictions, which the networks read before the row's own inputs.
        networks: Each gives the logarithm of the error's size, as a multiple of `unit`.
        unit: Each output's mean absolute error.
        ratios: For each output, a sorted column of held-out errors over their expected sizes.
    """

    predictions: Numbers
    networks: list[Network]
    unit: np.ndarray
    ratios: np.ndarray

    def __post_init__(self) -> None:
        outputs = {len(self.predictions.center), len(self.unit), *(network.sizes[-1] for network in self.networks)}
        finite = np.isfinite(self.unit).all() and np.isfinite(self.ratios).all()
        if not (self.networks and self.ratios.ndim == 2 and outputs == {self.ratios.shape[1]} and finite):
            raise ValueError("the record of its errors does not hold together")

    @classmethod
    def learn(cls, rows: Rows, estimates: np.ndarray, seed: int, workers: int) -> Self | None:
        """Learn from held-out rows and what was predicted for them, unless they are too few."""
        if len(rows.y) < _FEWEST_ROWS:
            return None
        sample = np.random.default_rng(seed).permutation(len(rows.y))[:_MOST_ROWS]
        rows, estimates = rows.take(sample), estimates[sample]
        errors = rows.y - estimates
        unit = np.abs(errors).mean(axis=0)
        errors /= np.where(unit > 0, unit, 1)
        predictions = Numbers.learn(estimates, _BINS)
        sizes = Rows(_inputs(predictions, rows.X, estimates), np.abs(errors), rows.weight)
        parts = [np.arange(part, len(errors), _PARTS) for part in range(_PARTS)]
        division = Division(sizes, _PARTS, parts)

        def trained(part: int) -> Network:
            recipe = spread_for(len(errors))
            network = Network([sizes.X.shape[1], *recipe.hidden, len(unit)], "poisson", seed=seed + part)
            network.weights[-1][...] = 0
            train_by_rule(network, division.fold(part), recipe, None, Oversight(1, threading.Event()), seed + part)
            return network

        networks = map_on_threads(trained, range(_PARTS), workers)
        for network, part in zip(networks, parts, strict=True):
            errors[part] /= _sizes([network], sizes.X[part])
        kept = min(len(errors), _MOST_RATIOS)
        ratios = np.quantile(errors, (np.arange(kept) + 0.5) / kept, axis=0, method="inverted_cdf", weights=rows.weight)
        return cls(predictions, networks, unit, ratios)

    def errors(self, encoded: Any, estimates: np.ndarray) -> np.ndarray:
        """Return the expected size of each row's error."""
        return self.unit * _sizes(self.networks, _inputs(self.predictions, encoded, estimates))

    def multiples(self, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the multiples of that size which lead to an interval's two ends. It always holds the prediction."""
        rows = len(self.ratios)
        most = 1000 * (rows - 1) // (rows + 1) / 1000
        if not coverage <= most:
            raise ValueError(
                f"The model's {rows:,} held-out errors can vouch for a coverage of at most {most}, "
                f"not {coverage}. Ask for less, or fit on more rows."
            )
        tail = (1 - coverage) / 2
        below, above = np.quantile(self.ratios, [tail, 1 - tail], axis=0, method="weibull")
        return np.minimum(below, 0), np.maximum(above, 0)


def _inputs(predictions: Numbers, encoded: Any, estimates: np.ndarray) -> np.ndarray:
    own = _PREDICTION_GAIN * predictions.encode(estimates)
    too_wide = sparse.issparse(encoded) or encoded.shape[1] > _MOST_INPUTS
    return own if too_wide else np.hstack([own, encoded])


def _sizes(networks: list[Network], inputs: np.ndarray) -> np.ndarray:
    logarithms = np.mean([network.logits(inputs, threads=1) for network in networks], axis=0, dtype=np.float64)
    return np.exp(logarithms.clip(max=10)) + _LEAST_SIZE
