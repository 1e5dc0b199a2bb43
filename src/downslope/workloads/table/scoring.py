"""The one look at the test rows: the model's scores beside the baselines', and where it goes wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, confusion_matrix, precision_recall_curve

from downslope.comparison.judging.statistics import Interval
from downslope.tables.task.scores import row_losses
from downslope.workloads.table.dataset import Dataset
from downslope.workloads.table.intervals import mean_loss, over_rows, proportion
from downslope.workloads.table.results import Errors, PrecisionRecall

_SHOWN_CLASSES, _SHOWN_ROWS, _CURVE_POINTS = 30, 1000, 101


def scores(data: Dataset, predictions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Score predictions for the scored rows. A baseline's `clear` says if its gap to "model" is beyond chance."""
    y, clusters = data.truth[data.scored_rows], data.splitter.clusters(data.test.held)
    tested = slice(len(clusters))

    def interval(losses: np.ndarray) -> Interval:
        return mean_loss(losses[tested], clusters, familiar=losses[tested.stop :])

    result: dict[str, dict[str, Any]] = {}
    for name, predicted in predictions.items():
        losses = row_losses(y, predicted)
        if data.classes is None:
            metrics = {"rmse": Interval(*np.sqrt(interval(losses)).tolist()), "mae": interval(np.abs(predicted - y))}
        else:
            hits = predicted.argmax(axis=1) == y
            metrics = {"accuracy": proportion(hits[tested], clusters), "log_loss": interval(losses)}
        result[name] = {metric: list(found) for metric, found in metrics.items()}
        if name != "model":
            gap = over_rows((losses - row_losses(y, predictions["model"]))[tested], clusters)
            result[name]["clear"] = gap.low > 0 or gap.high < 0
    return result


def errors(data: Dataset, predicted: np.ndarray) -> Errors:
    """Return what the report draws of the model's errors, in a size that does not grow with the table."""
    y, predicted = data.y[data.test.held], predicted[: len(data.test.held)]
    if data.classes is None:
        shown = slice(None, None, -(-len(y) // _SHOWN_ROWS))
        return Errors(actual=y[shown].tolist(), predicted=predicted[shown].tolist())

    confusion = confusion_matrix(y, predicted.argmax(axis=1), labels=np.arange(len(data.classes)))
    counts = confusion.sum(axis=1)
    mistakes = confusion.sum(axis=0) + counts - 2 * confusion.diagonal()
    kept = np.sort(np.argsort(-mistakes, kind="stable")[:_SHOWN_CLASSES])
    present = np.flatnonzero(counts)
    rarest = present[counts[present].argmin()]
    traced = [rarest] if len(counts) == 2 else np.intersect1d(kept, present)
    curves = [_precision_recall(str(data.classes[k]), y == k, predicted[:, k]) for k in traced]
    return Errors(
        classes=[str(label) for label in data.classes[kept]],
        confusion=confusion[np.ix_(kept, kept)].tolist(),
        precision_recall=sorted(curves, key=lambda curve: curve.average_precision),
    )


def _precision_recall(name: str, actual: np.ndarray, probability: np.ndarray) -> PrecisionRecall:
    precision, recall, _ = precision_recall_curve(actual, probability)
    # Recall falls along the curve. Take the last point that still reaches each level.
    points = np.unique(np.searchsorted(-recall, -np.linspace(0, 1, _CURVE_POINTS), side="right") - 1)
    return PrecisionRecall(
        name=name,
        share=float(actual.mean()),
        average_precision=float(average_precision_score(actual, probability)),
        precision=precision[points].round(4).tolist(),
        recall=recall[points].round(4).tolist(),
    )
