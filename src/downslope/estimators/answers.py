"""A model's answers for the rows of a file, and their marks if the file has the truth."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from downslope.estimators.model import Model
from downslope.kernels.runtime.threads import allowance
from downslope.tables import Log, Schema
from downslope.tables.encoding.typed import Typed
from downslope.tables.names import match_names, name_key
from downslope.tables.task.targets import Classes


class Marks(NamedTuple):
    """The scores on the rows whose truth is known, and the share of them that their intervals cover."""

    rows: int
    scores: dict[str, float]
    constant_scores: dict[str, float]
    covered: float | None = None


@dataclass(frozen=True, eq=False)
class Answers:
    """Probabilities or values, the labels or values decided from them, and perhaps the ends of intervals."""

    model: Model
    estimates: np.ndarray
    decisions: np.ndarray
    ends: tuple[np.ndarray, np.ndarray] | None

    @classmethod
    def of(cls, model: Model, table: Typed, coverage: float | None, threshold: float | None) -> Self:
        """Answer a request that `check_request` has passed."""
        target, workers = model.target, allowance()
        predictions, effects = model.predictions(table, workers), target.trend.effects(table)
        if isinstance(target, Classes) and threshold is not None:
            reached = (predictions >= threshold).astype(int)
            decisions = reached if target.multilabel else target.classes[reached[:, 1]]
        else:
            decisions = target.decode(predictions, effects)
        ends = None if coverage is None else model.intervals(table, coverage, workers)
        return cls(model, target.estimates(predictions, effects), decisions, ends)

    def columns(self) -> dict[str, np.ndarray]:
        """Return the columns to write. A model of several outputs or labels has a prediction for each."""
        columns, target = _by_output("prediction", self.decisions), self.model.target
        if self.ends:
            columns |= _by_output("low", self.ends[0]) | _by_output("high", self.ends[1])
        if isinstance(target, Classes):
            columns |= {f"probability_{label}": p for label, p in zip(target.classes, self.estimates.T, strict=True)}
        return columns

    def marked(self, truth: pd.DataFrame) -> Marks:
        """Score the answers against a file's one column of true values."""
        target, constant = self.model.target, self.model.review.constant
        if self.decisions.ndim > 1:
            raise ValueError("the model has several outputs.")
        y = _class_numbers(truth, target.classes) if isinstance(target, Classes) else _numbers(truth)
        known = y >= 0 if isinstance(target, Classes) else np.isfinite(y)
        if not known.any():
            return Marks(0, {}, {})
        y, estimates = y[known], self.estimates[known]
        scores = target.scores(estimates, y)
        if isinstance(target, Classes):  # a threshold changes the decisions
            scores["accuracy"] = float(np.mean(self.decisions[known] == target.classes[y]))
        constant_scores = {} if constant is None else target.scores(np.broadcast_to(constant, estimates.shape), y)
        if self.ends is None:
            return Marks(len(y), scores, constant_scores)
        low, high = (end[known, 0] for end in self.ends)
        return Marks(len(y), scores, constant_scores, float(np.mean((low <= y) & (y <= high))))


def check_request(model: Model, coverage: float | None, threshold: float | None) -> None:
    """Refuse, before any rows are read, what this model cannot give."""
    target = model.target
    if threshold is not None:
        if not isinstance(target, Classes):
            raise ValueError("A threshold chooses between two classes, and this model predicts a quantity.")
        if not (target.multilabel or len(target.classes) == 2):
            raise ValueError(f"A threshold chooses between two classes, and this model has {len(target.classes):,}.")
        if not 0 <= threshold <= 1:
            raise ValueError(f"A threshold is a probability, not {threshold}.")
    if coverage is not None:
        if isinstance(target, Classes):
            raise ValueError("An interval is for a quantity. This model predicts classes, each with its probability.")
        model.spread().multiples(coverage)


def target_column(model: Model, frame: pd.DataFrame) -> Hashable:
    """Return the column of a file that holds what the model predicts, or None."""
    name, schema = model.target_name, model.columns.schema
    if isinstance(name, int):  # with no header, a narrower table has another column in that place
        return name if schema and schema.width == frame.shape[1] and name in frame else None
    if name is None or (schema and name_key(name) in map(name_key, schema.inputs) and name not in frame):
        return None
    found = match_names([name], frame.columns.tolist())
    return frame.columns[found[name]] if found else None


def _by_output(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    if values.ndim == 1 or values.shape[1] == 1:
        return {name: values.ravel()}
    return {f"{name}_{i}": column for i, column in enumerate(values.T)}


def _numbers(truth: pd.DataFrame) -> np.ndarray:
    """Read a column as a training table's would be read."""
    column = Schema.learn(truth, keep_constant=True).apply(truth, Log()).iloc[:, 0]
    if column.dtype.kind != "f" and column.notna().any():
        raise ValueError("it does not hold numbers.")
    return column.to_numpy(np.float64, na_value=np.nan)


def _class_numbers(truth: pd.DataFrame, classes: np.ndarray) -> np.ndarray:
    """Return each row's place among the classes, or -1. A label as it was spelled in training goes first."""
    if classes.dtype.kind in "iuf":
        return pd.Index(classes.astype(np.float64)).get_indexer(_numbers(truth))
    codes, cells = pd.factorize(truth.iloc[:, 0])
    places = {key(label): place for key in (name_key, str) for place, label in enumerate(classes)}
    numbers = [places.get(str(cell), places.get(name_key(cell), -1)) for cell in cells]
    return np.array([*numbers, -1])[codes]
