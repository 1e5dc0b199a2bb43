"""The model that a comparison hands back, and the one look at the test rows."""

from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from downslope.estimators import MLPClassifier, MLPRegressor
from downslope.network import Diverged
from downslope.rules import RULES
from downslope.search.baselines import baseline_predictions, probabilities
from downslope.search.bench import Bench
from downslope.search.contenders import Setting
from downslope.search.dataset import Dataset
from downslope.search.scoring import errors, scores, validation_loss
from downslope.search.tournament import Tournament
from downslope.search.tuning import RATE_STEP
from downslope.tables import Problem
from downslope.tables.task.splits import FOLDS, Split

Model = MLPClassifier | MLPRegressor

# The least samples that the choice of model is split from, and trained on.
_CHOICE_ROWS, _CHOICE_TRAIN_ROWS = 25_000, 8000


def finish(problem: Problem, tournament: Tournament, best: str, n_jobs: int) -> tuple[Model, dict[str, Any]]:
    """Fit the better of the tuned and the default estimator. Return it, with how it was chosen and its scores."""
    data = tournament.bench.data
    # The baselines spend much of their time in Python, so they run beside the kernels and not after them.
    baselines = Parallel(1 if n_jobs == 1 else 2, require="sharedmem", return_as="generator")(
        [delayed(baseline_predictions)(data)]
    )
    kind = MLPRegressor if data.classes is None else MLPClassifier
    default = kind(random_state=data.splitter.seed, n_jobs=n_jobs)
    train, held = _choice_split(tournament)

    def validated(model: Model) -> float:
        return validation_loss(data.y[held], _predict(_fit(clone(model), problem, data, train), problem, data, held))

    losses, chosen = {"default": validated(default)}, tournament.chosen[best]
    # The estimator's networks are wider than the search's, and may not bear so high a rate.
    for steps_down in range(3):
        setting = tournament.bench.setting(best, chosen._replace(rate=chosen.rate - steps_down * RATE_STEP))
        arguments = _arguments(tournament.bench, best, setting)
        candidates = {"default": default, "tuned": clone(default).set_params(**arguments)}
        with suppress(Diverged):
            losses["tuned"] = validated(candidates["tuned"])
            break
    choice = min(losses, key=losses.__getitem__)
    try:
        model = _fit(candidates[choice], problem, data, data.test.train)
    except Diverged:  # a rate that held on the sample may not on all the rows
        losses.pop("tuned", None)
        choice, model = "default", _fit(default, problem, data, data.test.train)

    predictions = {"model": _predict(model, problem, data, data.test.held), **next(baselines)}
    return model, {
        "model": {
            "choice": choice,
            "choice_rows": len(train),
            "validation": losses,
            "lr": setting.lr,
            "code": _code(kind, arguments),
        },
        "test": scores(data, predictions),
        "errors": errors(data, predictions["model"]),
    }


def _choice_split(tournament: Tournament) -> Split:
    """Return a split that no trial has used. Its training side is sampled: full fits would outlast the search."""
    data, rows = tournament.bench.data, tournament.bench.plan.rows
    unused = FOLDS * -(-tournament.rerun_splits.stop // FOLDS)
    train, held = data.validation_split(unused, max(_CHOICE_ROWS, rows))
    return Split(data.splitter.sample(train, max(_CHOICE_TRAIN_ROWS, rows // 2), np.random.default_rng(unused)), held)


def _arguments(bench: Bench, label: str, setting: Setting) -> dict[str, Any]:
    contender = bench.contenders[label]
    batch_size = contender.batch_rows(len(bench.data.test.train), bench.plan.batch_size)
    arguments = {"solver": setting.rule, "learning_rate": contender.schedule, "batch_size": batch_size}
    if setting.l2:  # scikit-learn's alpha is per batch, and goes with half the squared error
        arguments["alpha"] = setting.l2 * batch_size / (2 if bench.data.classes is None else 1)
    return arguments


def _fit(model: Model, problem: Problem, data: Dataset, rows: np.ndarray) -> Model:
    return model.fit(problem.X.iloc[rows], problem.y.iloc[rows], groups=data.splitter.clusters(rows))


def _predict(model: Model, problem: Problem, data: Dataset, rows: np.ndarray) -> np.ndarray:
    X = problem.X.iloc[rows]
    return np.asarray(model.predict(X), float) if data.classes is None else probabilities(model, X, data.classes)


def _code(kind: type[Model], arguments: dict[str, Any]) -> str:
    rule = arguments["solver"]
    settings = ", ".join(
        f"{field.name}={value!r}" for field in fields(rule) if (value := getattr(rule, field.name)) != field.default
    )
    others = "".join(f", {name}={value!r}" for name, value in arguments.items() if name != "solver")
    return (
        "import downslope as ds\n"
        + ("from downslope.schedules import *\n" if callable(rule.lr) else "")
        + f"\nrule = {'ds.' if type(rule) in RULES.values() else ''}{type(rule).__name__}({settings})\n"
        + f"model = ds.{kind.__name__}(solver=rule{others})"
    )
