"""One training run on a table. A seed decides its rows, starting weights and batch order, for every contender."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from importlib.metadata import version
from time import perf_counter
from typing import Any

import joblib
import numpy as np
import pandas as pd

from downslope.comparison.contenders import Contender, Setting
from downslope.comparison.fingerprint import fingerprint
from downslope.comparison.workload import Job, Outcome
from downslope.estimators.ensemble.recipes import Recipe
from downslope.estimators.ensemble.rows import Fold, Rows
from downslope.estimators.ensemble.solvers import Oversight, l2_per_alpha, starting_network, train_by_rule
from downslope.network import Diverged, Network
from downslope.tables.task.scores import row_losses
from downslope.tables.task.splits import FOLDS
from downslope.tables.task.values import Values
from downslope.workloads.table.dataset import BLOCKS, Dataset, Encoded
from downslope.workloads.table.plan import Plan

# As multiples of a constant guess's loss: below the first a run is as good as perfect, and at the second it is lost.
_PERFECT, _LOST = 1e-3, 10.0


class TableWorkload:
    """Trains one plain network on one core, through the code that trains the estimators' networks.

    Attributes:
        stop: Once this is set, the runs under way end within a moment.
    """

    maximize, code = False, ()

    def __init__(self, data: Dataset, contenders: Mapping[str, Contender], plan: Plan) -> None:
        self.data, self.contenders, self.plan = data, contenders, plan
        self.length, self.seed = plan.epochs, data.splitter.seed
        self.loss_name = "rmse" if data.classes is None else "log_loss"
        self.stop, self._encoding = threading.Event(), threading.Lock()
        self._encoded = lru_cache(FOLDS + 1)(self._encode)

    def __reduce__(self) -> tuple[Any, ...]:
        return TableWorkload, (self.data, self.contenders, self.plan)

    def setting(self, job: Job) -> Setting:
        contender = self.contenders[job.label]
        # A penalty is a prior, which the rows outweigh.
        penalty, batches = 1 / self.plan.train_rows, self.plan.batches(contender)
        return contender.setting_at(job.point, self.steps(job), penalty, batches, self.length * batches)

    def steps(self, job: Job) -> int:
        return job.length * self.plan.batches(self.contenders[job.label])

    def named_seed(self, seed: int) -> dict[str, int]:
        return {"split": seed}

    def expense(self, label: str, reruns: Sequence[Outcome]) -> float:
        """The plan's estimate and not the clock's, so that the choice and the model depend on the seed alone."""
        return self.plan.expense(self.contenders[label])

    def alpha(self, l2: float, batch_size: int) -> float:
        """Return the estimators' `alpha` that decays the weights by `l2`."""
        return l2 / l2_per_alpha(*self._head, batch_size)

    def run(self, job: Job) -> Outcome:
        with self._encoding:
            split = self._encoded(job.seed)
        contender, setting, rows = self.contenders[job.label], self.setting(job), len(split.y)
        batch_size = self.plan.batch_rows(contender, rows)
        alpha = self.alpha(setting.l2, batch_size)
        recipe = Recipe(
            self.plan.hidden, setting.rule, job.length, batch_size, schedule=contender.schedule, alpha=alpha
        )
        seed = int(np.random.default_rng([self.seed, 0, 1 + job.seed]).integers(2**31))
        fold = Fold(Rows(split.X, split.y), np.arange(rows), Rows(split.X_held, split.y_held))
        network = starting_network(recipe, split.X.shape[1], fold, split.target, seed)
        start = perf_counter()
        try:
            losses = np.array(train_by_rule(network, fold, recipe, None, Oversight(1, self.stop), seed).val_loss)
        except Diverged:
            losses = np.full(job.length, np.inf)
        seconds = perf_counter() - start

        guess = _loss_of_a_guess(split)
        curve = np.sqrt(losses) * split.target.scale if isinstance(split.target, Values) else losses
        curve = np.fmin(curve, _LOST * guess).clip(min=_PERFECT * guess)
        loss = float(curve[-1])
        blocks = _by_block(network, split) if _PERFECT * guess < loss < _LOST * guess else np.zeros(BLOCKS)
        points = list(enumerate(curve.tolist(), 1))
        return Outcome(loss, loss == _LOST * guess, seconds, seconds / self.steps(job), points, blocks.tolist())

    def load_kernels(self) -> None:
        """Otherwise the first runs would count that as their time, from which the time left is guessed."""
        self.run(Job(next(iter(self.contenders)), None, seed=0, length=1))

    def key(self, job: Job) -> str:
        return fingerprint(self._digests[job.label], job[1:])

    @cached_property
    def _digests(self) -> dict[str, str]:
        features = self.data.features
        cells = pd.util.hash_pandas_object(features, index=False).to_numpy()
        shared = joblib.hash(
            (version("downslope"), cells, str(features.dtypes.tolist()), self.data.splitter, self.plan)
        )
        return {label: fingerprint(shared, contender) for label, contender in self.contenders.items()}

    @cached_property
    def _head(self) -> tuple[str, int]:
        target = self.data.target(self.data.test.train)
        return target.loss, target.outputs

    def _encode(self, seed: int) -> Encoded:
        return self.data.encode(self.data.validation_split(seed, self.plan.rows))


def _loss_of_a_guess(split: Encoded) -> float:
    """Return the loss of a constant, on rows like the split's training rows."""
    if isinstance(split.target, Values):
        return float(split.target.scale[0] * max(1, np.sqrt(np.mean(split.y_held**2.0))))
    return float(np.log(len(split.target.classes)))


def _by_block(network: Network, split: Encoded) -> np.ndarray:
    """Return how much each block of held-out rows raises the logarithm of the loss."""
    predicted = split.target.predictions(network.logits(split.X_held, threads=1).astype(np.float64))
    if isinstance(split.target, Values):
        losses = row_losses(split.y_held[:, 0], predicted[:, 0])
        power = 0.5
    else:
        losses, power = row_losses(split.y_held, predicted), 1.0
    return power * np.bincount(split.blocks, losses - losses.mean(), BLOCKS) / losses.sum()
