"""A problem's rows as a comparison uses them: divided, and encoded afresh for each split."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from downslope.tables import Problem
from downslope.tables.encoding.encoder import Encoder, Treatment
from downslope.tables.task.duplicates import related_rows
from downslope.tables.task.splits import Split, Splitter
from downslope.tables.task.targets import Classes, Target, Values, without_wild_values

_SAMPLE_ROWS = 10_000


class Encoded(NamedTuple):
    """The two sides of a split as numbers, by an encoding that has seen only the training side."""

    X: np.ndarray
    y: np.ndarray
    X_held: np.ndarray
    y_held: np.ndarray
    target: Target


@dataclass(frozen=True)
class Dataset:
    """Typed columns, their target, and the way to split them.

    Attributes:
        features: The columns in use.
        y: Class numbers, or values. A wild value is pulled in, except in the test rows.
        classes: The labels that the numbers stand for, or `None` in regression.
        splitter: Deals out the rows.
        test: The development rows, which every choice is made on, and the test rows.
    """

    features: pd.DataFrame
    y: np.ndarray
    classes: np.ndarray | None
    splitter: Splitter
    test: Split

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
        test = splitter.test_split()
        if classes is None:
            y = y.copy()
            with warnings.catch_warnings(action="ignore"):  # the final model does the same, and says so
                y[test.train] = without_wild_values(y[test.train])
        return cls(features, y, classes, splitter, test)

    def validation_split(self, number: int, limit: int | None = None) -> Split:
        """Return a split of the development rows, or of a sample of `limit` of them."""
        return self.splitter.validation_split(self.test.train, number, limit)

    def encode(self, split: Split, numbers: Treatment = "scale") -> Encoded:
        """Fit an encoding to a split's training rows, and apply it to both sides."""
        y, y_held = self.y[split.train], self.y[split.held]
        target = Values.learn(y) if self.classes is None else Classes(np.arange(len(self.classes)))
        encoder = Encoder(numbers)
        X = encoder.fit_transform(self.features.take(split.train), target.encode(y))
        X_held = encoder.transform(self.features.take(split.held))
        return Encoded(X, target.encode(y), X_held, target.encode(y_held), target)

    def network_ends(self) -> tuple[int, int]:
        """Return about how many inputs and outputs a network will have."""
        sample = self.encode(self.validation_split(0, _SAMPLE_ROWS))
        return sample.X.shape[1], sample.target.outputs
