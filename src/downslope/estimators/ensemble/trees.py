"""The blend's boosted trees, which find the sharp thresholds and exact cells that networks only approach.

Each fold's trees show how many are needed and how far to trust them. The model keeps only one forest, grown
afterwards on all the rows: trees gain more from the rows held out than from being averaged, as networks are.
"""

import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope.estimators.ensemble.blending import Surprise, by_output
from downslope.estimators.ensemble.recipes import Recipe
from downslope.estimators.ensemble.rows import Rows
from downslope.network import Network
from downslope.network.trees.forest import Boosting, Forest, Grower
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.task.targets import Target

_RATE, _PRIOR = 0.15, 1.5
_ROUND, _MOST_ROUNDS, _PATIENCE = 20, 25, 2  # validation rows are scored after each round of trees
# The last forest takes shorter steps, and goes a little further on its greater number of rows.
_SHORTER, _FURTHER = 2.0, 1.15
_MOST_FEATURES, _MOST_TRIED, _SHARE_TRIED = 96, 12, 0.55
_MOST_ROWS, _MOST_INPUTS, _MOST_OUTPUTS = 100_000, 2000, 16
_LEVEL_PRIOR = 4.0


@dataclass(eq=False)
class Trees:
    """A forest, the network of one layer that makes its features of the encoded inputs, and its share of the blend."""

    network: Network
    forest: Forest
    weight: float = 0.0

    def logits(self, X: Any) -> np.ndarray:
        """Return the outputs for an encoded matrix, before any softmax."""
        return self.forest.logits(self.network.logits(X, threads=1))


def suits_trees(recipes: dict[str, Recipe], encoder: Encoder, target: Target) -> bool:
    """Whether there is a blend that trees may help. Each asks few questions, and the same ones for every output."""
    blends = len(recipes) > 1 and recipes["main"].stops
    return blends and encoder.dense is not None and encoder.width <= _MOST_INPUTS and target.outputs <= _MOST_OUTPUTS


class Nursery:
    """Grows trees on some encoded rows. `emphasis` says for each input how much it seems to matter."""

    def __init__(self, rows: Rows, chosen: np.ndarray, encoder: Encoder, target: Target, emphasis: np.ndarray) -> None:
        rows = rows.take(chosen[:: 1 + len(chosen) // _MOST_ROWS])
        self._y, self._loss = by_output(rows.y, target.outputs), target.loss
        self._weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight
        self._start = target.starting_outputs(rows.y, rows.weight)
        self._layer, emphasis = _feature_layer(rows.X, self._y[:, 0], encoder, emphasis)
        self._features, self._odds = self._layer.logits(rows.X, threads=1), np.sqrt(emphasis)

    def until_stalled(self, validation: Rows, seed: int, stop: threading.Event) -> Trees:
        """Return the trees up to the round that does best on validation rows."""
        grower, surprise = self._grower(_RATE, seed), Surprise(validation, self._y.shape[1], self._loss)
        features, logits = self._layer.logits(validation.X, threads=1), self._start
        rounds, losses = [], []
        for _ in range(_MOST_ROUNDS):
            rounds.append(grower.grow(_ROUND))
            logits = logits + rounds[-1].logits(features)
            losses.append(surprise(logits)[0])
            best = int(np.argmin(losses))
            if stop.is_set() or len(losses) - best > _PATIENCE:
                break
        return Trees(self._layer, Forest.joined(self._start, rounds[: best + 1]))

    def as_far_as(self, earlier: list[Trees], seed: int) -> Trees:
        """Return trees that go about as far as the earlier ones did before they stalled."""
        count = _SHORTER * _FURTHER * np.mean([len(trees.forest.cuts) for trees in earlier])
        grower = self._grower(_RATE / _SHORTER, seed)
        rounds = [grower.grow(_ROUND) for _ in range(round(count / _ROUND))]
        return Trees(self._layer, Forest.joined(self._start, rounds))

    def _grower(self, rate: float, seed: int) -> Grower:
        tried = min(_MOST_TRIED, math.ceil(_SHARE_TRIED * len(self._odds)))
        boosting = Boosting(self._loss, rate, _PRIOR, tried, self._odds, seed)
        return Grower(self._features, self._y, self._weight, self._start, boosting)


def _feature_layer(X: np.ndarray, y: np.ndarray, encoder: Encoder, emphasis: np.ndarray) -> tuple[Network, np.ndarray]:
    """Return the layer that gives the features that matter most, and how much each does.

    A number or a flag is taken as it is. A category becomes its level's mean target, so that one cut parts many.
    """
    assert encoder.dense is not None
    first_level = len(encoder.dense.means)
    at_level = X[:, first_level:] > 0
    factors = np.ones(encoder.width)
    factors[first_level:] = np.einsum("ni,n->i", at_level, y - y.mean()) / (at_level.sum(axis=0) + _LEVEL_PRIOR)

    inputs = np.flatnonzero(~encoder.is_ramp)
    groups = np.where(inputs < first_level, inputs, first_level + encoder.sources[inputs])
    _, firsts, features = np.unique(groups, return_index=True, return_inverse=True)
    emphasis = emphasis[inputs[firsts]]
    kept = np.argsort(-emphasis, kind="stable")[:_MOST_FEATURES]
    layer = Network([encoder.width, len(kept)], "squared_error")
    layer.weights[0][...] = 0
    layer.weights[0][inputs] = (features[:, None] == kept) * factors[inputs, None]
    return layer, emphasis[kept]
