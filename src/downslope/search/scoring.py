"""The one look at the test rows: the model's scores beside the baselines', and where it goes wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, confusion_matrix, precision_recall_curve

from downslope.search.dataset import Dataset
from downslope.search.statistics import Interval, mean_loss, over_rows, proportion

# A class that a model has never seen costs it this much, rather than everything.
_LEAST_PROBABILITY = 1e-7
_SHOWN_CLASSES, _SHOWN_ROWS, _CURVE_POINTS = 30, 1000, 101


def row_losses(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each row's squared error, or its log loss if there is a probability for each class."""
    if predicted.ndim == 1:
        return (predicted - y) ** 2
    return -np.log(predicted[np.arange(len(y)), y].clip(_LEAST_PROBABILITY, 1))


def validation_loss(y: np.ndarray, predicted: np.ndarray) -> float:
    """Return the RMSE, or the log loss if there is a probability for each class."""
    return float(row_losses(y, predicted).mean() ** (0.5 if predicted.ndim == 1 else 1))


def scores(data: Dataset, predictions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Score predictions for the test rows. A baseline's `clear` says if its gap to "model" is beyond chance."""
    y, clusters = data.y[data.test.held], data.splitter.clusters(data.test.held)
    result: dict[str, dict[str, Any]] = {}
    for name, predicted in predictions.items():
        losses = row_losses(y, predicted)
        if data.classes is None:
            rmse = Interval(*np.sqrt(mean_loss(losses, clusters)).tolist())
            metrics = {"rmse": rmse, "mae": mean_loss(np.abs(predicted - y), clusters)}
        else:
            accuracy = proportion(predicted.argmax(axis=1) == y, clusters)
            metrics = {"accuracy": accuracy, "log_loss": mean_loss(losses, clusters)}
        result[name] = {metric: list(interval) for metric, interval in metrics.items()}
        if name != "model":
            gap = over_rows(losses - row_losses(y, predictions["model"]), clusters)
            result[name]["clear"] = gap.low > 0 or gap.high < 0
    return result


def errors(data: Dataset, predicted: np.ndarray) -> dict[str, Any]:
    """Return what the report draws of the model's errors, in a size that does not grow with the table."""
    y = data.y[data.test.held]
    if data.classes is None:
        shown = slice(None, None, -(-len(y) // _SHOWN_ROWS))
        return {"actual": y[shown].tolist(), "predicted": predicted[shown].tolist()}

    confusion = confusion_matrix(y, predicted.argmax(axis=1), labels=np.arange(len(data.classes)))
    counts = confusion.sum(axis=1)
    mistakes = confusion.sum(axis=0) + counts - 2 * confusion.diagonal()
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:_SHOWN_CLASSES])
    present = np.flatnonzero(counts)
    traced = [present[counts[present].argmin()]] if len(counts) == 2 else np.intersect1d(kept, present)
    curves = [_precision_recall(str(data.classes[k]), y == k, predicted[:, k]) for k in traced]
    return {
        "classes": [str(label) for label in data.classes[kept]],
        "confusion": confusion[np.ix_(kept, kept)].tolist(),
        "precision_recall": sorted(curves, key=lambda curve: curve["average_precision"]),
    }


def _precision_recall(name: str, actual: np.ndarray, probability: np.ndarray) -> dict[str, Any]:
    precision, recall, _ = precision_recall_curve(actual, probability)
    # Recall falls along the curve. Take the last point that still reaches each level.
    points = np.unique(np.searchsorted(-recall, -np.linspace(0, 1, _CURVE_POINTS), side="right") - 1)
    return {
        "name": name,
        "share": float(actual.mean()),
        "average_precision": float(average_precision_score(actual, probability)),
        "precision": precision[points].round(4).tolist(),
        "recall": recall[points].round(4).tolist(),
    }
