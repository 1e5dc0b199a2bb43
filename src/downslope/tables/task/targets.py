"""A target as a network learns it, and a network's outputs in the target's own terms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from downslope.tables import MAX_CLASSES
from downslope.tables.task.scores import row_losses, surprise
from downslope.tables.task.trend import Trend
from downslope.tables.task.values import Values, check_columns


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
        check_columns(y, (self.outputs,) if self.multilabel else ())
        if self.multilabel:
            return (y > 0).astype(np.float32)
        numbers = self._numbers(y)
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
        in_rows = None if weight is None else weight / weight.mean()
        counts = np.bincount(y, in_rows, max(len(self.classes), 2))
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

    def likeliest(self, logits: np.ndarray) -> np.ndarray:
        """Return the same labels for one network's outputs, without working out their probabilities."""
        if self.multilabel:
            return (logits > 0).astype(int)
        numbers = logits.argmax(axis=1) if self.outputs > 1 else logits[:, 0] > 0
        return self.classes.take(numbers, mode="clip")  # there may be only one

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

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        """Return each label's place among the classes, or -1."""
        if y.dtype.kind not in "OU":
            return pd.Index(self.classes).get_indexer(y)
        # pandas would first convert the text, which takes as long as learning a small batch.
        places = {label: place for place, label in enumerate(self.classes.tolist())}
        return np.array([places.get(label, -1) for label in y.tolist()], np.intp)


Target = Classes | Values
