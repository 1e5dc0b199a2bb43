"""The report's charts, as SVG. Each is small enough for a phone; the page supplies titles and keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from downslope.comparison.report.style import BLUE, INK, MUTED, SKY, VERMILION, styled, to_svg
from downslope.comparison.report.wording import METRICS, Results

_PANEL, _SQUARE = (2.3, 1.7), (3.7, 3.2)


def draw(results: Results) -> dict[str, list[str]]:
    """Return the report's charts by section."""
    with styled():
        errors = _precision_recall(results) if results["table"]["classes"] else _residuals(results)
        return {"rates": list(_rates(results)), "curves": list(_curves(results)), "errors": list(errors)}


def _rates(results: Results) -> Iterator[str]:
    """Loss against learning rate, one panel for each contender, on one scale of loss."""
    searches = [row["search"] for row in results["ranking"]]
    losses = np.array([trial["loss"] for search in searches for trial in search], float)
    axes = _axes(_PANEL, "learning rate", METRICS[results["loss"]])
    top = _fit_losses(axes, losses, share=0.85)
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(numticks=4), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
    for row, search in zip(results["ranking"], searches, strict=True):
        rate, decay, loss = (
            np.array([trial[name] for trial in search], float) for name in ("lr", "decay_level", "loss")
        )
        scan = np.flatnonzero(decay == decay[0])
        scan = scan[rate[scan].argsort()]
        chosen = next(
            i for i, trial in enumerate(search) if all(trial[name] == row[name] for name in ("lr", "weight_decay"))
        )
        with _layer(axes):
            axes.set_xlim(rate.min() / 1.6, rate.max() * 1.6)
            axes.plot(rate[scan], loss[scan], color=SKY, linewidth=1.2)
            axes.plot(rate, loss, "o", color=BLUE, markersize=3.2)
            axes.plot(row["lr"], loss[chosen], "o", color=INK, markersize=9, fillstyle="none")
            for marked, marker, colour in ((loss > top, "^", MUTED), (np.isnan(loss), "x", VERMILION)):
                at_top = np.full(marked.sum(), top)
                axes.plot(rate[marked], at_top, marker, color=colour, markersize=4.5, clip_on=False)
            yield _svg(axes)


def _curves(results: Results) -> Iterator[str]:
    """Validation loss by epoch with its band over repeats, each beside the leader's."""
    curves = [np.array(row["curve"], float) for row in results["ranking"]]
    epochs = np.arange(1, results["method"]["epochs"] + 1)
    axes = _axes(_PANEL, "epoch", METRICS[results["loss"]])
    _fit_losses(axes, np.concatenate(curves, axis=None), share=0.93)
    axes.set_xlim(0, epochs[-1])
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.plot(epochs, curves[0][1], color=INK, linewidth=1, dashes=(3, 2), zorder=3)
    for low, middle, high in curves:
        with _layer(axes):
            axes.fill_between(epochs, low, high, color=SKY, alpha=0.35, linewidth=0)
            axes.plot(epochs, middle, color=BLUE)
            yield _svg(axes)


def _precision_recall(results: Results) -> Iterator[str]:
    curves = results["errors"]["precision_recall"]
    axes = _axes(_SQUARE, "recall", "precision")
    axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
    weakest, *others = curves
    for curve in others:
        axes.plot(curve["recall"], curve["precision"], color=SKY, linewidth=0.8)
    axes.plot(weakest["recall"], weakest["precision"], color=BLUE, linewidth=2.2)
    axes.axhline(weakest["share"], color=INK, linewidth=1, dashes=(3, 2))
    yield _svg(axes)


def _residuals(results: Results) -> Iterator[str]:
    actual, predicted = (np.array(results["errors"][name]) for name in ("actual", "predicted"))
    for values, label, slope in ((actual, "actual", 1), (actual - predicted, "actual − predicted", 0)):
        axes = _axes(_SQUARE, "predicted", label)
        axes.plot(predicted, values, "o", color=BLUE, markersize=2.6, markeredgewidth=0, alpha=0.5)
        start = predicted.min()
        axes.axline((start, slope * start), slope=slope, color=INK, linewidth=1, dashes=(3, 2))
        yield _svg(axes)


def _axes(size: tuple[float, float], across: str, up: str) -> Axes:
    """Return axes with fixed margins: working out a layout would double the time to draw."""
    width, height = size
    left, bottom, margin = 0.55, 0.38, 0.1
    box = (left / width, bottom / height, 1 - (left + margin) / width, 1 - (bottom + margin) / height)
    axes = Figure(size).add_axes(box, xlabel=across, ylabel=up)
    axes.xaxis.set_label_coords(0.5, -0.23 / (height * box[3]))
    axes.yaxis.set_label_coords(-0.42 / (width * box[2]), 0.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(_tick)
    return axes


def _tick(value: float, _: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}".replace("-", "−")
    return f"{value:g}".replace("-", "−")


def _fit_losses(axes: Axes, losses: np.ndarray, share: float) -> float:
    """Scale the axes to the lowest `share` of the losses, so that wild runs do not flatten the rest."""
    finite = losses[np.isfinite(losses)]
    low, high = np.quantile(finite, [0, share]) if finite.size else (0.0, 1.0)
    span = min(high - low, 4 * low) or low or 1.0
    top = float(low + 1.1 * span)
    axes.set_ylim(max(0, low - 0.1 * span), top)
    return top


@contextmanager
def _layer(axes: Axes) -> Iterator[None]:
    """Remove on leaving whatever was drawn inside, so that panels can share their costly axes."""
    before = {*axes.lines, *axes.collections}
    yield
    for artist in {*axes.lines, *axes.collections} - before:
        artist.remove()


def _svg(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    return to_svg(axes.figure)
