"""The straight lines that a target follows, which carry on past the training range where a network would level off."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from downslope.tables.encoding.encoder import stays_sparse
from downslope.tables.encoding.extents import Extents
from downslope.tables.encoding.typed import YEAR, Typed

# A line goes on for this many times the training range, and then stays level. A date's goes on for at least so long.
_REACH, _DATE_REACH = 2.0, 1.5 * YEAR
# A value this many reaches out is a slip, and counts as the end of the range.
_SLIP = 10.0

_FEWEST_ROWS, _SAMPLE_ROWS = 8, 4000
_FEWEST_VALUES = 4
_MEMORY = 0.05  # of the range: how far a level is taken to last
_MOST_COLUMNS, _MOST_OUTPUTS = 1000, 32
_MOST_CANDIDATES, _MOST_TERMS, _MOST_LEVELS = 100, 24, 12
# In standard errors: the effect that is worth allowing for, and the slope that is worth carrying on.
_NOTICEABLE, _CLEAR = 3.0, 6.0
# A column with less of its variance than this to itself only repeats the columns already chosen.
_OWN_VARIANCE = 0.25


@dataclass(frozen=True)
class TrendLine:
    """One output's slope along one column.

    Attributes:
        center: Where its effect is zero, as it is for a gap.
        low, high: The training range, without any wild values.
        below, above: How far the line goes on past each end.
        wander: The deviation of the output's local level from the line, in training.
    """

    column: int
    output: int
    slope: float
    center: float
    low: float
    high: float
    below: float
    above: float
    wander: float

    def __post_init__(self) -> None:
        whole = isinstance(self.column, int) and isinstance(self.output, int) and min(self.column, self.output) >= 0
        if not (whole and np.isfinite(astuple(self)).all()):
            raise ValueError("a trend is impossible")

    def effect(self, values: np.ndarray) -> np.ndarray:
        """Return what the column adds to the output."""
        inside = np.minimum(np.maximum(values, self.low), self.high)
        beyond = values - inside
        followed = np.minimum(np.maximum(beyond, -self.below), self.above)
        followed[np.abs(beyond) > _SLIP * max(self.below, self.above)] = 0
        return np.where(np.isnan(values), 0, self.slope * (inside + followed - self.center))

    def doubt(self, values: np.ndarray) -> np.ndarray:
        """Return how far the output may stray from the line past the range, if it wanders there as it did within.

        It soon leaves its last level for another, and the slope itself may be out by two such levels over the range.
        """
        beyond = np.nan_to_num(np.abs(values - values.clip(self.low, self.high)))
        ranges = np.minimum(beyond, _SLIP * max(self.below, self.above)) / (self.high - self.low)
        return self.wander * np.sqrt(2 * np.minimum(ranges / _MEMORY, 1) + np.square(2 * ranges))


@dataclass(frozen=True)
class Trend:
    """Lines along some of a table's dates and numbers. The networks learn only what these leave unexplained."""

    lines: tuple[TrendLine, ...] = ()

    @classmethod
    def learn(cls, table: Typed, y: np.ndarray) -> Self:
        """Find the columns that each output follows steadily, once the others are allowed for."""
        rows, y = table.shape[0], y.reshape(len(y), -1)
        if rows < _FEWEST_ROWS or table.shape[1] > _MOST_COLUMNS or y.shape[1] > _MOST_OUTPUTS or stays_sparse(table):
            return cls()
        sample = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]
        part, categories = table.take(sample), table.categories
        quantities = {j: _tamed(part.quantity(j)) for j in range(table.shape[1]) if j not in categories}
        controls = _controls(part, quantities)
        lines = []
        for output, target in enumerate(y[sample].T):
            for column, slope, wander, ends in _steady_slopes(quantities, controls, target, table.dates):
                values = _tamed(table.quantity(column))
                low, high = float(values.min()), float(values.max())
                reach = max(_REACH * (high - low), _DATE_REACH if column in table.dates else 0)
                below, above = (reach if steady else 0.0 for steady in ends)
                lines.append(TrendLine(column, output, slope, float(values.mean()), low, high, below, above, wander))
        return cls(tuple(lines))

    def effects(self, table: Typed) -> np.ndarray | None:
        """Return a column for each line, or None if there are none."""
        if not self.lines:
            return None
        return np.array([line.effect(table.quantity(line.column)) for line in self.lines]).T

    def doubts(self, table: Typed, outputs: int) -> np.ndarray:
        """Return each output's deviation from the trend that held-out rows, all within the range, could not show."""
        doubts = np.array([line.doubt(table.quantity(line.column)) for line in self.lines])
        return self.combined(doubts.reshape(len(self.lines), table.shape[0]).T, outputs, np.hypot)

    def ranges(self, extents: Extents) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's low and high end, past which only a line should change the prediction."""
        low, high = extents.low.copy(), extents.high.copy()
        for line in self.lines:
            low[line.column], high[line.column] = line.low, line.high
        return low, high

    def combined(self, effects: np.ndarray, outputs: int, operation: np.ufunc) -> np.ndarray:
        """Return the sum, or the like, of each output's columns."""
        result = np.full((len(effects), outputs), operation.identity, np.float64)
        for line, effect in zip(self.lines, effects.T, strict=True):
            result[:, line.output] = operation(result[:, line.output], effect)
        return result


def _tamed(values: np.ndarray) -> np.ndarray:
    """Return values with the wild ones moved to the ends of the others, and gaps to the mean."""
    distinct = np.unique(values[np.isfinite(values)])
    if not len(distinct):
        return np.zeros(len(values))
    trimmed = min(1 + len(distinct) // 100, (len(distinct) - 1) // 4)
    low, high = distinct[trimmed], distinct[-1 - trimmed]
    usual = distinct[np.maximum(low - distinct, distinct - high) <= 5 * (high - low)]
    values = values.clip(usual[0], usual[-1])
    return np.where(np.isnan(values), np.nanmean(values), values)


def _controls(table: Typed, quantities: dict[int, np.ndarray]) -> list[np.ndarray]:
    """Return what else may explain the target: common levels, and the seasons where they come round again."""
    controls = []
    for labels in table.categories.values():
        common = np.argsort(-np.bincount(labels.codes.astype(np.intp) + 1))[:_MOST_LEVELS] - 1
        controls += [(labels.codes == code).astype(np.float64) for code in common]
    for j in table.dates:
        if np.ptp(quantities[j]) > 1.25 * YEAR:
            angle = 2 * np.pi * quantities[j] / YEAR
            controls += [wave(turns * angle) for turns in (1, 2) for wave in (np.sin, np.cos)]
    return controls


def _steady_slopes(
    quantities: dict[int, np.ndarray], controls: list[np.ndarray], y: np.ndarray, dates: list[int]
) -> Iterator[tuple[int, float, float, list[bool]]]:
    """Yield each column with a clear slope, the slope, the wander, and whether half of it holds at each end."""
    target, target_length = _unit(y)
    units = [_unit(values) for values in (*quantities.values(), *controls)]
    columns = list(quantities)
    terms = np.array([unit for unit, _ in units])
    chosen = _forward_selection(terms, target, first=[columns.index(j) for j in dates])
    if not chosen:
        return
    terms = terms[chosen]
    slopes, errors = _regression(terms, target)
    residuals = target - np.einsum("a,an->n", slopes, terms)
    for k, place in enumerate(chosen):
        if place >= len(columns) or abs(slopes[k]) <= _CLEAR * errors[k]:
            continue
        ends = []
        for rows in _outer_thirds(terms[k]):
            end_slopes, end_errors = _regression(terms[:, rows], target[rows])
            at_most = end_slopes[k] * np.sign(slopes[k]) + end_errors[k]
            ends.append(bool(at_most > abs(slopes[k]) / 2))
        if any(ends):
            _, length = units[place]
            along_column = np.argsort(terms[k], kind="stable")
            slope, wander = slopes[k] / length, _wander(residuals[along_column])
            yield columns[place], float(slope * target_length), float(wander * target_length), ends


def _wander(residuals: np.ndarray) -> float:
    """Return the deviation of the part of ordered residuals that neighbours share, as noise is not."""
    shared = residuals.var() - np.diff(residuals).var() / 2
    return float(np.sqrt(max(shared, 0)))


def _regression(terms: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least-squares slopes and their standard errors."""
    terms, y = terms - terms.mean(axis=1, keepdims=True), y - y.mean()
    inverse = np.linalg.inv(np.einsum("an,bn->ab", terms, terms) + 1e-12 * np.eye(len(terms)))
    slopes = inverse @ np.einsum("an,n->a", terms, y)
    residuals = y - np.einsum("a,an->n", slopes, terms)
    variance = np.square(residuals).sum() / max(len(y) - len(terms) - 1, 1)
    return slopes, np.sqrt(variance * np.abs(inverse.diagonal()))


def _forward_selection(terms: np.ndarray, y: np.ndarray, first: list[int]) -> list[int]:
    """Choose terms of length 1, each the one that explains most of what the others leave, but those in `first` first.

    Dates go first because a year or a counter beside one would otherwise take its trend. This avoids BLAS, whose
    threads would go on spinning while the networks train.
    """
    strength = np.abs(np.einsum("an,n->a", terms, y))
    strength[first] = np.inf
    candidates = np.argsort(-strength, kind="stable")[:_MOST_CANDIDATES]
    rest = terms[candidates]
    chosen: list[int] = []
    while len(chosen) < min(_MOST_TERMS, len(y) // 4):
        own = np.einsum("an,an->a", rest, rest)
        gains = np.where(own > _OWN_VARIANCE, np.einsum("an,n->a", rest, y) ** 2 / (own + 1e-12), 0)
        noise = max(np.square(y).sum(), 1e-12) / (len(y) + _NOTICEABLE**2)
        noticeable = gains > _NOTICEABLE**2 * noise
        if not noticeable.any():
            break
        preferred = noticeable & np.isin(candidates, first)
        best = np.argmax(gains * (preferred if preferred.any() else noticeable))
        direction = rest[best] / np.sqrt(own[best])
        y = y - (y * direction).sum() * direction
        rest -= np.einsum("an,n->a", rest, direction)[:, None] * direction
        chosen.append(int(candidates[best]))
    return chosen


def _outer_thirds(x: np.ndarray) -> list[np.ndarray]:
    """Mark the rows with the lowest third of the distinct values, and the highest, if values are enough for a trend."""
    distinct = np.unique(x)
    third = -(-len(distinct) // 3)
    return [x <= distinct[third - 1], x >= distinct[-third]] if len(distinct) >= _FEWEST_VALUES else []


def _unit(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return centred values at length 1, or zeros if they are constant, and the length that they had."""
    if not (extent := np.ptp(values)):
        return np.zeros(len(values)), 0.0
    centred = (values - values.mean()) / extent  # dividing keeps squares in range
    length = np.sqrt(np.square(centred).sum())
    return centred / length, float(length * extent)
