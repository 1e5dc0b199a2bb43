"""All that fitting learns, and the way from a table to the ensemble's outputs."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from downslope.estimators.columns import Columns
from downslope.estimators.ensemble.member import Member
from downslope.estimators.ensemble.shortcut import Shortcut, Voter, has_shortcut
from downslope.estimators.ensemble.trees import Trees
from downslope.estimators.review.intervals import Spread
from downslope.notes import Note
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.encoding.extents import Extents
from downslope.tables.encoding.typed import Typed
from downslope.tables.task.targets import Classes, Target
from downslope.tables.task.values import Values
from downslope.tables.threads import map_on_threads
from downslope.tables.wording import listed

_CHUNK_VALUES, _SHORTCUT_ROWS = 2**18, 4096
_MANY_ROWS = 20
_FOLDS_PER_SHARE = 1.15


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
        trees: Part of every fold's blend, if there are any.
    """

    columns: Columns
    encoder: Encoder
    target: Target
    seed: int
    extents: Extents | None
    target_name: Hashable = None
    members: list[Member] = field(default_factory=list)
    review: Review = field(default_factory=Review)
    trees: Trees | None = None
    _shortcut: Shortcut | None = field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shortcut": None}  # it holds addresses

    def folds(self) -> list[list[Member]]:
        """Return the members of each fold."""
        return [list(members) for _, members in groupby(self.members, lambda member: member.fold)]

    def voting_folds(self) -> list[list[Voter]]:
        """Return what predicts. The less say that the main networks have beside the trees, the fewer need averaging."""
        folds = self.folds()
        if self.trees is None:
            return [[*fold] for fold in folds]
        weights = [member.weight for member in folds[0]]
        share = weights[0] / (self.trees.weight + sum(weights))
        needed = math.ceil(_FOLDS_PER_SHARE * len(folds) * share)
        return [[*fold, self.trees] for fold in folds[: max(needed, len(folds) - 2, 2)]]

    def lacks(self, what: str) -> str:
        """Say why the model cannot give something that comes from its review."""
        if self.extents is None:
            return f"This model was saved by an earlier version of Downslope, and needs refitting to give {what}."
        return (
            f"This model held out too few rows to give {what}, or has since been through partial_fit. "
            "It needs refitting with early_stopping=True on more rows, or with X_val and y_val."
        )

    def note_unknown_levels(self, table: Typed) -> Iterator[Note]:
        """Point out a column of a few levels that has none of them in many rows, as when it has been coded anew."""
        schema = self.columns.schema
        if schema is None or table.shape[0] < _MANY_ROWS:
            return
        for j, category in self.encoder.categories.items():
            if category.averages.size:
                continue
            names, known = table.columns[j].names, [level for level in category.levels if level is not None]
            if names and known and set(known).isdisjoint(names):
                name = schema.columns[j].name
                text = f"The column {name!r} has {listed(names, 3)}, and none of the levels that training saw"
                yield Note("levels", f"{text}: {listed(known, 3)}. Each counts as the average level.", (name,))

    def decisions(self, table: Typed, workers: int) -> np.ndarray:
        """Return labels, or values in the target's units."""
        if self._is_plain and isinstance(self.target, Classes):
            return self._of_plain_network(self.target.likeliest, table, workers)
        return self.target.decode(self.predictions(table, workers), self.target.trend.effects(table))

    def predictions(self, table: Typed, workers: int) -> np.ndarray:
        """Return probabilities or encoded values."""
        if self._is_plain:
            return self._of_plain_network(self._weighed, table, workers)
        folds = self.voting_folds()
        if not has_shortcut(self.encoder):
            return self.by_chunks(lambda rows: self.predictions_of(folds, self.encoder.transform(rows)), table, workers)
        voters = _voters(folds)
        if not (self._shortcut and self._shortcut.stands_for(voters)):
            self._shortcut = Shortcut(self.encoder, voters)
        logits = self._shortcut.logits
        return self.by_chunks(lambda rows: self._blend(folds, logits(rows)), table, workers, _SHORTCUT_ROWS)

    def predictions_of(self, folds: list[list[Voter]], encoded: Any) -> np.ndarray:
        """Return what some of the folds make of encoded rows."""
        return self._blend(folds, np.array([voter.logits(encoded) for voter in _voters(folds)], np.float64))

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
            doubts = self.target.trend.doubts(chunk, self.target.outputs)
            errors = np.hypot(spread.errors(self.encoder.transform(chunk), values), doubts)
            return np.stack([values + below * errors, values + above * errors], axis=1)

        low, high = self.by_chunks(ends, table, workers).transpose(1, 0, 2)
        return np.maximum(low, self.target.floor), high

    def by_chunks(self, job: Callable[[Typed], np.ndarray], table: Typed, workers: int, step: int = 0) -> np.ndarray:
        """Return a job's results for all the rows, given by default as many at a time as are cheap to encode."""
        step = step or max(_CHUNK_VALUES // self.encoder.width, 256)
        if table.shape[0] <= step:
            return job(table)
        chunks = [slice(start, start + step) for start in range(0, table.shape[0], step)]
        return np.concatenate(map_on_threads(lambda rows: job(table.take(rows)), chunks, workers))

    @property
    def _is_plain(self) -> bool:
        return self.encoder.numbers == "none" and len(self.members) == 1

    def _of_plain_network(self, finish: Callable[[np.ndarray], np.ndarray], table: Typed, workers: int) -> np.ndarray:
        """With little to encode and nothing to blend, the network's own threads share out the rows soonest."""
        [member], step = self.members, max(4 * _CHUNK_VALUES // self.encoder.width, 256)
        return self.by_chunks(lambda rows: finish(member.logits(self.encoder.transform(rows), workers)), table, 1, step)

    def _weighed(self, logits: np.ndarray) -> np.ndarray:
        return self.target.predictions(self.members[0].weight * logits.astype(np.float64))

    def _blend(self, folds: list[list[Voter]], logits: np.ndarray) -> np.ndarray:
        """Combine the outputs of the folds' `_voters`.

        Within a fold, outputs are blended as they were calibrated. Between folds it is the probabilities that are
        averaged, so that no one fold's overconfidence carries the rest.
        """
        by_voter = dict(zip(_voters(folds), logits, strict=True))
        blended = np.zeros((len(folds), *logits.shape[1:]))
        for total, fold in zip(blended, folds, strict=True):
            for voter in _voters([fold]):
                total += voter.weight * by_voter[voter]
        predictions = self.target.predictions(blended.reshape(-1, blended.shape[-1]))
        by_fold = predictions.reshape(len(folds), -1, predictions.shape[-1])
        return by_fold.sum(axis=0) / len(folds)


def _voters(folds: list[list[Voter]]) -> list[Voter]:
    """Return once each voter that has a say."""
    return list(dict.fromkeys(voter for fold in folds for voter in fold if voter.weight))
