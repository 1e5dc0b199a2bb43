"""Boosted symmetric trees: gradient descent on the outputs themselves, a tree for each step."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from downslope.kernels.runtime.compiling import entry_point
from downslope.kernels.runtime.lanes import lane_count
from downslope.kernels.runtime.pointers import address_of, aligned_zeros
from downslope.network.passes.losses import loss_kind
from downslope.network.trees.boosting import DEPTH, LEAVES, Growth, TreeArrays, grow_trees, sweep_trees
from downslope.settings import Count, Positive, require

_SINGLE = np.dtype(np.float32)
_LANES = lane_count(_SINGLE)
_CUTS = 256
_SAMPLE_ROWS = 10_000
# Values closer than this may differ only by rounding, which need not be the same in predicting.
_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose outputs are summed, from `start`.

    Attributes:
        features, cuts: For each tree and level, the question: is this feature above this cut?
        values: For each tree, output and leaf.
    """

    inputs: int
    start: np.ndarray
    features: np.ndarray
    cuts: np.ndarray
    values: np.ndarray

    def __post_init__(self) -> None:
        count, outputs = len(self.features), len(self.start)
        parts = self.start, self.features, self.cuts, self.values
        shapes = (outputs,), (count, DEPTH), (count, DEPTH), (count, outputs, LEAVES)
        kinds = _SINGLE, np.int64, _SINGLE, _SINGLE
        if not (
            all(
                (part.shape, part.dtype) == (shape, kind) and part.flags.c_contiguous and np.isfinite(part).all()
                for part, shape, kind in zip(parts, shapes, kinds, strict=True)
            )
            and ((self.features >= 0) & (self.features < self.inputs)).all()
        ):
            raise ValueError("the trees do not hold together")

    @classmethod
    def blank(cls, inputs: int, outputs: int, count: int) -> Self:
        """Return trees that add nothing."""
        features, cuts = np.zeros((count, DEPTH), np.int64), np.zeros((count, DEPTH), _SINGLE)
        return cls(inputs, np.zeros(outputs, _SINGLE), features, cuts, np.zeros((count, outputs, LEAVES), _SINGLE))

    @classmethod
    def joined(cls, start: np.ndarray, forests: list["Forest"]) -> Self:
        """Return all the trees of several forests."""
        parts = (np.concatenate([getattr(f, name) for f in forests]) for name in ("features", "cuts", "values"))
        return cls(forests[0].inputs, start.astype(_SINGLE), *parts)

    def trees(self) -> TreeArrays:
        """Describe the trees to compiled code."""
        addresses = map(address_of, (self.features, self.cuts, self.values))
        return TreeArrays(len(self.features), len(self.start), *addresses)

    def logits(self, X: np.ndarray) -> np.ndarray:
        """Return the outputs for a matrix of features."""
        if X.shape[1] != self.inputs:
            raise ValueError(f"X has {X.shape[1]} columns, but the trees take {self.inputs}.")
        panels, outputs, trees = _in_panels(X), len(self.start), self.trees()
        logits = _vectors(len(panels) * outputs)
        sweep = entry_point(sweep_trees, _SINGLE)
        sweep(address_of(trees), address_of(panels), len(panels), self.inputs, address_of(logits))
        by_row = logits.reshape(len(panels), outputs, _LANES).transpose(0, 2, 1)
        return by_row.reshape(-1, outputs)[: len(X)] + self.start


class Boosting(NamedTuple):
    """How trees are grown.

    Attributes:
        rate: The share of a Newton step that each takes.
        prior: Pulls each leaf towards zero, as if by this many more rows.
        tried: How many features each may ask about, drawn with their `odds`.
    """

    loss: str
    rate: float
    prior: float
    tried: int
    odds: np.ndarray
    seed: int


class Grower:
    """Grows trees on some rows, a few at a call. `y` has a column for each output, even for classes."""

    def __init__(self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, start: np.ndarray, boosting: Boosting) -> None:
        has_rows = X.size and len(X) == len(y) == len(weight)
        if not has_rows or len(boosting.odds) != X.shape[1]:
            raise ValueError("Trees need some rows, with a target and a weight for each, and odds for each feature.")
        require(Count, tried=boosting.tried)
        require(Positive, prior=boosting.prior)
        self._cuts, self._outputs = _cuts(X[:: 1 + len(X) // _SAMPLE_ROWS]), y.shape[1]
        self._odds, self._random = boosting.odds, np.random.default_rng(boosting.seed)
        tried, panels = min(boosting.tried, X.shape[1]), -(-len(X) // _LANES)
        self._job = job = Growth(panels=panels, inputs=X.shape[1], tried=tried, rate=boosting.rate)
        job.loss, job.prior = loss_kind(boosting.loss, y.shape[1]), boosting.prior
        # A probability curves less than a value does.
        job.least_curvature = boosting.prior / (3 if boosting.loss.endswith("cross_entropy") else 1)
        self._memory = {
            "X": _in_panels(X),
            "y": _in_panels(y),
            "weights": _in_panels(weight[:, None] / weight.mean()),
            "logits": _in_panels(np.broadcast_to(start, y.shape)),
            "residuals": _vectors(panels * y.shape[1]),
            "curvatures": _vectors(panels * y.shape[1]),
            "mixed": _vectors(panels),
            "leaves": _vectors(panels),
            "nodes": np.zeros(2 * panels * _LANES, np.int64),
            "sums": _vectors(LEAVES * (tried + 1)),
            "spare": _vectors(LEAVES + y.shape[1]),
        }
        for name, array in self._memory.items():
            setattr(job, name, address_of(array))

    def grow(self, count: int) -> Forest:
        """Return the next trees. Each tries a few features, at cuts spread evenly over their values."""
        job, random = self._job, self._random
        arrivals = random.exponential(size=(count, job.inputs)) / self._odds  # a draw without replacement
        features = np.argsort(arrivals)[:, : job.tried].copy()
        places = (np.arange(_LANES) + random.random((count, job.tried, 1))) * (_CUTS / _LANES)
        cuts = _vectors(count * job.tried)
        cuts[:] = self._cuts[features[..., None], places.astype(int).clip(max=_CUTS - 1)].ravel()
        directions = random.normal(size=(count, self._outputs)).astype(_SINGLE)
        forest = Forest.blank(job.inputs, self._outputs, count)
        job.trees = forest.trees()
        job.features, job.cuts, job.directions = map(address_of, (features, cuts, directions))
        entry_point(grow_trees, _SINGLE)(address_of(job))
        return forest


def _cuts(X: np.ndarray) -> np.ndarray:
    """Return for each feature a sorted row of points that lie between its distinct values."""
    cuts = np.zeros((X.shape[1], _CUTS), _SINGLE)
    for row, feature in zip(cuts, X.T, strict=True):
        values = np.unique(feature)
        apart = np.diff(values) > _ROUNDING * (1 + np.abs(values[1:]))
        if len(middles := ((values[:-1] + values[1:]) / 2)[apart]):
            row[:] = middles[np.arange(_CUTS) * len(middles) // _CUTS]
    return cuts


def _vectors(count: int) -> np.ndarray:
    return aligned_zeros(count * _LANES, _SINGLE)


def _in_panels(matrix: np.ndarray) -> np.ndarray:
    rows, columns = matrix.shape
    count = -(-rows // _LANES)
    padded = np.zeros((count * _LANES, columns), _SINGLE)
    padded[:rows] = matrix
    panels = _vectors(count * columns).reshape(count, columns, _LANES)
    panels[...] = padded.reshape(count, _LANES, columns).transpose(0, 2, 1)
    return panels
