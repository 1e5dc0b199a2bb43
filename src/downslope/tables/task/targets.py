"""A target as a network learns it, and a network's outputs in the target's own terms."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from downslope.tables import MAX_CLASSES
from downslope.tables.task.scores import surprise

# A value this many times the range of the others beyond them is a slip of the pen, not a heavy tail.
_WILD = 100


@dataclass(frozen=True, eq=False)
class Classes:
    """Labels of any type. With `multilabel`, each class is a column of zeros and ones."""

    classes: np.ndarray
    multilabel: bool = False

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

    def encode(self, y: np.ndarray) -> np.ndarray:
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

    def starting_outputs(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return the logits of the classes' frequencies among encoded labels."""
        if self.multilabel:
            return logit((np.average(y, axis=0, weights=weight) * len(y) + 0.5) / (len(y) + 1))
        counts = np.bincount(y, None if weight is None else weight / weight.mean(), max(len(self.classes), 2))
        logits = np.log(counts + 0.5)
        return np.diff(logits) if self.outputs == 1 else logits - logits.mean()

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        """Return a column of probabilities for each class."""
        if self.multilabel:
            return expit(logits)
        if len(self.classes) == 1:
            return np.ones_like(logits)
        return expit(logits * [-1, 1]) if self.outputs == 1 else softmax(logits, axis=1)

    def decode(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the likeliest labels."""
        return (probabilities > 0.5).astype(int) if self.multilabel else self.classes[probabilities.argmax(axis=1)]

    def scores(self, logits: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> dict[str, float]:
        """Return the accuracy and the log loss against encoded labels; for `multilabel`, per label."""
        p = self.predictions(logits)
        if self.multilabel:
            right, truth = (p > 0.5) == y, np.where(y, p, 1 - p)
        else:
            right, truth = (p.argmax(axis=1) == y)[:, None], np.take_along_axis(p, y[:, None], axis=1)
        return {"accuracy": _mean(right, weight), "log_loss": _mean(surprise(truth), weight)}


@dataclass(frozen=True, eq=False)
class Values:
    """One quantity or several, which a network sees with mean 0 and deviation 1."""

    mean: np.ndarray
    scale: np.ndarray
    loss = "squared_error"

    @classmethod
    def learn(cls, y: np.ndarray, scaled: bool = True) -> Self:
        """Measure a vector of values, or a matrix with a column for each output."""
        y = np.asarray(y, np.float64).reshape(len(y), -1)
        if not scaled:
            return cls(np.zeros(y.shape[1]), np.ones(y.shape[1]))
        mean = y.mean(axis=0)
        unit = np.abs(y - mean).max(axis=0)  # dividing by it keeps squares in range
        unit[unit == 0] = 1
        spread = unit * ((y - mean) / unit).std(axis=0)
        return cls(mean, np.where(spread > 0, spread, np.maximum(np.abs(mean), 1)))

    @property
    def outputs(self) -> int:
        return len(self.mean)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return a float32 matrix with a column for each output."""
        y = y.reshape(len(y), -1)
        _check_columns(y, (self.outputs,))
        return ((y - self.mean) / self.scale).astype(np.float32)

    def starting_outputs(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return the mean of encoded values."""
        return np.average(y, axis=0, weights=weight)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return a network's outputs, which need no softmax."""
        return outputs

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return values in the target's units: a vector if there is one output."""
        values = outputs * self.scale + self.mean
        return values[:, 0] if self.outputs == 1 else values

    def scores(self, outputs: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> dict[str, float]:
        """Return the root mean squared error against encoded values, in the target's units."""
        errors = np.sqrt(np.average(np.square(outputs - y), axis=0, weights=weight)) * self.scale
        return {"rmse": float(errors.mean())}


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


def _mean(values: np.ndarray, weight: np.ndarray | None) -> float:
    return float(np.average(values.mean(axis=1), weights=weight))


def _check_columns(y: np.ndarray, expected: tuple[int, ...]) -> None:
    if y.shape[1:] != expected:
        raise ValueError(f"y has shape {y.shape}, but this model was set up for {(len(y), *expected)}.")
