"""All that fitting learns, and the way from a table to the ensemble's outputs."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from downslope.estimators.ensemble.member import Member
from downslope.estimators.ensemble.threads import map_on_threads
from downslope.estimators.inputs import Columns
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.task.targets import Target

_CHUNK_VALUES = 2**18


@dataclass(frozen=True)
class Model:
    """A fitted ensemble.

    Attributes:
        members: In the order of their folds.
        seed: Kept so that a warm start holds out the same rows.
        scores: On the rows that were validated on, if there were any.
    """

    columns: Columns
    encoder: Encoder
    target: Target
    seed: int
    members: list[Member] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)

    def folds(self) -> list[list[Member]]:
        """Return the members of each fold."""
        return [list(members) for _, members in groupby(self.members, lambda member: member.fold)]

    def predictions(self, table: Any, workers: int) -> np.ndarray:
        """Return probabilities or standardised values, encoding only a few rows at a time.

        Within a fold, outputs are blended as they were calibrated. Between folds it is the probabilities that are
        averaged, so that no one fold's overconfidence carries the rest.
        """
        folds, encode = self.folds(), self.encoder.reader(table)

        def predict(rows: slice) -> np.ndarray:
            encoded = encode(rows)
            return np.mean([self.target.predictions(self._blend(fold, encoded)) for fold in folds], axis=0)

        step = max(_CHUNK_VALUES // self.encoder.width, 256)
        chunks = [slice(start, start + step) for start in range(0, max(table.shape[0], 1), step)]
        return np.concatenate(map_on_threads(predict, chunks, workers))

    def _blend(self, members: list[Member], encoded: Any) -> np.ndarray:
        logits = np.zeros((encoded.shape[0], self.target.outputs))
        for member in members:
            if member.weight:
                logits += member.weight * member.logits(encoded).astype(np.float64)
        return logits
