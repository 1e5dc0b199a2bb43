"""The deeplearning.ai experiment on two moons, through the public trainer. The course's quirks live here."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from downslope.lessons.course_printouts import PRINTOUTS, Printout
from downslope.network import Diverged, Network, train
from downslope.rules import SGD, Adam, Momentum, Rule
from downslope.schedules import inverse_time, join, per_epoch

POINTS, BATCH_SIZE, RATE = 300, 64, 0.0007
PRINT_EVERY, EPOCHS, DECAY_EPOCHS = 1000, 10_000, 5000
SEARCH_RATES = (RATE, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
SEARCH_STARTS, SEARCH_EPOCHS = range(100, 107), 1000

_SIZES, _SEED, _FIRST_SHUFFLE = (2, 5, 2, 1), 3, 11
_FRESH_POINTS, _FRESH_SEED = 10_000, 12345


def _lagging_decay(lr: float, every: int) -> per_epoch:
    """The course works out a rate at the end of an epoch, so it takes effect one epoch late."""
    return per_epoch(join([lr, inverse_time(lr, decay=1, every=every)], boundaries=[1]))


CONSTANT: dict[str, Rule] = {"GD": SGD(RATE), "Momentum": Momentum(RATE, average=True), "Adam": Adam(RATE)}
DECAYING: dict[str, Rule] = {
    "GD, decay every epoch": SGD(_lagging_decay(0.1, 1)),
    "GD, decay every 1000": SGD(_lagging_decay(0.1, 1000)),
    "Momentum, decay every 1000": Momentum(_lagging_decay(0.1, 1000), average=True),
    "Adam, decay every 1000": Adam(_lagging_decay(0.01, 1000)),
}


def moons(points: int = POINTS, seed: int = _SEED) -> tuple[np.ndarray, np.ndarray]:
    """Return the course's data, or more points like them."""
    from sklearn.datasets import make_moons

    return make_moons(points, noise=0.2, random_state=seed)


def starting_network(seed: int = _SEED) -> Network:
    """Return the course's network. It draws each matrix as (out, in), from NumPy's legacy generator."""
    net, random = Network(_SIZES, dtype="float64"), np.random.RandomState(seed)
    for matrix, (inputs, outputs) in zip(net.weights, pairwise(_SIZES), strict=True):
        matrix[...] = random.randn(outputs, inputs).T * math.sqrt(2 / inputs)
    return net


@dataclass(frozen=True, eq=False)
class CourseRun:
    """One training by the course's recipe."""

    rule: Rule
    net: Network
    rates: np.ndarray  # of each epoch, as are the next two
    costs: np.ndarray
    last_batch_costs: np.ndarray
    correct: dict[int, int]  # training points, by the number of epochs done
    fresh_accuracy: float  # on points that it never saw

    @property
    def accuracy(self) -> float:
        """On the training points, at the end."""
        return self.correct[len(self.costs)] / POINTS


class Agreement(NamedTuple):
    """A published run beside ours."""

    printout: Printout
    costs: np.ndarray
    correct: int

    @property
    def difference(self) -> float:
        """The largest between a published cost and ours."""
        return float(abs(self.costs - self.printout.costs).max())

    @property
    def agrees(self) -> bool:
        """Whether the accuracy is the same, and each cost is within its last printed decimal."""
        return self.correct == self.printout.correct and self.difference < 1e-6


@dataclass(frozen=True, eq=False)
class Course:
    """The course's runs, and the same with each rate tuned.

    Attributes:
        search: for each rule, the median cost over `SEARCH_STARTS` at each of `SEARCH_RATES`.
    """

    runs: dict[str, CourseRun]
    search: dict[str, np.ndarray]
    tuned: dict[str, CourseRun]

    @property
    def checks(self) -> list[Agreement]:
        """Each published run beside ours."""
        checks = []
        for printout in PRINTOUTS:
            run, epochs = self.runs[printout.run], PRINT_EVERY * len(printout.costs)
            costs = run.last_batch_costs if printout.last_batch_only else run.costs
            checks.append(Agreement(printout, costs[:epochs:PRINT_EVERY], run.correct[epochs]))
        return checks


def recompute() -> Course:
    """Run the course's experiments, search each rate from other starting weights, and run them again."""
    recipe = _Recipe()
    runs = {name: recipe.run(rule, EPOCHS) for name, rule in CONSTANT.items()}
    runs |= {name: recipe.run(rule, DECAY_EPOCHS) for name, rule in DECAYING.items()}
    search = {name: recipe.search(rule) for name, rule in CONSTANT.items()}
    tuned = {
        name: recipe.run(rule.replace(lr=SEARCH_RATES[search[name].argmin()]), EPOCHS)
        for name, rule in CONSTANT.items()
    }
    return Course(runs, search, tuned)


class _Recipe:
    """The data and the order of its rows, which every run shares."""

    def __init__(self) -> None:
        self._data, self._fresh = moons(), moons(_FRESH_POINTS, _FRESH_SEED)
        self._train = partial(train, batch_size=BATCH_SIZE, threads=1)
        self._orders, random = [], np.random.RandomState()
        for epoch in range(EPOCHS):
            random.seed(_FIRST_SHUFFLE + epoch)
            self._orders.append(random.permutation(POINTS))

    def run(self, rule: Rule, epochs: int) -> CourseRun:
        net, histories, correct = starting_network(), [], {}
        for done in range(DECAY_EPOCHS, epochs + 1, DECAY_EPOCHS):  # the 2021 edition stops halfway
            histories.append(
                self._train(net, *self._data, rule, DECAY_EPOCHS, order=self._orders.__getitem__, record_batches=True)
            )
            correct[done] = _correct(net, *self._data)
        return CourseRun(
            rule,
            net,
            rates=np.concatenate([history.lr for history in histories]),
            costs=np.concatenate([history.loss for history in histories]),
            last_batch_costs=np.concatenate([history.batch_loss for history in histories])[:, -1],
            correct=correct,
            fresh_accuracy=_correct(net, *self._fresh) / _FRESH_POINTS,
        )

    def search(self, rule: Rule) -> np.ndarray:
        trials = [(rule.replace(lr=lr), seed) for lr in SEARCH_RATES for seed in SEARCH_STARTS]
        costs = Parallel(n_jobs=-1, prefer="threads")(delayed(self._final_cost)(*trial) for trial in trials)
        return np.median(np.reshape(costs, (len(SEARCH_RATES), -1)), axis=1)

    def _final_cost(self, rule: Rule, seed: int) -> float:
        try:
            history = self._train(starting_network(seed), *self._data, rule, SEARCH_EPOCHS, seed=seed)
        except Diverged:
            return math.inf
        return float(np.mean(history.loss[-SEARCH_EPOCHS // 10 :]))  # one lucky epoch would flatter a high rate


def _correct(net: Network, X: np.ndarray, y: np.ndarray) -> int:
    return int(np.sum((net.predict(X)[:, 0] > 0.5) == y))
