"""What the classifier and the regressor share: the way from a table to a fitted ensemble."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from downslope.estimators.columns import Columns
from downslope.estimators.ensemble.contest import best_target
from downslope.estimators.ensemble.recipes import Recipe
from downslope.estimators.ensemble.rows import FEWEST_TO_HOLD_OUT, Division, Rows, copies, hold_out, without_weightless
from downslope.estimators.ensemble.scoring import scorer_for
from downslope.estimators.ensemble.training import Training
from downslope.estimators.ensemble.trees import suits_trees
from downslope.estimators.fitted import Fitted
from downslope.estimators.growing import grown, with_filled, without_trees
from downslope.estimators.inputs import check_rows, checked_groups, checked_weights
from downslope.estimators.model import Model, Review
from downslope.estimators.model_file import write_model
from downslope.estimators.parameters import Parameters
from downslope.estimators.review.reviewing import review
from downslope.notes import warn
from downslope.storage import StrPath
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.encoding.extents import Extents
from downslope.tables.encoding.typed import Typed
from downslope.tables.encoding.widening import widened
from downslope.tables.task.targets import Target


class MLP(Fitted, Parameters):
    """Fits and predicts. Subclasses say what a target is, through the first five methods."""

    def _checked_target(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _learn_target(self, y: np.ndarray, weighted: np.ndarray) -> Target:
        """Learn from all of `y`, or from the part of it that has any weight."""
        raise NotImplementedError

    def _reweighted(self, rows: Rows, training: Rows, target: Target) -> Rows:
        """Return rows with any weights that their classes add, which may depend on the training rows."""
        return rows

    def _learn_encoding(self, model: Model, rows: Rows) -> None:
        """Fit a new model's encoder to its training rows."""
        model.encoder.fit(rows.X, model.target.standardised(rows.y), rows.groups)

    def _rivals(self, target: Target) -> list[Target]:
        """Return other ways to learn a new model's target, for held-out rows to choose among."""
        return []

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from a table. After Ctrl-C, an earlier model is kept, or else the networks trained so far.

        Args:
            X: A data frame with numbers, text, dates and blanks; an array, which may hold NaN; or a sparse matrix.
            y: Each row's target.
            sample_weight: Each row's weight.
            groups: A label for each row. Rows with the same label are held out together, as duplicates are by default.
            X_val: Rows to validate on, with `y_val` and perhaps `sample_weight_val`. Given them, every network
                trains on all of `X`.
        """
        self._check_arguments()
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together.")
        earlier = getattr(self, "model_", None) if self.warm_start else None
        columns, table = (earlier.columns, earlier.columns.read(X, self)) if earlier else Columns.learn(X, self)
        given = self._rows(table, y, sample_weight, "sample_weight")
        rows = without_weightless(given._replace(groups=checked_groups(groups, len(given.y))))
        if earlier:
            model = self._continued(earlier, rows)
        else:
            model = self._new_model(columns, rows, self._learn_target(given.y, rows.y), y)

        validation = None
        if X_val is not None:
            validation = self._rows(columns.read(X_val, self), y_val, sample_weight_val, "sample_weight_val")
            validation = self._reweighted(validation, rows, model.target)
            model.target = model.target.allowing(validation.y)
        rows = without_weightless(self._reweighted(rows, rows, model.target))
        division = self._divided(model, rows, validation)
        division = self._encoded(model, division)[model.target] if earlier else self._set_up(model, division)

        stops = bool(self.early_stopping and division.validates)
        recipes = self._recipes(division.training_rows, model.encoder.width, model.target.outputs, stops)
        return self._train(model, recipes, division)

    def _divided(self, model: Model, rows: Rows, validation: Rows | None) -> Division:
        """Decide how many folds there are, and which rows each validates on."""
        count, y = len(rows.y), model.target.standardised(rows.y)
        holds_out = self.early_stopping and validation is None and count >= FEWEST_TO_HOLD_OUT
        fraction = self._fraction(y) if holds_out else 0.0
        folds = _folds_of(model) or self._folds(round(count * (1 - fraction)), rows.X.shape[1])
        if not fraction:
            return Division(rows, folds, validation=validation)
        groups = copies(rows.X) if rows.groups is None else rows.groups
        held_out = hold_out(y, folds, fraction, groups, model.seed)
        if self.n_networks == 1 and held_out:  # no network trains on these, so the encoder must not see them either
            training = np.delete(np.arange(count), held_out[0])
            return Division(rows.take(training), folds, validation=rows.take(held_out[0]))
        return Division(rows, folds, held_out)

    def _set_up(self, model: Model, division: Division) -> Division:
        """Give a new model its encoding and the target that suits it, and return the rows as it encodes them."""
        self._learn_encoding(model, division.rows)
        candidates = self._encoded(model, division, *(self._rivals(model.target) if division.validates else []))
        if len(candidates) > 1:
            model.target = best_target(candidates, model.seed, self._workers())
        return candidates[model.target]

    def _encoded(self, model: Model, division: Division, *rivals: Target) -> dict[Any, Division]:
        rows, validation = division.rows, division.validation
        inputs = model.encoder.transform(rows.X, model.target.standardised(rows.y), rows.groups, self._workers())
        validation_inputs = validation and model.encoder.transform(validation.X)
        return {target: division.encoded(inputs, validation_inputs, target) for target in (model.target, *rivals)}

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, target: Target | None) -> Self:
        self._check_arguments()
        if earlier := getattr(self, "model_", None):
            columns = with_filled(earlier.columns, X)
            rows = self._rows(columns.read(X, self), y, sample_weight, "sample_weight")
            model = grown(self._continued(earlier, rows), columns, rows.X)
        else:
            columns, table = Columns.learn(X, self, keep_constant=True)
            rows = self._rows(table, y, sample_weight, "sample_weight")
            model = self._new_model(columns, rows, target or self._learn_target(rows.y, rows.y), y)
            model.encoder, _ = widened(model.encoder.fit(table), table)  # even a level seen once may come again
        folds = _folds_of(model) or (1 if self.n_networks == "auto" else int(self.n_networks))
        division = Division(self._reweighted(rows, rows, model.target), folds)
        division = division.encoded(model.encoder.transform(rows.X), None, model.target)
        recipes = {"main": self._streaming_recipe(model.encoder.width, model.target.outputs)}
        return self._train(model, recipes, division)

    def _train(self, model: Model, recipes: dict[str, Recipe], division: Division) -> Self:
        if model.members:
            recipes = {member.recipe: recipes.get(member.recipe, recipes["main"]) for member in model.members}
        scorer, workers = scorer_for(self.scoring, model.target), self._workers()
        trees = self.trees and suits_trees(recipes, model.encoder, model.target)
        replaces = not model.members and hasattr(self, "model_")
        try:
            folds = Training(model, recipes, division, trees, scorer, self.verbose).run(workers)
            model.review = review(model, folds, division, workers)
        except KeyboardInterrupt:
            if model.members and not replaces:
                self.model_ = model
            raise
        self.model_ = model
        return self

    def _rows(self, table: Typed, y: Any, weight: Any, weight_name: str) -> Rows:
        y = self._checked_target(y)
        check_rows(table.shape[0], len(y))
        return Rows(table, y, checked_weights(weight, len(y), weight_name))

    def _new_model(self, columns: Columns, rows: Rows, target: Target, y: Any) -> Model:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        name = getattr(y, "name", None)
        name = name if isinstance(name, str | int) else None
        return Model(columns, Encoder(self.preprocessing), target, seed, Extents.learn(rows.X), name)

    def _continued(self, model: Model, rows: Rows) -> Model:
        """Return a model with the same networks, ready to train them on these rows."""
        network = model.members[0].network
        if self._hidden() not in (None, network.sizes[1:-1]) or self.activation != network.activation:
            raise ValueError(
                f"The fitted networks have {network.activation} layers of {network.sizes[1:-1]}, and cannot continue "
                "with others. Call fit with warm_start=False to start again."
            )
        extents = model.extents and model.extents.including(rows.X)
        return replace(without_trees(model), target=model.target.allowing(rows.y), extents=extents, review=Review())

    def _table(self, X: Any) -> Typed:
        model = self._model
        table = model.columns.read(X, self)
        warn(model.note_unknown_levels(table), stacklevel=3)
        return table

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's prediction, in the labels or units of the training target."""
        return self._model.decisions(self._table(X), self._workers())

    def save(self, path: StrPath) -> None:
        """Write the model to one file of arrays and JSON, which `load` reads."""
        write_model(path, self._model, self.get_params(deep=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _folds_of(model: Model) -> int:
    return max((member.fold + 1 for member in model.members), default=0)
