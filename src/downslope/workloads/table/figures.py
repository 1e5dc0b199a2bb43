"""The charts of a model's errors on the test rows."""

from collections.abc import Iterator

import numpy as np

from downslope.comparison.report.charts import SQUARE, new_axes, svg
from downslope.comparison.report.style import BLUE, INK, SKY, styled
from downslope.workloads.table.results import Errors


def draw(errors: Errors) -> list[str]:
    """Return precision against recall for classes, and for values the predictions and the residuals."""
    with styled():
        return list(_precision_recall(errors) if errors.classes else _residuals(errors))


def _precision_recall(errors: Errors) -> Iterator[str]:
    curves = errors.precision_recall
    axes = new_axes(SQUARE, "recall", "precision")
    axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
    weakest, *others = curves
    for curve in others:
        axes.plot(curve.recall, curve.precision, color=SKY, linewidth=0.8)
    axes.plot(weakest.recall, weakest.precision, color=BLUE, linewidth=2.2)
    axes.axhline(weakest.share, color=INK, linewidth=1, dashes=(3, 2))
    yield svg(axes)


def _residuals(errors: Errors) -> Iterator[str]:
    actual, predicted = np.array(errors.actual), np.array(errors.predicted)
    for values, label, slope in ((actual, "actual", 1), (actual - predicted, "actual − predicted", 0)):
        axes = new_axes(SQUARE, "predicted", label)
        axes.plot(predicted, values, "o", color=BLUE, markersize=2.6, markeredgewidth=0, alpha=0.5)
        start = predicted.min()
        axes.axline((start, slope * start), slope=slope, color=INK, linewidth=1, dashes=(3, 2))
        yield svg(axes)
