"""One network of an ensemble, and the inputs that it sees."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from downslope.estimators.ensemble.recipes import Recipe
from downslope.estimators.ensemble.rows import Fold, Rows
from downslope.estimators.ensemble.solvers import Oversight, train_by_lbfgs, train_by_rule
from downslope.network import Network
from downslope.rules import Rule

Scorer = Callable[[Network, Rows], float]


@dataclass(eq=False)
class Member:
    """A network, with its place in the ensemble.

    Attributes:
        recipe: The name of its recipe.
        fold: Which rows it holds out.
        scale: A factor for each encoded input, or None to take them as they are. A sparse input with a
            factor of 0 is left out.
        weight: Its share of its fold's outputs.
        loss, validation_loss, validation_score: Per epoch, over all its training so far.
        epochs: How many of those epochs the last call made.
    """

    network: Network
    recipe: str
    fold: int
    scale: np.ndarray | None
    weight: float = 0.0
    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_score: list[float] = field(default_factory=list)
    epochs: int = 0

    @property
    def has_learned(self) -> bool:
        """Whether training has changed its last layer, which starts empty."""
        return bool(self.network.weights[-1].any())

    def widened(self, earlier: np.ndarray) -> "Member":
        """Return the member for more inputs. `earlier` gives each one's old position, or -1 if it is new."""
        old, is_new = self.network, earlier < 0
        network = Network([len(earlier), *old.sizes[1:]], old.loss, activation=old.activation)
        # New weights are small, but not zero, or units that had no other input would stay dead.
        first = np.where(is_new[:, None], 0.1 * network.weights[0], old.weights[0][earlier])
        network.parameters[:] = np.append(first, old.parameters[old.weights[0].size :])
        scale = None if self.scale is None else np.where(is_new, 1, self.scale[earlier])
        return replace(self, network=network, scale=scale)

    def inputs(self, X: Any) -> Any:
        """Return the encoded matrix as this network sees it."""
        if self.scale is None:
            return X
        if not sparse.issparse(X):
            return X * self.scale
        used = np.flatnonzero(self.scale)
        return (X[:, used] * self.scale[used]).tocsr()

    def logits(self, X: Any, threads: int = 1) -> np.ndarray:
        """Return the network's outputs for an encoded matrix, before any softmax."""
        return self.network.logits(self.inputs(X), threads)

    def fit(self, recipe: Recipe, fold: Fold, seed: int, scorer: Scorer | None, oversight: Oversight) -> None:
        """Train, or train further."""
        rows = fold.rows._replace(X=self.inputs(fold.rows.X))
        validation = fold.validation and fold.validation._replace(X=self.inputs(fold.validation.X))
        metric = (lambda network: -scorer(network, validation)) if scorer and validation else None
        fold = Fold(rows, fold.training, validation)
        if isinstance(recipe.rule, Rule):
            history = train_by_rule(self.network, fold, recipe, metric, oversight, seed)
        else:
            history = train_by_lbfgs(self.network, fold, recipe, metric, oversight)
        self.epochs = len(history.loss)
        self.loss += history.loss
        self.validation_loss += history.val_loss
        self.validation_score += [-value for value in history.metric or history.val_loss]
