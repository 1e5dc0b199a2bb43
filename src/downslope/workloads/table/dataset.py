"""A problem's rows as a comparison uses them: divided, and encoded afresh for each split."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from downslope.tables import Note, Problem
from downslope.tables.encoding.encoder import Encoder, Treatment
from downslope.tables.task.duplicates import related_rows
from downslope.tables.task.splits import Split, Splitter
from downslope.tables.task.targets import Classes, Target
from downslope.tables.task.values import Values, without_wild_values
from downslope.workloads.table.plan import Size

_SAMPLE_ROWS = 10_000
_FAMILIAR_ROWS = 50_000
BLOCKS = 40  # of rows, among which each run's loss is divided


class Encoded(NamedTuple):
    """The two sides of a split as numbers, by an encoding that has seen only the training side.

    `blocks` has the number of each held-out row's block.
    """

    X: np.ndarray
    y: np.ndarray
    X_held: np.ndarray
    y_held: np.ndarray
    target: Target
    blocks: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """Typed columns, their target, and the way to split them.

    Attributes:
        features: The columns in use.
        y: Class numbers, or values. A wild value is pulled in, except in the test rows.
        truth: The same with none pulled in.
        classes: The labels that the numbers stand for, or `None` in regression.
        splitter: Deals out the rows.
        test: The development rows, which every choice is made on, and the test rows.
        notes: On any that were pulled in.
        groups: Each row's number, if the user grouped them.
    """

    features: pd.DataFrame
    y: np.ndarray
    truth: np.ndarray
    classes: np.ndarray | None
    splitter: Splitter
    test: Split
    notes: list[Note]
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, problem: Problem, groups: pd.Series | None, times: np.ndarray | None, seed: int) -> Self:
        """Set aside a problem's test rows."""
        features = problem.schema.apply(problem.X).reset_index(drop=True)
        if problem.task == "classification":
            labels = Classes.learn(problem.y.to_numpy())
            y, classes = labels.encode(problem.y.to_numpy()), labels.classes
        else:
            y, classes = problem.y.to_numpy(np.float64), None
        splitter = Splitter(y, classes is not None, related_rows(features, groups), times, seed)
        test, units = splitter.test_split(), None if groups is None else splitter.units
        if classes is not None:
            return cls(features, y, y, classes, splitter, test, [], units)
        tamed = y.copy()
        tamed[test.train], notes = without_wild_values(y[test.train])
        return cls(features, tamed, y, None, splitter, test, notes, units)

    def validation_split(self, number: int, limit: int | None = None) -> Split:
        """Return a split of the development rows, or of a sample of `limit` of them."""
        return self.splitter.validation_split(self.test.train, number, limit)

    def encode(self, split: Split, numbers: Treatment = "scale") -> Encoded:
        """Fit an encoding to a split's training rows, and apply it to both sides."""
        y, y_held = self.y[split.train], self.y[split.held]
        target = self.target(split.train)
        encoder, groups = Encoder(numbers), None if self.groups is None else self.groups[split.train]
        X = encoder.fit_transform(self.features.take(split.train), target.encode(y), groups)
        X_held = encoder.transform(self.features.take(split.held))
        return Encoded(X, target.encode(y), X_held, target.encode(y_held), target, self._blocks[split.held])

    def target(self, rows: np.ndarray) -> Target:
        """Return the target as a network that trains on these rows sees it."""
        return Values.learn(self.y[rows]) if self.classes is None else Classes(np.arange(len(self.classes)))

    def size(self) -> Size:
        """Return what a plan is made for."""
        rows = self.splitter.sample(self.test.train, _SAMPLE_ROWS, np.random.default_rng(0))
        sample = self.encode(Split(rows, rows[:1]))
        return Size(len(self.test.train), sample.X.shape[1], sample.target.outputs)

    @property
    def scored_rows(self) -> np.ndarray:
        """The test rows, and after them some development rows, which show how large a rare error can be."""
        return np.concatenate([self.test.held, self.test.train[:: 1 + len(self.test.train) // _FAMILIAR_ROWS]])

    @cached_property
    def _blocks(self) -> np.ndarray:
        blocks = np.zeros(len(self.y), int)
        blocks[self.test.train] = pd.factorize(self.splitter.clusters(self.test.train))[0] % BLOCKS
        return blocks
