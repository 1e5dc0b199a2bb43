"""Quantities as a network learns them, and its outputs in their own units."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import kl_div

from downslope.notes import Note
from downslope.tables.encoding.typed import Typed
from downslope.tables.task.trend import Trend

# A value this many times the range of the others beyond them is a slip of the pen, not a heavy tail.
_WILD = 100
_LEAST_FACTOR = 0.1
_LARGEST_LOGARITHM = 30.0


@dataclass(frozen=True, eq=False)
class Values:
    """One quantity or several. A network sees what the trend leaves of them, with mean 0 and deviation 1.

    Attributes:
        floor: Each output's least possible value: 0, or minus infinity.
    """

    mean: np.ndarray
    scale: np.ndarray
    floor: np.ndarray
    trend: Trend = field(default_factory=Trend)
    loss = "squared_error"

    @classmethod
    def learn(cls, y: np.ndarray, scaled: bool = True) -> Self:
        """Measure a vector of values, or a matrix with a column for each output."""
        y = np.asarray(y, np.float64).reshape(len(y), -1)
        mean, scale = _mean_and_spread(y) if scaled else (np.zeros(y.shape[1]), np.ones(y.shape[1]))
        return cls(mean, scale, np.zeros(y.shape[1])).allowing(y)

    def allowing(self, y: np.ndarray) -> Self:
        """Return the target with no floor under the outputs that are negative anywhere in `y`."""
        return replace(self, floor=np.where(self._matrix(y).min(axis=0) < 0, -np.inf, self.floor))

    def following(self, table: Typed, y: np.ndarray) -> Self:
        """Return the target with the trend that it has in these training rows, and the scale of what is left."""
        trend = Trend.learn(table, y)
        if (effects := trend.effects(table)) is None:
            return self
        mean, scale = _mean_and_spread(self._matrix(y) - trend.combined(effects, self.outputs, np.add))
        return replace(self, mean=mean, scale=np.minimum(scale, self.scale), trend=trend)

    @property
    def outputs(self) -> int:
        return len(self.mean)

    @property
    def could_be_amounts(self) -> bool:
        return bool((self.floor == 0).all() and (self.mean > 0).all())

    def standardised(self, y: np.ndarray) -> np.ndarray:
        """Return a matrix of values near zero, with the trend left in."""
        return (self._matrix(y) - self.mean) / self.scale

    def encode(self, y: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """Return a float32 matrix with a column for each output. `effects` are the trend's, for the same rows."""
        return ((self._matrix(y) - self._expected(effects)) / self.scale).astype(np.float32)

    def exposure(self, effects: np.ndarray | None) -> np.ndarray | None:
        """Return the weights that make up for `encode` having shrunk some rows' errors more than others', if it has."""
        return None

    def constant(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return each output's mean."""
        return np.average(y, axis=0, weights=weight)

    starting_outputs = constant

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the encoded values that a network's outputs stand for."""
        return outputs

    def estimates(self, encoded: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """Return a matrix in the target's units."""
        return np.maximum(encoded * self.scale + self._expected(effects), self.floor)

    def decode(self, encoded: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """Return values in the target's units: a vector if there is one output."""
        values = self.estimates(encoded, effects)
        return values[:, 0] if self.outputs == 1 else values

    def losses(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each row's squared error, in units of the scale."""
        return np.square((values - y) / self.scale).mean(axis=1)

    def scores(self, values: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> dict[str, float]:
        """Return the root mean squared error."""
        squares = np.square((values - self._matrix(y)) / self.scale)
        errors = np.sqrt(np.average(squares, axis=0, weights=weight)) * self.scale
        return {"rmse": float(errors.mean())}

    def misfit(self, values: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> float:
        """Return minus twice the log likelihood of a row, less a constant, if errors have the variance that fits."""
        variances = self._variances(values, y, weight) + 1e-12
        return float(np.average(np.log(variances).mean(axis=1), weights=weight))

    def _variances(self, values: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """In units of the scale, and the same for every row."""
        squares = np.square((values - y) / self.scale)
        return np.broadcast_to(np.average(squares, axis=0, weights=weight), y.shape)

    def _expected(self, effects: np.ndarray | None) -> np.ndarray:
        return self.mean if effects is None else self.mean + self.trend.combined(effects, self.outputs, np.add)

    def _matrix(self, y: np.ndarray) -> np.ndarray:
        y = y.reshape(len(y), -1)
        check_columns(y, (self.outputs,))
        return y


class Amounts(Values):
    """Counts, prices or claims, whose errors grow with them. A network gives the logarithm of a multiple of the trend.

    The Poisson loss is least at the mean whatever the distribution, which squared error on logarithms is not.
    """

    loss = "poisson"

    @classmethod
    def of(cls, values: Values) -> Self:
        """Return the same target, to be learned in this way."""
        return cls(np.where(values.mean > 0, values.mean, 1), values.scale, np.zeros(values.outputs), values.trend)

    def allowing(self, y: np.ndarray) -> Self:
        """Refuse negative values."""
        if (least := y.min()) < 0:
            raise ValueError(
                f"y holds {least:g}, and the Poisson loss takes no negative values. "
                'Fit a new model with loss="squared_error".'
            )
        return self

    def encode(self, y: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        return (self._matrix(y) / self._expected(effects)).astype(np.float32)

    def exposure(self, effects: np.ndarray | None) -> np.ndarray | None:
        return None if effects is None else (self._expected(effects) / self.mean).mean(axis=1)

    def starting_outputs(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        return np.log(self.constant(y, weight) + 1e-6)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(outputs, _LARGEST_LOGARITHM))

    def estimates(self, encoded: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        return encoded * self._expected(effects)

    def _variances(self, values: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """In proportion to each row's mean."""
        values, y = values / self.scale, y / self.scale
        return values * np.average(2 * kl_div(y, values), axis=0, weights=weight)

    def _expected(self, effects: np.ndarray | None) -> np.ndarray:
        """Each line gives a factor, so that a single one is followed exactly as it is in `Values`."""
        if effects is None:
            return self.mean
        means = self.mean[[line.output for line in self.trend.lines]]
        factors = np.maximum(1 + effects / means, _LEAST_FACTOR)
        return self.mean * self.trend.combined(factors, self.outputs, np.multiply)


def without_wild_values(y: np.ndarray) -> tuple[np.ndarray, list[Note]]:
    """Pull in the odd value so far from the others that squared error would attend to nothing else."""
    columns = np.array(y, np.float64).reshape(len(y), -1)
    notes = []
    for column in columns.T:
        if len(distinct := np.unique(column)) < 20:
            continue
        trimmed = 1 + len(distinct) // 100
        low, high = distinct[trimmed], distinct[-1 - trimmed]
        wild = np.maximum(low - column, column - high) > _WILD * (high - low)
        if wild.any():
            text = (
                f"{wild.sum()} of the target's values, such as {column[wild][0]:g}, lie wildly outside the usual "
                f"{low:g} to {high:g}, and were pulled in. If they are real, model the target's logarithm."
            )
            notes.append(Note("wild", text))
            column[:] = column.clip(column[~wild].min(), column[~wild].max())
    return columns.reshape(y.shape), notes


def _mean_and_spread(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = y.mean(axis=0)
    unit = np.abs(y - mean).max(axis=0)  # dividing by it keeps squares in range
    unit[unit == 0] = 1
    spread = unit * ((y - mean) / unit).std(axis=0)
    return mean, np.where(spread > 0, spread, np.maximum(np.abs(mean), 1))


def check_columns(y: np.ndarray, expected: tuple[int, ...]) -> None:
    """Refuse a target whose rows have another shape."""
    if y.shape[1:] != expected:
        raise ValueError(f"y has shape {y.shape}, but this model was set up for {(len(y), *expected)}.")
