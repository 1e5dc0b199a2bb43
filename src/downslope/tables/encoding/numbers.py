"""Columns of numbers as a network likes them: scaled so that outliers cannot dominate, and spread over bins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

Order = Literal["C", "F"]

# Scaled values approach this bound smoothly, however wild they are.
_BOUND = 3.0
# A ramp is lower than the value beside it, so that a network tries the smooth explanation first.
RAMP_HEIGHT = 0.5
_LARGEST = 1e18  # its square fits in float32


@dataclass(frozen=True, eq=False)
class Numbers:
    """Turns each column into its scaled value, some ramps, and a flag if it had gaps in training.

    A ramp rises linearly across one quantile bin, and is flat on either side (Gorishniy et al., 2022,
    arXiv:2203.05556). A gap takes the column's median.

    Attributes:
        center, scale: Per column.
        ramp_columns, ramp_starts, ramp_slopes: Per ramp, in scaled units.
        gap_columns: The columns that have a flag.
        means: Per output, subtracted last.
        squashed: Whether values are bounded.
        limits: Per column, the least value that is told apart, and in a second row the greatest.
        varied: Per column, whether training showed more than one value, and so gave it a scale.
    """

    center: np.ndarray
    scale: np.ndarray
    ramp_columns: np.ndarray
    ramp_starts: np.ndarray
    ramp_slopes: np.ndarray
    gap_columns: np.ndarray
    means: np.ndarray
    squashed: bool
    limits: np.ndarray
    varied: np.ndarray

    def __post_init__(self) -> None:
        columns, ramps = len(self.center), len(self.ramp_columns)
        floats = self.center, self.scale, self.ramp_starts, self.ramp_slopes, self.means
        sizes = columns, columns, ramps, ramps, columns + ramps + len(self.gap_columns)
        if not (
            all(a.shape == (size,) and np.isfinite(a).all() for a, size in zip(floats, sizes, strict=True))
            and all(
                a.ndim == 1 and a.dtype.kind == "i" and ((a >= 0) & (a < columns)).all()
                for a in (self.ramp_columns, self.gap_columns)
            )
            and (self.scale > 0).all()
            and (self.limits.shape, self.varied.shape, self.varied.dtype) == ((2, columns), (columns,), bool)
            and (self.limits[0] <= self.limits[1]).all()
        ):
            raise ValueError("the encoding of numbers does not hold together")

    @classmethod
    def learn(cls, values: np.ndarray, bins: int, scaled: bool = True) -> Self:
        """Fit to a float64 matrix with NaN for gaps. Unless `scaled`, values pass through as they are."""
        columns = values.shape[1]
        center, scale = np.zeros(columns), np.ones(columns)
        ramps = [np.empty((3, 0))]
        gaps, varied = np.isnan(values), np.full(columns, not scaled)
        for j in range(columns if scaled else 0):
            if len(known := np.sort(values[~gaps[:, j], j])):
                center[j], scale[j] = _center_and_scale(known)
                varied[j] = known[0] < known[-1]
                edges = _bin_edges(_standardise(known, center[j], scale[j]), bins)
                starts, slopes = edges[:-1], RAMP_HEIGHT / np.diff(edges)
                ramps.append(np.array([np.full(len(starts), j), starts, slopes]))
        ramp_columns, starts, slopes = np.hstack(ramps)
        gap_columns = np.flatnonzero(gaps.any(axis=0))
        means = np.zeros(columns + len(starts) + len(gap_columns), np.float32)
        starts, slopes = starts.astype(np.float32), slopes.astype(np.float32)
        ramp_columns, limits = ramp_columns.astype(np.int64), no_limits(columns)
        numbers = cls(center, scale, ramp_columns, starts, slopes, gap_columns, means, scaled, limits, varied)
        if scaled:
            means += numbers.encode(values[:: 1 + len(values) // 4096]).mean(axis=0)
        return numbers

    @cached_property
    def sources(self) -> np.ndarray:
        """The column that each output comes from."""
        return np.concatenate([np.arange(len(self.center)), self.ramp_columns, self.gap_columns])

    def encode(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return the float32 outputs for a matrix of values."""
        z, gaps = self.standardised(values)
        ramps = z.take(self.ramp_columns, axis=1)
        ramps -= self.ramp_starts
        ramps *= self.ramp_slopes
        ramps.clip(0, RAMP_HEIGHT, out=ramps)
        outputs = np.concatenate([self.bounded(z), ramps, gaps[:, self.gap_columns]], axis=1)
        return np.subtract(outputs, self.means, out=outputs if out is None else out)

    def leaves_alone(self, values: np.ndarray) -> bool:
        """Whether `encode` would give these values back: nothing is scaled, and none is a gap or huge."""
        if self.squashed or len(self.gap_columns):
            return False
        return values.dtype.kind != "f" or float(np.einsum("nc,nc->", values, values)) < _LARGEST**2

    def standardised(self, values: np.ndarray, order: Order = "C") -> tuple[np.ndarray, np.ndarray]:
        """Return scaled values, with zeros for gaps, and where those are."""
        z = _standardise(np.minimum(np.maximum(values, self.limits[0]), self.limits[1]), self.center, self.scale, order)
        gaps = np.isnan(z)
        z[gaps] = 0
        return z, gaps

    def bounded(self, z: np.ndarray) -> np.ndarray:
        """Return scaled values as a network reads them."""
        return z / np.sqrt(1 + np.square(z / _BOUND)) if self.squashed else z


def no_limits(columns: int) -> np.ndarray:
    """Return the `limits` that leave every value as it is."""
    return np.full((2, columns), [[-np.inf], [np.inf]])


def _standardise(values: np.ndarray, center: np.ndarray, scale: np.ndarray, order: Order = "C") -> np.ndarray:
    with np.errstate(over="ignore"):
        z = ((values - center) / scale).astype(np.float32, order=order)
    return z.clip(-_LARGEST, _LARGEST, out=z)


def _center_and_scale(ordered: np.ndarray) -> tuple[float, float]:
    """Return the median and the interquartile range, widened where a column is mostly one value."""
    last = len(ordered) - 1
    median = ordered[last // 2]
    distances = np.abs(ordered - median)
    moved = np.sort(distances[distances > 0])
    if not len(moved):
        return median, max(abs(median), 1.0)
    far = moved[int(0.95 * (len(moved) - 1))]
    spread = 2 * far * (np.minimum(distances, far) / far).std()
    return median, max(ordered[last - last // 4] - ordered[last // 4], spread)


def _bin_edges(ordered: np.ndarray, bins: int) -> np.ndarray:
    """Return quantiles in which one value, however often repeated, fills at most half a bin."""
    values, counts = np.unique(ordered, return_counts=True)
    if not bins or len(values) <= 2:
        return values[:1]
    filled = np.cumsum(np.minimum(counts, len(ordered) / bins / 2))
    edges = np.unique(values[np.searchsorted(filled, np.linspace(0, filled[-1], bins + 1))])
    return edges[np.r_[True, np.diff(edges) > 1 / _LARGEST]]
