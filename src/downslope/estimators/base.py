"""What the classifier and the regressor share: the way from a table to a fitted ensemble."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_consistent_length, check_random_state

from downslope.estimators.ensemble.recipes import Recipe
from downslope.estimators.ensemble.rows import FEWEST_TO_HOLD_OUT, Rows, condensed, copies, hold_out, without_weightless
from downslope.estimators.ensemble.scoring import scorer_for
from downslope.estimators.ensemble.threads import workers_for
from downslope.estimators.ensemble.training import Training
from downslope.estimators.fitted import Fitted
from downslope.estimators.inputs import Columns, checked_weights
from downslope.estimators.model import Model
from downslope.estimators.model_file import write_model
from downslope.estimators.parameters import Parameters
from downslope.storage import StrPath
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.task.targets import Target


class MLP(Fitted, Parameters):
    """Fits and predicts. Subclasses say what a target is, through the first three methods."""

    def _checked_target(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _learn_target(self, y: np.ndarray, weighted: np.ndarray) -> Target:
        """Learn from all of `y`, or from the part of it that has any weight."""
        raise NotImplementedError

    def _reweighted(self, rows: Rows, training: Rows, target: Target) -> Rows:
        """Return encoded rows with any weights that their classes add, which may depend on the training rows."""
        return rows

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
        """Learn from a table. After Ctrl-C, the model predicts with the networks trained so far.

        Args:
            X: A data frame with numbers, text, dates and gaps; an array, with NaN for gaps; or a sparse matrix.
            y: Each row's target.
            sample_weight: Each row's weight.
            groups: A label for each row. Rows with the same label are held out together, as duplicates are by default.
            X_val: Rows to validate on, with `y_val` and perhaps `sample_weight_val`. Given them, every network
                trains on all of `X`.
        """
        self._validate_params()
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together.")
        previous = getattr(self, "model_", None) if self.warm_start else None
        columns, table = (previous.columns, previous.columns.read(X, self)) if previous else Columns.learn(X, self)
        given = self._rows(table, y, sample_weight, "sample_weight")
        rows, groups = without_weightless(given, groups)
        holds_out = self.early_stopping and X_val is None and self.validation_fraction != 0
        if holds_out and groups is None and self.max_iter == "auto":
            rows = condensed(rows)

        model = previous or self._new_model(columns, self._learn_target(given.y, rows.y))
        rows, validation = rows._replace(y=model.target.encode(rows.y)), None
        if X_val is not None:
            validation = self._rows(columns.read(X_val, self), y_val, sample_weight_val, "sample_weight_val")
            validation = validation._replace(y=model.target.encode(validation.y))
            validation = self._reweighted(validation, rows, model.target)
        rows, groups = without_weightless(self._reweighted(rows, rows, model.target), groups)
        return self._fit(model, rows, groups, validation, holds_out and len(rows.y) >= FEWEST_TO_HOLD_OUT)

    def _fit(
        self, model: Model, rows: Rows, groups: np.ndarray | None, validation: Rows | None, holds_out: bool
    ) -> Self:
        """Encode checked rows, divide them into folds, and train."""
        fraction = self._fraction(rows.y) if holds_out else 0.0
        if holds_out and groups is None:
            groups = copies(rows.X)
        split = partial(hold_out, rows.y, fraction=fraction, groups=groups, seed=model.seed)
        if holds_out and self.n_networks == 1:  # no network trains on these, so the encoder must not see them either
            holds_out = False
            for held in split(folds=1):
                rows, validation = rows.take(np.delete(np.arange(len(rows.y)), held)), rows.take(held)
        encoder = model.encoder
        rows = rows._replace(X=(encoder.transform if model.members else encoder.fit_transform)(rows.X, rows.y))
        validation = validation and validation._replace(X=encoder.transform(validation.X))

        folds = _folds_of(model) or self._folds(round(len(rows.y) * (1 - fraction)), encoder.width)
        held_out = split(folds=folds) if holds_out else []
        stops = bool(self.early_stopping and (held_out or validation))
        training_rows = len(rows.y) - min(map(len, held_out), default=0)
        recipes = self._recipes(training_rows, encoder.width, model.target.outputs, stops)
        return self._train(model, recipes, folds, rows, held_out, validation, adapts=self.n_networks == "auto")

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, target: Target | None) -> Self:
        self._validate_params()
        model = getattr(self, "model_", None)
        columns, table = (model.columns, model.columns.read(X, self)) if model else Columns.learn(X, self)
        rows = self._rows(table, y, sample_weight, "sample_weight")
        if model is None:
            model = self._new_model(columns, target or self._learn_target(rows.y, rows.y))
            model.encoder.fit(table)
        rows = Rows(model.encoder.transform(table), model.target.encode(rows.y), rows.weight)
        recipes = {"main": self._streaming_recipe(model.encoder.width, model.target.outputs)}
        folds = _folds_of(model) or (1 if self.n_networks == "auto" else int(self.n_networks))
        return self._train(model, recipes, folds, self._reweighted(rows, rows, model.target), [], None, adapts=False)

    def _train(
        self,
        model: Model,
        recipes: dict[str, Recipe],
        folds: int,
        rows: Rows,
        held_out: list[np.ndarray],
        validation: Rows | None,
        adapts: bool,
    ) -> Self:
        if model.members:
            self._check_layers(model)
            recipes = {member.recipe: recipes.get(member.recipe, recipes["main"]) for member in model.members}
        scorer = scorer_for(self.scoring, model.target)
        training = Training(model, recipes, folds, rows, held_out, validation, adapts, scorer, self.verbose)
        try:
            training.run(workers_for(self.n_jobs))
        except KeyboardInterrupt:
            if model.members:
                self.model_ = model
            raise
        self.model_ = model
        return self

    def _rows(self, table: Any, y: Any, weight: Any, weight_name: str) -> Rows:
        y = self._checked_target(y)
        check_consistent_length(table, y)
        return Rows(table, y, checked_weights(weight, len(y), weight_name))

    def _new_model(self, columns: Columns, target: Target) -> Model:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return Model(columns, Encoder(self.preprocessing), target, seed)

    def _check_layers(self, model: Model) -> None:
        network = model.members[0].network
        if self._hidden() not in (None, network.sizes[1:-1]) or self.activation != network.activation:
            raise ValueError(
                f"The fitted networks have {network.activation} layers of {network.sizes[1:-1]}, and cannot continue "
                "with others. Call fit with warm_start=False to start again."
            )

    def _predictions(self, X: Any) -> np.ndarray:
        return self._model.predictions(self._model.columns.read(X, self), workers_for(self.n_jobs))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's prediction, in the labels or units of the training target."""
        return self._model.target.decode(self._predictions(X))

    def save(self, path: StrPath) -> None:
        """Write the model to one file of arrays and JSON, which `load` reads."""
        write_model(path, self._model, self.get_params(deep=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _folds_of(model: Model) -> int:
    return max((member.fold + 1 for member in model.members), default=0)
