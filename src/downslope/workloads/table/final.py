"""The model that a comparison hands back, and the one look at the test rows."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from downslope import schedules
from downslope.comparison.contenders import Setting
from downslope.comparison.report.source import keywords, source_of
from downslope.comparison.tournament import FIRST_RERUN
from downslope.comparison.workload import Job
from downslope.estimators import MLPClassifier, MLPRegressor
from downslope.network import Diverged
from downslope.rules.scanning import rounded
from downslope.tables import Problem, TableWarning
from downslope.tables.task.scores import table_loss
from downslope.tables.task.splits import FOLDS, Split
from downslope.workloads.table.baselines import baseline_predictions, probabilities
from downslope.workloads.table.results import Errors, FinalModel
from downslope.workloads.table.scoring import errors, scores
from downslope.workloads.table.workload import TableWorkload

Model = MLPClassifier | MLPRegressor

# The least samples that the choice of model is split from, and trained on.
_CHOICE_ROWS, _CHOICE_TRAIN_ROWS = 25_000, 8000
_UNUSED_SEED = FIRST_RERUN - FOLDS
# The estimator's networks are wider than the search's, and may not bear so high a rate.
_RATE_FACTORS = (1.0, 0.3, 0.1)
_SHOWN_COLUMNS = 12


class Finished(NamedTuple):
    """The fitted model, how it was chosen, and how it did."""

    estimator: Model
    model: FinalModel
    test: dict[str, dict[str, Any]]
    errors: Errors


class Finisher:
    """Fits the better of the tuned and the default estimator to a problem, and tests it."""

    def __init__(self, problem: Problem, workload: TableWorkload, n_jobs: int) -> None:
        self._problem, self._workload, self._data = problem, workload, workload.data
        kind = MLPRegressor if self._data.classes is None else MLPClassifier
        self._default = kind(random_state=workload.seed, n_jobs=n_jobs)

    def finish(self, chosen: Job) -> Finished:
        """Build on the setting of this job."""
        data = self._data
        # The baselines spend much of their time in Python, so they run beside the kernels and not after them.
        with ThreadPoolExecutor(1) as beside:
            baselines = beside.submit(baseline_predictions, data)
            if self._default.n_jobs == 1:
                baselines.result()
            split = self._choice_split()
            setting, losses = self._validate(chosen, split)
            arguments = self._arguments(chosen.label, setting)
            choice, estimator = self._fit_better(arguments, losses)
        predictions = {"model": self._predict(estimator, data.scored_rows), **baselines.result()}
        if refitted := data.splitter.times is not None:  # the latest rows say the most about those to come
            with suppress(Diverged):
                estimator = self._fit(estimator, np.arange(len(data.y)))

        others = keywords({name: value for name, value in arguments.items() if name != "solver"})
        code = (
            f"import downslope as ds\n\nrule = {source_of(setting.rule)}\n"
            f"model = ds.{type(estimator).__name__}(solver=rule, {others})"
        )
        model = FinalModel(
            choice=choice,
            choice_rows=len(split.train),
            validation=losses,
            lr=setting.lr,
            code=code,
            refitted=refitted,
            importances=self._importances(estimator),
        )
        return Finished(estimator, model, scores(data, predictions), errors(data, predictions["model"]))

    def _choice_split(self) -> Split:
        """Return a split that no run has used. Its training side is sampled: full fits would outlast the search."""
        rows, rng = self._workload.plan.rows, np.random.default_rng(_UNUSED_SEED)
        train, held = self._data.validation_split(_UNUSED_SEED, max(_CHOICE_ROWS, rows))
        return Split(self._data.splitter.sample(train, max(_CHOICE_TRAIN_ROWS, rows // 2), rng), held)

    def _validate(self, chosen: Job, split: Split) -> tuple[Setting, dict[str, float]]:
        """Return the tuned setting, lowered until it holds, and the validation loss of each estimator that did."""

        def validated(estimator: Model) -> float:
            return table_loss(self._data.y[split.held], self._predict(self._fit(estimator, split.train), split.held))

        losses = {"default": validated(self._default)}
        for factor in _RATE_FACTORS:
            setting = _lowered(self._workload.setting(chosen), factor)
            with suppress(Diverged):
                losses["tuned"] = validated(self._tuned(self._arguments(chosen.label, setting)))
                break
        return setting, losses

    def _fit_better(self, arguments: dict[str, Any], losses: dict[str, float]) -> tuple[str, Model]:
        rows = self._data.test.train
        if losses.get("tuned", np.inf) < losses["default"]:
            try:
                return "tuned", self._fit(self._tuned(arguments), rows)
            except Diverged:  # a rate that held on the sample may not on all the rows
                del losses["tuned"]
        return "default", self._fit(self._default, rows)

    def _arguments(self, label: str, setting: Setting) -> dict[str, Any]:
        contender = self._workload.contenders[label]
        batch_size = self._workload.plan.batch_rows(contender, len(self._data.test.train))
        arguments = {"solver": setting.rule, "learning_rate": contender.schedule, "batch_size": batch_size}
        if setting.l2:
            arguments["alpha"] = rounded(self._workload.alpha(setting.l2, batch_size))
        return arguments

    def _tuned(self, arguments: dict[str, Any]) -> Model:
        return clone(self._default).set_params(**arguments)

    def _fit(self, estimator: Model, rows: np.ndarray) -> Model:
        X, y = self._problem.X.iloc[rows], self._problem.y.iloc[rows]
        with warnings.catch_warnings(action="ignore", category=TableWarning):  # the whole table's have been given
            return clone(estimator).fit(X, y, groups=self._data.splitter.clusters(rows))

    def _predict(self, estimator: Model, rows: np.ndarray) -> np.ndarray:
        X, classes = self._problem.X.iloc[rows], self._data.classes
        with warnings.catch_warnings(action="ignore", category=TableWarning):
            return np.asarray(estimator.predict(X), float) if classes is None else probabilities(estimator, X, classes)

    def _importances(self, estimator: Model) -> dict[str, float]:
        shares = getattr(estimator, "feature_importances_", np.zeros(0))  # a tiny table holds no rows out
        shown = np.argsort(-shares, kind="stable")[:_SHOWN_COLUMNS]
        return {str(self._problem.X.columns[place]): float(shares[place]) for place in shown if shares[place] > 0}


def _lowered(setting: Setting, factor: float) -> Setting:
    if factor == 1:
        return setting
    rate = rounded(setting.lr * factor)
    lr = schedules.scaled(setting.rule.lr, factor) if callable(setting.rule.lr) else rate
    return setting._replace(rule=setting.rule.replace(lr=lr), lr=rate)
