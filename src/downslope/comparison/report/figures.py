"""The charts that every report has: loss against rate, and learning curves by step and by second."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from downslope.comparison.report.charts import PANEL, layer, new_axes, svg, tick
from downslope.comparison.report.style import BLUE, INK, MUTED, PALETTE, SKY, VERMILION
from downslope.comparison.report.wording import METRICS
from downslope.comparison.results import Results, Standing

_OVERLAY = (4.4, 3.0)
_UNNAMED = "#b6bec9"


class Charts(NamedTuple):
    """A panel for each contender of its `rates` and its `curves`; all the curves `together`, with their `colours`."""

    rates: list[str]
    curves: list[str]
    together: list[str]
    colours: list[str]


def draw(results: Results, position: str) -> Charts:
    """Return the charts. `position` names what the learning curves count. Call it inside `styled()`."""
    rates = list(_rates(results)) if any(row.search for row in results.ranking) else []
    if not any(row.curve[1] for row in results.ranking):
        return Charts(rates, [], [], [])
    colours = _colours(results)
    return Charts(rates, list(_curves(results, position)), list(_together(results, position, colours)), colours)


def _rates(results: Results) -> Iterator[str]:
    """Loss against learning rate, one panel for each contender, on one scale of loss."""
    axes = new_axes(PANEL, "learning rate", METRICS[results.loss])
    losses = [tried.loss for row in results.ranking for tried in row.search] + [row.loss for row in results.ranking]
    poor = _fit_losses(axes, np.array(losses, float), share=0.85, rising=results.loss == "score")
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(numticks=4), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
    for row in results.ranking:
        rate, loss = (np.array([getattr(tried, name) for tried in row.search], float) for name in ("lr", "loss"))
        short = np.array([tried.short for tried in row.search], bool)
        beyond = loss < poor if results.loss == "score" else loss > poor
        with layer(axes):
            axes.set_xlim(min([row.lr, *rate]) / 1.6, max([row.lr, *rate]) * 1.6)
            if row.lr_low and row.lr_high:
                axes.axvspan(row.lr_low, row.lr_high, color=SKY, alpha=0.18, linewidth=0)
            axes.plot(rate[short], loss[short], "o-", color=SKY, linewidth=1, markersize=2.4)
            axes.plot(rate[~short], loss[~short], "o", color=BLUE, markersize=3.2)
            axes.plot(row.lr, row.loss, "o", color=INK, markersize=8, fillstyle="none")
            arrow = "v" if results.loss == "score" else "^"
            for marked, marker, colour in ((beyond, arrow, MUTED), (np.isnan(loss), "x", VERMILION)):
                axes.plot(rate[marked], np.full(marked.sum(), poor), marker, color=colour, ms=4.5, clip_on=False)
            yield svg(axes)


def _curves(results: Results, position: str) -> Iterator[str]:
    """Each contender's curve with its band over the reruns, beside the leader's."""
    axes, leader = _curve_axes(results, PANEL, position), results.ranking[0]
    axes.set_xlim(0, max(row.positions[-1] for row in results.ranking if row.positions))
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True, steps=[1, 2, 5, 10]))
    axes.plot(leader.positions, leader.curve[1], color=INK, linewidth=1, dashes=(3, 2), zorder=3)
    for row in results.ranking:
        low, middle, high = row.curve
        with layer(axes):
            axes.fill_between(row.positions, low, high, color=SKY, alpha=0.35, linewidth=0)
            axes.plot(row.positions, middle, color=BLUE, linewidth=1.2)
            yield svg(axes)


def _together(results: Results, position: str, colours: list[str]) -> Iterator[str]:
    """All the curves in one chart by step or epoch, and in another by the clock."""
    for across in (position, "seconds"):
        axes = _curve_axes(results, _OVERLAY, across)
        for row, colour in reversed(list(zip(results.ranking, colours, strict=True))):
            at = _seconds(row) if across == "seconds" else row.positions
            axes.plot(at, row.curve[1], color=colour, linewidth=0.9 if colour == _UNNAMED else 1.5)
        axes.set_xlim(left=0)
        yield svg(axes)


def _seconds(row: Standing) -> list[float]:
    return [row.seconds * at / row.positions[-1] for at in row.positions]


def _colours(results: Results) -> list[str]:
    """Only so many colours can be told apart, and they go to the leaders, the choice and AdamW."""
    labels = [row.label for row in results.ranking]
    wanted = dict.fromkeys([results.decided.choice, *(label for label in labels if label == "adamw"), *labels])
    named = dict(zip(wanted, PALETTE, strict=False))
    return [named.get(label, _UNNAMED) for label in labels]


def _curve_axes(results: Results, size: tuple[float, float], across: str) -> Axes:
    curves = [row.curve[1] for row in results.ranking if row.curve[1]]
    axes = new_axes(size, across, "reported" if results.loss == "score" else METRICS[results.loss])
    _fit_losses(axes, np.concatenate(curves), share=0.96, rising=curves[0][-1] > curves[0][0])
    return axes


def _fit_losses(axes: Axes, losses: np.ndarray, share: float, rising: bool) -> float:
    """Scale the axes to the best `share` of the losses, so that wild runs do not flatten the rest.

    Return the poor end of the scale.
    """
    finite = losses[np.isfinite(losses)]
    low, high = np.quantile(finite, [1 - share, 1] if rising else [0, share])
    if low > 0 and high > 8 * low:
        pad = (high / low) ** 0.06
        axes.set(yscale="log", ylim=(low / pad, high * pad))
        axes.yaxis.set(major_locator=LogLocator(numticks=5), minor_locator=NullLocator(), major_formatter=tick)
    else:
        pad = 0.1 * (high - low or abs(low) or 1.0)
        axes.set_ylim(low - pad, high + pad)
    return axes.get_ylim()[0 if rising else 1]
