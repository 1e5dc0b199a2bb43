"""The two estimators."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from downslope.estimators.base import MLP
from downslope.estimators.ensemble.rows import Rows
from downslope.estimators.inputs import checked_labels, checked_values
from downslope.estimators.model import Model
from downslope.estimators.model_file import read_model
from downslope.estimators.parameters import SWITCH, either, instance, one_of
from downslope.notes import warn
from downslope.settings import Factor, require
from downslope.storage import StrPath
from downslope.tables.task.target_column import note_stand_ins
from downslope.tables.task.targets import Classes, Target
from downslope.tables.task.values import Amounts, Values, without_wild_values


def _is_stochastic(estimator: MLP) -> bool:
    return estimator.solver != "lbfgs"


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(MultiOutputMixin, RegressorMixin, MLP):
    """Neural networks that predict one quantity or several from a table, with no tuning or preprocessing.

    By default it encodes the columns, trains two kinds of network and some boosted trees in each of several folds,
    and blends them by how well they predict the rows held out. Whatever is left at "auto" comes from the table.

    Args:
        hidden_layer_sizes: The width of each hidden layer.
        activation: "relu", "tanh", "logistic", "silu" or "identity".
        solver: A rule; a rule's name, which comes with a rate that suits it; or "lbfgs". A search reaches the
            rule's settings as `solver__lr` and so on.
        alpha: scikit-learn's L2 penalty. The default rules have a weight decay of their own.
        batch_size: The rows in each update.
        learning_rate: The shape of the schedule whose peak is the rule's rate: "cosine", "linear", "exponential",
            "invscaling", "one_cycle", "adaptive" or "constant". Or any schedule, which then gives the rate itself.
            A rule whose `lr` is a schedule keeps it.
        learning_rate_init: The peak rate, in place of the rule's.
        max_iter: The epochs of the main networks, over which the schedule runs, and the most for any other.
        shuffle: Whether to shuffle the rows each epoch.
        random_state: Makes the result repeatable, at any `n_jobs`.
        tol: The least change that counts as an improvement.
        verbose: Whether to print the losses.
        warm_start: Whether `fit` continues the fitted networks and their optimizers.
        early_stopping: Whether to hold rows out, and keep each network's best epoch.
        validation_fraction: The share of the rows that each network holds out.
        n_iter_no_change: Stop after this many epochs with no improvement.
        scoring: What must improve: "loss", or a scikit-learn scorer or its name.
        dropout: The share of hidden units dropped in training.
        n_networks: A number gives that many networks of one kind, simply averaged.
        trees: Whether boosted trees join the blend that `n_networks="auto"` makes.
        preprocessing: "bins" scales each number and also spreads it over quantile bins; "scale" only scales it;
            "none" leaves numbers, and a regressor's target, as they are.
        n_jobs: The number of threads. None takes the cores that this process is allowed.
        loss: "squared_error"; "poisson", for counts and other amounts; or "auto", which tries both on held-out rows
            if the target is never negative. Both predict the mean.
        allow_negative: Whether a target that is never negative in training may be predicted negative.
    """

    loss: Annotated[str, one_of("auto", "squared_error", "poisson")] = "auto"
    allow_negative: Annotated[bool, SWITCH] = False

    def _checked_target(self, y: Any) -> np.ndarray:
        y = checked_values(y)
        if self.preprocessing == "none":
            return y
        tamed, notes = without_wild_values(y)
        for note in notes:
            warnings.warn(note.text, stacklevel=2)
        return tamed

    def _learn_target(self, y: np.ndarray, weighted: np.ndarray) -> Target:
        target = Values.learn(weighted, scaled=self.preprocessing != "none")
        if self.loss == "poisson":
            return Amounts.of(target).allowing(weighted)
        return target.allowing(np.full((1, target.outputs), -1)) if self.allow_negative else target

    def _learn_encoding(self, model: Model, rows: Rows) -> None:
        """Past the training range a prediction follows the trend, and the networks see only the range's end."""
        if self.preprocessing == "none":
            return super()._learn_encoding(model, rows)
        assert isinstance(model.target, Values) and model.extents
        warn(note_stand_ins(rows.y, model.columns.schema), stacklevel=4)
        model.target = model.target.following(rows.X, rows.y)
        super()._learn_encoding(model, rows)
        return model.encoder.hold_within(*model.target.trend.ranges(model.extents))

    def _rivals(self, target: Target) -> list[Target]:
        assert isinstance(target, Values)
        return [Amounts.of(target)] if self.loss == "auto" and target.could_be_amounts else []

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends, each shaped as `predict` is, of a range for each row's true value.

        About `coverage` of the rows that are like the training rows fall within theirs.
        """
        require(Factor, coverage=coverage)
        low, high = self._model.intervals(self._table(X), coverage, self._workers())
        return (low[:, 0], high[:, 0]) if low.shape[1] == 1 else (low, high)

    @available_if(_is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, holding none out. The first call's rows set the scales."""
        return self._partial_fit(X, y, sample_weight, None)


@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ClassifierMixin, MLP):
    """Neural networks that predict a class, or several labels, from a table, with calibrated probabilities.

    It takes the arguments of `MLPRegressor`, and:

    Args:
        class_weight: "balanced", or a dict of weights by label. Probabilities then follow the weighted classes.
    """

    class_weight: Annotated[Any, either(one_of("balanced"), instance("a dict or None", dict | None))] = None

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the columns of `predict_proba`."""
        assert isinstance(self._model.target, Classes)
        return self._model.target.classes

    def _checked_target(self, y: Any) -> np.ndarray:
        return checked_labels(y)

    def _learn_target(self, y: np.ndarray, weighted: np.ndarray) -> Target:
        return Classes.learn(y)

    def _reweighted(self, rows: Rows, training: Rows, target: Target) -> Rows:
        if self.class_weight is None:
            return rows
        assert isinstance(target, Classes)
        by_class = target.weights(self.class_weight, target.encode(training.y), training.weight)
        return rows.weighted(by_class[target.encode(rows.y)])

    @available_if(_is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows, holding none out.

        The first call's rows set the scales, and it must list all the `classes` that will come.
        """
        if self.class_weight == "balanced":
            raise ValueError('partial_fit never sees all the rows, so class_weight must be a dict, not "balanced".')
        if classes is None and not hasattr(self, "model_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        target = None
        if classes is not None and not (hasattr(self, "model_") and np.array_equal(classes, self.classes_)):
            y = checked_labels(y)
            target = Classes.learn(y if y.ndim == 2 else checked_labels(classes))
            if hasattr(self, "model_") and not np.array_equal(target.classes, self.classes_):
                raise ValueError(f"`classes={classes!r}` is not the same as on last call, was: {self.classes_!r}")
        return self._partial_fit(X, y, sample_weight, target)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probability of each of `classes_`."""
        return self._model.predictions(self._table(X), self._workers())

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def load(path: StrPath) -> MLPClassifier | MLPRegressor:
    """Read the model that `save` wrote. The file holds no code, and a damaged one raises a ValueError."""
    model, arguments = read_model(path)
    estimator = MLPClassifier() if isinstance(model.target, Classes) else MLPRegressor()
    estimator.set_params(**{name: arguments[name] for name in estimator.get_params() if name in arguments})
    estimator._check_arguments()
    estimator.model_ = model
    return estimator
