"""Training an ensemble: several recipes in each of several folds, side by side."""

import threading
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from downslope.estimators.ensemble.blending import blend
from downslope.estimators.ensemble.member import Member, Scorer
from downslope.estimators.ensemble.recipes import Recipe, scout_for
from downslope.estimators.ensemble.relevance import emphasis, relevance
from downslope.estimators.ensemble.rows import Division, Fold
from downslope.estimators.ensemble.solvers import Oversight, starting_network
from downslope.estimators.ensemble.threads import map_on_threads
from downslope.estimators.model import Model
from downslope.network import History


@dataclass
class Training:
    """One call's training of an ensemble: in each fold, a network for each recipe.

    Attributes:
        model: Its members are continued, and new ones are added as they are made, so an interrupt loses none.
        division: Of encoded rows.
    """

    model: Model
    recipes: dict[str, Recipe]
    division: Division
    scorer: Scorer | None = None
    verbose: int = 0

    @property
    def adapts(self) -> bool:
        return self.recipes["main"].adapts

    def run(self, workers: int) -> None:
        """Train the folds on threads. The result does not depend on how many."""
        folds, stop = self.division.folds, threading.Event()
        train_fold = partial(self._train_fold, oversight=Oversight(max(1, workers // folds), stop))
        try:
            logits = map_on_threads(train_fold, range(folds), workers, stop)
        except BaseException:
            self.model.members[:] = [member for member in self.model.members if member.has_learned or member.weight]
            raise
        finally:
            self._put_in_order()
        if self.adapts and self.division.validates:
            weights = blend(np.concatenate(logits, axis=1), self.division.truth(), self.model.target.loss)
            by_recipe = dict(zip(self.recipes, weights.tolist(), strict=True))
            for member in self.model.members:
                member.weight = by_recipe[member.recipe]

    def _put_in_order(self) -> None:
        """Sort the members, and weigh them alike unless every fold has been weighed before."""
        members, order = self.model.members, list(self.recipes)
        members.sort(key=lambda member: (member.fold, order.index(member.recipe)))
        if not all(any(member.weight for member in fold) for fold in self.model.folds()):
            sizes = Counter(member.fold for member in members)
            for member in members:
                member.weight = 1 / sizes[member.fold]

    def _train_fold(self, number: int, oversight: Oversight) -> list[np.ndarray]:
        """Return each recipe's outputs on the fold's validation rows."""
        fold = self.division.fold(number)
        members = {member.recipe: member for member in self.model.members if member.fold == number}
        scores = None if members else self._scout(fold, number, oversight)
        logits = []
        for index, (name, recipe) in enumerate(self.recipes.items(), 1):
            seed = self._seed(number, index)
            if (member := members.get(name)) is None:
                member = self._new_member(name, recipe, fold, number, scores, seed)
                self.model.members.append(member)
            shown = self.verbose and (number, index) == (0, 1)
            member.fit(recipe, fold, seed, self.scorer, oversight._replace(report=_print_epoch) if shown else oversight)
            if oversight.stop.is_set():
                break
            if self.verbose:
                best = f", validation loss {min(member.validation_loss):.5g}" if member.validation_loss else ""
                _print(f"Fold {number + 1} of {self.division.folds}, {name} network: {member.epochs} epochs{best}")
            if fold.validation:
                logits.append(member.logits(fold.validation.X))
        return logits

    def _scout(self, fold: Fold, number: int, oversight: Oversight) -> np.ndarray | None:
        """Return each input's relevance. Validation rows play no part, or they would flatter the result."""
        if not self.adapts or sparse.issparse(fold.rows.X):
            return None
        recipe, seed = scout_for(len(fold.training)), self._seed(number, 0)
        scout = self._new_member("scout", recipe, fold, number, None, seed)
        scout.fit(recipe, fold._replace(validation=None), seed, None, oversight)
        return relevance(scout.network, scout.inputs(fold.sample()), self.model.encoder.sources, seed)

    def _new_member(
        self, name: str, recipe: Recipe, fold: Fold, number: int, scores: np.ndarray | None, seed: int
    ) -> Member:
        scale = self._scale(recipe, fold, scores) if self.adapts else None
        inputs = self.model.encoder.width if scale is None else int(np.count_nonzero(scale))
        return Member(starting_network(recipe, inputs, fold, self.model.target, seed), name, number, scale)

    def _scale(self, recipe: Recipe, fold: Fold, scores: np.ndarray | None) -> np.ndarray | None:
        X = fold.rows.X
        if sparse.issparse(X):  # a column that is never set would add only noise
            return (np.bincount(X.indices, minlength=X.shape[1]) > 0).astype(np.float32) if X.nnz else None
        scale = np.where(self.model.encoder.is_ramp, recipe.ramps, 1.0)
        if scores is not None:
            scale *= emphasis(scores, recipe.focus, fold.sample() * scale)
        return scale.astype(np.float32)

    def _seed(self, fold: int, index: int) -> int:
        return int(np.random.SeedSequence([self.model.seed, fold, index]).generate_state(1)[0])


def _print_epoch(history: History) -> None:
    validation = f", validation loss = {history.val_loss[-1]:.8f}" if history.val_loss else ""
    _print(f"Iteration {len(history.loss)}, loss = {history.loss[-1]:.8f}{validation}")


def _print(line: str) -> None:
    """Print in one piece, so that lines from several threads do not mix."""
    print(f"{line}\n", end="")
