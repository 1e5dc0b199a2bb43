"""A target as a network learns it, and a network's outputs in the target's own terms."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, kl_div, logit, softmax

from downslope.tables import MAX_CLASSES
from downslope.tables.encoding.typed import Typed
from downslope.tables.task.scores import row_losses, surprise
from downslope.tables.task.trend import Trend

# A value this many times the range of the others beyond them is a slip of the pen, not a heavy tail.
_WILD = 100
_LEAST_FACTOR = 0.1
_LARGEST_LOGARITHM = 30.0


@dataclass(frozen=True, eq=False)
class Classes:
    """Labels of any type. With `multilabel`, each class is a column of zeros and ones."""

    classes: np.ndarray
    multilabel: bool = False
    trend = Trend()

    def __post_init__(self) -> None:
        if not self.multilabel and len(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"The target has {len(self.classes):,} classes, and the limit is {MAX_CLASSES:,}. "
                "If it is a quantity, use regression."
            )

    @classmethod
    def learn(cls, y: np.ndarray) -> Self:
        """Find the classes in a vector of labels, or a matrix with a column for each."""
        if y.ndim == 2:
            return cls(np.arange(y.shape[1]), multilabel=True)
        return cls(pd.factorize(y, sort=True)[1].astype(y.dtype))

    @property
    def loss(self) -> str:
        return "binary_cross_entropy" if self.multilabel else "cross_entropy"

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.multilabel or len(self.classes) > 2 else 1

    def allowing(self, y: np.ndarray) -> Self:
        """Return the target for more rows, which cannot add a class."""
        return self

    def encode(self, y: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """Return class numbers, or for `multilabel` a matrix of zeros and ones."""
        _check_columns(y, (self.outputs,) if self.multilabel else ())
        if self.multilabel:
            return (y > 0).astype(np.float32)
        numbers = pd.Index(self.classes).get_indexer(y)
        if (numbers < 0).any():
            raise ValueError(
                f"y has the label {y[numbers < 0].tolist()[0]!r}, which is not among the model's classes: "
                f"{np.array2string(self.classes, threshold=12)}."
            )
        return numbers

    standardised = encode

    def exposure(self, effects: np.ndarray | None) -> None:
        """Classes follow no trend, so no row needs its weight made up."""

    def weights(self, class_weight: str | dict[Any, float], y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return each class's weight: from a dict by label, or else such as to balance encoded labels."""
        if self.multilabel:
            raise ValueError("class_weight does not apply to rows with several labels. Use sample_weight.")
        if isinstance(class_weight, str):
            totals = np.bincount(y, weight, len(self.classes))
            return totals.mean() / np.where(totals > 0, totals, totals.mean())
        weights = np.array([class_weight.get(label, np.nan) for label in self.classes.tolist()], np.float64)
        # A key that matches no class is a slip, unless every class has its weight.
        if np.isnan(weights).any() and np.isfinite(weights).sum() < len(class_weight):
            raise ValueError(f"class_weight has the keys {list(class_weight)}, but the classes are {self.classes}.")
        if (weights < 0).any() or np.isinf(weights).any():
            raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
        return np.nan_to_num(weights, nan=1.0)

    def constant(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return each class's share of encoded labels."""
        if self.multilabel:
            return np.average(y, axis=0, weights=weight)
        counts = np.bincount(y, weight, len(self.classes))
        return counts / counts.sum()

    def starting_outputs(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return the logits of the classes' frequencies among encoded labels."""
        if self.multilabel:
            return logit((self.constant(y, weight) * len(y) + 0.5) / (len(y) + 1))
        counts = np.bincount(y, None if weight is None else weight / weight.mean(), max(len(self.classes), 2))
        logits = np.log(counts + 0.5)
        return np.diff(logits) if self.outputs == 1 else logits - logits.mean()

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        """Return a column of probabilities for each class."""
        if self.multilabel:
            return expit(logits)
        if len(self.classes) == 1:
            return np.ones_like(logits)
        if self.outputs > 1:
            return softmax(logits, axis=1)
        odds = np.exp(np.minimum(logits[:, 0], 700))
        first = 1 / (1 + odds)
        return np.column_stack([first, odds * first])

    def estimates(self, probabilities: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """Return the probabilities, which have no units."""
        return probabilities

    def decode(self, probabilities: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """Return the likeliest labels."""
        if self.multilabel:
            return (probabilities > 0.5).astype(int)
        if len(self.classes) == 2:  # argmax is slow along so short an axis
            return self.classes.take(probabilities[:, 1] > probabilities[:, 0])
        return self.classes[probabilities.argmax(axis=1)]

    def losses(self, probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each row's log loss against encoded labels; for `multilabel`, per label."""
        if self.multilabel:
            return surprise(np.where(y, probabilities, 1 - probabilities)).mean(axis=1)
        return row_losses(y, probabilities)

    def scores(self, probabilities: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> dict[str, float]:
        """Return the accuracy and the log loss against encoded labels; for `multilabel`, per label."""
        right = ((probabilities > 0.5) == y).mean(axis=1) if self.multilabel else probabilities.argmax(axis=1) == y
        by_row = {"accuracy": right, "log_loss": self.losses(probabilities, y)}
        return {name: float(np.average(values, weights=weight)) for name, values in by_row.items()}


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
        _check_columns(y, (self.outputs,))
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


Target = Classes | Values


def without_wild_values(y: np.ndarray) -> np.ndarray:
    """Pull in the odd value so far from the others that squared error would attend to nothing else."""
    columns = np.array(y, np.float64).reshape(len(y), -1)
    for column in columns.T:
        if len(distinct := np.unique(column)) < 20:
            continue
        trimmed = 1 + len(distinct) // 100
        low, high = distinct[trimmed], distinct[-1 - trimmed]
        wild = np.maximum(low - column, column - high) > _WILD * (high - low)
        if wild.any():
            warnings.warn(
                f"{wild.sum()} of the target's values, such as {column[wild][0]:g}, lie wildly outside the usual "
                f"{low:g} to {high:g}, and were pulled in. If they are real, model the target's logarithm.",
                stacklevel=2,
            )
            column[:] = column.clip(column[~wild].min(), column[~wild].max())
    return columns.reshape(y.shape)


def _mean_and_spread(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = y.mean(axis=0)
    unit = np.abs(y - mean).max(axis=0)  # dividing by it keeps squares in range
    unit[unit == 0] = 1
    spread = unit * ((y - mean) / unit).std(axis=0)
    return mean, np.where(spread > 0, spread, np.maximum(np.abs(mean), 1))


def _check_columns(y: np.ndarray, expected: tuple[int, ...]) -> None:
    if y.shape[1:] != expected:
        raise ValueError(f"y has shape {y.shape}, but this model was set up for {(len(y), *expected)}.")
