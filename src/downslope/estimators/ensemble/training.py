"""Training an ensemble: several recipes in each of several folds, side by side."""

import threading
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from downslope.estimators.ensemble.blending import blend
from downslope.estimators.ensemble.member import Member, Scorer
from downslope.estimators.ensemble.recipes import Recipe, scout_for
from downslope.estimators.ensemble.relevance import emphasis, relevance
from downslope.estimators.ensemble.rows import Division, Fold, Rows
from downslope.estimators.ensemble.shortcut import Voter
from downslope.estimators.ensemble.solvers import Oversight, starting_network
from downslope.estimators.ensemble.trees import Nursery, Trees
from downslope.estimators.model import Model
from downslope.network import History
from downslope.tables.threads import map_on_threads


@dataclass
class Training:
    """One call's training of an ensemble: in each fold, a network for each recipe.

    Attributes:
        model: Its members are continued, and new ones are added as they are made, so an interrupt loses none.
        division: Of encoded rows.
        trees: Whether boosted trees join the blend. They are grown afresh each time.
    """

    model: Model
    recipes: dict[str, Recipe]
    division: Division
    trees: bool
    scorer: Scorer | None = None
    verbose: int = 0

    @property
    def adapts(self) -> bool:
        return self.recipes["main"].adapts

    def run(self, workers: int) -> list[list[Voter]]:
        """Train the folds on threads, and return what each trained. The result does not depend on how many."""
        model, folds, stop = self.model, self.division.folds, threading.Event()
        train_fold = partial(self._train_fold, oversight=Oversight(max(1, workers // folds), stop))
        try:
            voters, logits = zip(*map_on_threads(train_fold, range(folds), workers, stop), strict=True)
        except BaseException:
            model.members[:] = [member for member in model.members if member.has_learned or member.weight]
            raise
        finally:
            self._put_in_order()
        if self.adapts and self.division.validates:
            weights = blend(np.concatenate(logits, axis=1), self.division.truth(), model.target.loss).tolist()
            model.trees = self._last_trees([fold[-1] for fold in voters], weights[-1]) if self.trees else None
            for fold in voters:
                for voter, weight in zip(fold, weights, strict=True):
                    voter.weight = weight
        return list(voters)

    def _last_trees(self, earlier: list[Trees], weight: float) -> Trees | None:
        if not weight:
            return None
        rows, mains = self.division.rows, [fold[0] for fold in self.model.folds()]
        nursery = self._nursery(rows, np.arange(len(rows.y)), mains)
        return replace(nursery.as_far_as(earlier, self._seed(len(earlier), 0)), weight=weight)

    def _nursery(self, rows: Rows, chosen: np.ndarray, mains: list[Member]) -> Nursery:
        encoder = self.model.encoder
        scales = [np.ones(encoder.width) if main.scale is None else main.scale for main in mains]
        return Nursery(rows, chosen, encoder, self.model.target, np.mean(scales, axis=0))

    def _put_in_order(self) -> None:
        """Sort the members, and weigh them alike unless every fold has been weighed before."""
        members, order = self.model.members, list(self.recipes)
        members.sort(key=lambda member: (member.fold, order.index(member.recipe)))
        if not all(any(member.weight for member in fold) for fold in self.model.folds()):
            sizes = Counter(member.fold for member in members)
            for member in members:
                member.weight = 1 / sizes[member.fold]

    def _train_fold(self, number: int, oversight: Oversight) -> tuple[list[Voter], list[np.ndarray]]:
        """Return the fold's networks and any trees, and the outputs of each on its validation rows."""
        fold = self.division.fold(number)
        members = {member.recipe: member for member in self.model.members if member.fold == number}
        scores = None if members else self._scout(fold, number, oversight)
        voters: list[Voter] = []
        for index, (name, recipe) in enumerate(self.recipes.items(), 1):
            seed = self._seed(number, index)
            if (member := members.get(name)) is None:
                member = members[name] = self._new_member(name, recipe, fold, number, scores, seed)
                self.model.members.append(member)
            shown = self.verbose and (number, index) == (0, 1)
            member.fit(recipe, fold, seed, self.scorer, oversight._replace(report=_print_epoch) if shown else oversight)
            voters.append(member)
            if oversight.stop.is_set():
                return voters, []
            if self.verbose:
                best = f", validation loss {min(member.validation_loss):.5g}" if member.validation_loss else ""
                _print(f"Fold {number + 1} of {self.division.folds}, {name} network: {member.epochs} epochs{best}")
        if not fold.validation:
            return voters, []
        if self.trees:
            nursery = self._nursery(fold.rows, fold.training, [members["main"]])
            voters.append(nursery.until_stalled(fold.validation, self._seed(number, len(voters) + 1), oversight.stop))
        return voters, [voter.logits(fold.validation.X) for voter in voters]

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
