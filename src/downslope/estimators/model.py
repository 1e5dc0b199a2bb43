"""All that fitting learns, and the way from a table to the ensemble's outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope.estimators.inputs import Columns
from downslope.estimators.member import Member
from downslope.estimators.targets import Target
from downslope.estimators.threads import map_on_threads
from downslope.tables.encoding import Encoder

_CHUNK_VALUES = 2**18


@dataclass(frozen=True)
class Model:
    """A fitted ensemble. `seed` is kept so that a warm start holds out the same rows."""

    columns: Columns
    encoder: Encoder
    target: Target
    members: list[Member]
    seed: int

    def logits(self, table: Any, workers: int) -> np.ndarray:
        """Return the blend of the networks' outputs, encoding only a few rows at a time."""
        voting = [member for member in self.members if member.weight]
        logits = np.zeros((table.shape[0], self.target.outputs))
        encode = self.encoder.reader(table)

        def predict(rows: slice) -> None:
            encoded = encode(rows)
            for member in voting:
                logits[rows] += member.weight * member.logits(encoded).astype(np.float64)

        step = max(_CHUNK_VALUES // self.encoder.width, 256)
        map_on_threads(predict, [slice(start, start + step) for start in range(0, len(logits), step)], workers)
        return logits
