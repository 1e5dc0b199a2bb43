"""Training an ensemble: several recipes in each of several folds, side by side."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from downslope.estimators.blending import blend
from downslope.estimators.member import Member, Scorer
from downslope.estimators.model import Model
from downslope.estimators.recipes import Recipe, scout_for
from downslope.estimators.relevance import relevance
from downslope.estimators.rows import Rows
from downslope.estimators.threads import map_on_threads
from downslope.network import History, Network

# Inputs a little larger than the usual unit variance are learned from sooner.
_GAIN = 1.5


@dataclass
class Training:
    """One call's training of an ensemble: in each fold, a network for each recipe.

    Attributes:
        model: Its members are continued, and new ones are added as they are made, so an interrupt loses none.
        held_out: For each fold, the numbers of the rows that it validates on, if it holds any out.
        validation: Rows that every fold validates on instead.
        adapts: Whether to scale inputs by their relevance, and to weigh and calibrate the recipes.
    """

    model: Model
    recipes: dict[str, Recipe]
    folds: int
    rows: Rows
    held_out: Sequence[np.ndarray]
    validation: Rows | None
    adapts: bool
    scorer: Scorer | None = None
    verbose: int = 0
    _stop: threading.Event = field(default_factory=threading.Event)

    def run(self, workers: int) -> None:
        """Train the folds on threads. The result does not depend on how many."""
        threads, weights = max(1, workers // self.folds), None
        try:
            judged = map_on_threads(
                lambda fold: self._train_fold(fold, threads), range(self.folds), workers, self._stop
            )
            if self.adapts and (self.held_out or self.validation):
                weights = dict(zip(self.recipes, self._blend(judged), strict=True))
        finally:
            self.model.members.sort(key=lambda member: (member.fold, list(self.recipes).index(member.recipe)))
            if weights or not any(member.weight for member in self.model.members):
                for member in self.model.members:
                    member.weight = (
                        float(weights[member.recipe]) / self.folds if weights else 1 / len(self.model.members)
                    )

    def _train_fold(self, fold: int, threads: int) -> list[np.ndarray]:
        """Return each recipe's outputs on the fold's validation rows."""
        rows, validation = self.rows, self.validation
        if self.held_out:
            held = self.held_out[fold]
            rows, validation = rows.without(held), rows.take(held)
        members = {member.recipe: member for member in self.model.members if member.fold == fold}
        scores = None if members else self._scout(rows, fold, threads)
        logits = []
        for index, (name, recipe) in enumerate(self.recipes.items(), 1):
            seed = self._seed(fold, index)
            if (member := members.get(name)) is None:
                member = self._new_member(name, recipe, fold, rows, scores, seed)
                self.model.members.append(member)
            first = fold == 0 and index == 1
            member.fit(recipe, rows, validation, seed, threads, self.scorer, self._reporter(first))
            if self._stop.is_set():
                break
            if self.verbose:
                best = f", validation loss {min(member.validation_loss):.5g}" if member.validation_loss else ""
                print(f"Fold {fold + 1} of {self.folds}, {name} network: {member.epochs} epochs{best}")
            if validation is not None and self.adapts:
                logits.append(member.logits(validation.X))
        return logits

    def _scout(self, rows: Rows, fold: int, threads: int) -> np.ndarray | None:
        """Return each input's relevance. Validation rows play no part, or they would flatter the result."""
        if not self.adapts or sparse.issparse(rows.X):
            return None
        recipe, seed = scout_for(len(rows.y)), self._seed(fold, 0)
        scout = self._new_member("scout", recipe, fold, rows, None, seed)
        scout.fit(recipe, rows, None, seed, threads, None, self._reporter(False))
        return relevance(scout.network, scout.inputs(_sample(rows.X)), self.model.encoder.sources, seed)

    def _new_member(
        self, name: str, recipe: Recipe, fold: int, rows: Rows, scores: np.ndarray | None, seed: int
    ) -> Member:
        scale = np.where(self.model.encoder.is_ramp, recipe.ramps, 1.0)
        if scores is not None and recipe.focus:
            variance = _sample(rows.X).var(axis=0) * scale**2 + 1e-12
            emphasis = (scores + 1e-4) ** recipe.focus
            scale *= _GAIN * emphasis / np.sqrt(np.average(emphasis**2, weights=variance))
        if self.adapts and sparse.issparse(rows.X) and rows.X.nnz:  # a column that is never set would add only noise
            scale *= np.bincount(rows.X.indices, minlength=len(scale)) > 0
        network = recipe.network(int(np.count_nonzero(scale)), self.model.target, seed)
        network.biases[-1][:] = self.model.target.starting_outputs(rows.y, rows.weight)
        return Member(network, name, fold, None if (scale == 1).all() else scale.astype(np.float32))

    def _blend(self, judged: list[list[np.ndarray]]) -> np.ndarray:
        if self.validation is not None:
            return blend(np.mean(judged, axis=0), self.validation, self.model.target.loss)
        held, (_, y, weight) = np.concatenate(self.held_out), self.rows
        truth = Rows(None, y[held], None if weight is None else weight[held])
        return blend(np.concatenate(judged, axis=1), truth, self.model.target.loss)

    def _seed(self, fold: int, index: int) -> int:
        return int(np.random.SeedSequence([self.model.seed, fold, index]).generate_state(1)[0])

    def _reporter(self, first: bool) -> Callable[[Network, History], bool]:
        def after_epoch(network: Network, history: History) -> bool:
            if self.verbose and first:
                validation = f", validation loss = {history.val_loss[-1]:.8f}" if history.val_loss else ""
                print(f"Iteration {len(history.loss)}, loss = {history.loss[-1]:.8f}{validation}")
            return self._stop.is_set()

        return after_epoch


def _sample(X: np.ndarray) -> np.ndarray:
    return X[:: 1 + len(X) // 1024]
