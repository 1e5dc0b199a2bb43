"""All that fitting learns, and the way from a table to the ensemble's outputs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from downslope.estimators.ensemble.member import Member
from downslope.estimators.ensemble.threads import map_on_threads
from downslope.estimators.inputs import Columns
from downslope.estimators.review.intervals import Spread
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.encoding.extents import Extents
from downslope.tables.encoding.typed import Typed
from downslope.tables.task.targets import Target, Values

_CHUNK_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Review:
    """What the validation rows showed, if there were any.

    Attributes:
        constant: The best guess that ignores the inputs: each class's share, or each output's mean.
        importances: For each of the user's columns.
        spread: How far a regressor's answers may be out.
    """

    scores: dict[str, float] = field(default_factory=dict)
    constant: np.ndarray | None = None
    constant_scores: dict[str, float] = field(default_factory=dict)
    importances: np.ndarray | None = None
    spread: Spread | None = None


@dataclass
class Model:
    """A fitted ensemble.

    Attributes:
        seed: Kept so that a warm start holds out the same rows.
        extents: Of the training rows. None in a model from a file of format 1.
        target_name: The name of `y`, if it had one.
        members: In the order of their folds.
    """

    columns: Columns
    encoder: Encoder
    target: Target
    seed: int
    extents: Extents | None
    target_name: Hashable = None
    members: list[Member] = field(default_factory=list)
    review: Review = field(default_factory=Review)

    def folds(self) -> list[list[Member]]:
        """Return the members of each fold."""
        return [list(members) for _, members in groupby(self.members, lambda member: member.fold)]

    def lacks(self, what: str) -> str:
        """Say why the model cannot give something that comes from its review."""
        if self.extents is None:
            return f"This model was saved by an earlier version of Downslope, and needs refitting to give {what}."
        return (
            f"This model held out too few rows to give {what}, or has since been through partial_fit. "
            "It needs refitting with early_stopping=True on more rows, or with X_val and y_val."
        )

    def predictions(self, table: Typed, workers: int) -> np.ndarray:
        """Return probabilities or encoded values."""
        folds = self.folds()
        return self.by_chunks(lambda chunk: self.predictions_of(folds, self.encoder.transform(chunk)), table, workers)

    def predictions_of(self, folds: list[list[Member]], encoded: Any) -> np.ndarray:
        """Return what some of the folds make of encoded rows.

        Within a fold, outputs are blended as they were calibrated. Between folds it is the probabilities that are
        averaged, so that no one fold's overconfidence carries the rest.
        """
        return np.mean([self.target.predictions(self._blend(fold, encoded)) for fold in folds], axis=0)

    def spread(self) -> Spread:
        """Return what is known of a regressor's errors, or say why nothing is."""
        if self.review.spread is None:
            raise ValueError(self.lacks("intervals"))
        return self.review.spread

    def intervals(self, table: Typed, coverage: float, workers: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a matrix of low ends and one of high ends."""
        assert isinstance(self.target, Values)
        spread = self.spread()
        below, above = spread.multiples(coverage)

        def ends(chunk: Typed) -> np.ndarray:
            values = self.target.estimates(self.predictions(chunk, 1), self.target.trend.effects(chunk))
            errors = spread.errors(self.encoder.transform(chunk), values)
            return np.stack([values + below * errors, values + above * errors], axis=1)

        low, high = self.by_chunks(ends, table, workers).transpose(1, 0, 2)
        return np.maximum(low, self.target.floor), high

    def by_chunks(self, job: Callable[[Typed], np.ndarray], table: Typed, workers: int) -> np.ndarray:
        """Return a job's results for all the rows, of which only a few need be encoded at a time."""
        step = max(_CHUNK_VALUES // self.encoder.width, 256)
        chunks = [slice(start, start + step) for start in range(0, max(table.shape[0], 1), step)]
        return np.concatenate(map_on_threads(lambda rows: job(table.take(rows)), chunks, workers))

    def _blend(self, members: list[Member], encoded: Any) -> np.ndarray:
        logits = np.zeros((encoded.shape[0], self.target.outputs))
        for member in members:
            if member.weight:
                logits += member.weight * member.logits(encoded).astype(np.float64)
        return logits
