"""One training run. A split's number decides its rows, starting weights and batch order, for every contender."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from importlib.metadata import version
from threading import Lock
from time import perf_counter
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from downslope.estimators.ensemble.recipes import Recipe, decay_groups
from downslope.formula.tracing import trace
from downslope.network import Diverged, train
from downslope.rules.scheduling import scheduled
from downslope.schedules import with_epoch_length
from downslope.search.contenders import Contender, Setting
from downslope.search.dataset import Dataset, Encoded
from downslope.search.plan import Plan
from downslope.search.tuning import FIRST_SCAN, Point
from downslope.tables.task.splits import FOLDS
from downslope.tables.task.targets import Values

# As multiples of a constant guess's loss: below the first a run is as good as perfect, and at the second it is lost.
_PERFECT, _LOST = 1e-3, 10.0


class Trial(NamedTuple):
    """A contender, by label, at a point of the search (`None`: untuned) on one split."""

    label: str
    point: Point | None
    split: int


class Outcome(NamedTuple):
    """A run's validation loss after each epoch, and its time. A run that diverged has the worst loss allowed."""

    curve: list[float]
    seconds: float
    diverged: bool

    @property
    def loss(self) -> float:
        return self.curve[-1]


class Bench:
    """All that runs have in common. A worker gets it once, and then only trials."""

    def __init__(self, data: Dataset, contenders: Mapping[str, Contender], plan: Plan) -> None:
        self.data, self.contenders, self.plan = data, contenders, plan
        self._lock = Lock()
        self._encoded = lru_cache(FOLDS + 1)(self._encode)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bench, (self.data, self.contenders, self.plan)

    def setting(self, label: str, point: Point | None) -> Setting:
        """Return a contender's setting at a point of the search, before its schedule is applied."""
        contender = self.contenders[label]
        return contender.setting_at(point, self.plan.train_rows, self.plan.epochs, self.plan.batches(contender))

    def run(self, trial: Trial) -> Outcome:
        """Train one network on one core, as the estimators would start and schedule it."""
        with self._lock:
            split, constant = self._encoded(trial.split)
        contender, setting = self.contenders[trial.label], self.setting(trial.label, trial.point)
        epochs, rows = self.plan.epochs, len(split.y)
        batch_size = contender.batch_rows(rows, self.plan.batch_size)
        rule = scheduled(setting.rule, epochs * -(-rows // batch_size), contender.schedule)
        seed = int(np.random.default_rng([self.data.splitter.seed, 0, 1 + trial.split]).integers(2**31))
        net = Recipe(self.plan.hidden, rule, epochs, batch_size).network(split.X.shape[1], split.target, seed)
        start = perf_counter()
        try:
            losses = train(
                net,
                split.X,
                split.y,
                rule,
                epochs,
                batch_size,
                seed=seed,
                threads=1,
                l2=setting.l2,
                groups=decay_groups(rule),
                validation=(split.X_held, split.y_held),
                restore_best=False,
            ).val_loss
        except Diverged:
            losses = [np.inf] * epochs
        seconds = perf_counter() - start
        curve = np.sqrt(losses) * split.target.scale if isinstance(split.target, Values) else np.array(losses)
        curve = np.fmin(curve, _LOST * constant).clip(min=_PERFECT * constant)
        return Outcome(curve.tolist(), seconds, bool(curve[-1] == _LOST * constant))

    def key(self, trial: Trial) -> str:
        """Return a digest of all that the trial's outcome depends on."""
        setting = self.setting(trial.label, trial.point)
        run = setting.lr, setting.weight_decay, trial.point is None, trial.split
        return str(joblib.hash(repr((self._digests[trial.label], run))))

    @cached_property
    def _digests(self) -> dict[str, str]:
        data = self.data
        cells = pd.util.hash_pandas_object(data.features, index=False).to_numpy()
        shared = joblib.hash(
            (version("downslope"), cells, str(data.features.dtypes.tolist()), data.splitter, self.plan)
        )
        return {label: joblib.hash((shared, self._behaviour(label))) for label in self.contenders}

    def _behaviour(self, label: str) -> str:
        """Describe a contender by its arithmetic and rates, which change when a user edits a rule or schedule."""
        contender, width = self.contenders[label], self.plan.width
        batches = self.plan.batches(contender)
        lr = with_epoch_length(contender.rule.lr, batches)
        rates = [lr(step) for step in range(self.plan.epochs * batches)] if callable(lr) else lr
        rules = contender.rule, self.setting(label, FIRST_SCAN[0]).rule  # the second is sure to decay
        formulas = [trace(rule.for_shape(shape), shape) for rule in rules for shape in ((width, width), (width,))]
        evaluation = contender.rule.evaluation_weights.__code__
        training = contender.rule.scheduled, contender.schedule, contender.batch_size
        return repr((formulas, evaluation.co_code, evaluation.co_consts, rates, training))

    def _encode(self, number: int) -> tuple[Encoded, float]:
        """Return a split, and the loss of a constant guess on rows like its training rows."""
        split = self.data.encode(self.data.validation_split(number, self.plan.rows))
        if isinstance(split.target, Values):
            return split, float(split.target.scale[0] * max(1, np.sqrt(np.mean(split.y_held**2.0))))
        return split, float(np.log(len(split.target.classes)))
