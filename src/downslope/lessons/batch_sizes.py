"""Full-batch, mini-batch and single-row descent on one surface: a line fitted to the course's points."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from downslope.arrays.minimize import minimize
from downslope.comparison.report.style import BLUE, GREEN, MUTED, VERMILION
from downslope.lessons.course import POINTS, moons
from downslope.lessons.maps import draw_ground, sampled
from downslope.lessons.surfaces import Surface
from downslope.rules import SGD

_RATE, _STEPS, _MINI_BATCH = 0.15, 60, 10
_START, _BOUNDS = (-1.6, -1.2), ((-1.9, 0.7), (-1.5, 1.5))
_LOOKS = {
    POINTS: {"label": f"Full batch: all {POINTS} rows a step", "color": BLUE, "lw": 2.2, "zorder": 3.3},
    _MINI_BATCH: {"label": f"Mini-batch: {_MINI_BATCH} rows", "color": GREEN, "lw": 1.4, "zorder": 3.2},
    1: {"label": "Single row", "color": VERMILION, "lw": 0.9, "zorder": 3.1},
}


class Descent(NamedTuple):
    """The point after each step, its cost over all the rows, and the rows read to get there."""

    batch_size: int
    path: np.ndarray
    costs: np.ndarray
    rows: np.ndarray


class _Line:
    """Least squares for a point's height from its position across."""

    def __init__(self) -> None:
        across, self.heights = moons()[0].T
        self.inputs = np.column_stack([across, np.ones(POINTS)])

    def cost(self, slope: float, intercept: float) -> float:
        errors = self.inputs @ (slope, intercept) - self.heights
        return errors @ errors / (2 * POINTS)

    def descend(self, batch_size: int) -> Descent:
        def gradient(w: np.ndarray, inputs: np.ndarray, heights: np.ndarray) -> np.ndarray:
            return inputs.T @ (inputs @ w - heights) / len(heights)

        data = (self.inputs, self.heights)
        path = minimize(gradient, _START, SGD(_RATE), _STEPS, data=data, batch_size=batch_size, record_path=True).path
        costs = np.array([self.cost(*point) for point in path])
        return Descent(batch_size, path, costs, rows=batch_size * np.arange(len(path)))


def descents() -> list[Descent]:
    """Return the same number of steps at the same rate, from the largest batch to the smallest."""
    return list(map(_Line().descend, _LOOKS))


def figure() -> Figure:
    """Return the paths on one map, beside the cost against the work done."""
    page = Figure(figsize=(10, 5), layout="constrained")
    title = "Smaller batches: noisier steps, each far cheaper"
    page.suptitle(title, x=0.01, ha="left", fontsize=13, fontweight="bold")
    ground, chart = page.subplots(1, 2, width_ratios=[1.4, 1])
    surface = Surface(_Line().cost, _START, bounds=_BOUNDS)
    draw_ground(ground, surface, *sampled(surface))
    for descent in descents():
        look = _LOOKS[descent.batch_size]
        ground.plot(*descent.path.T, marker="o", ms=2.8, mew=0, **look)
        chart.plot(descent.rows, descent.costs, drawstyle="steps-post", **look)
    ground.set_title(f"Fitting a line to the course's points: {_STEPS} steps of GD at {_RATE:g}", loc="left", size=10)
    ground.set(xlabel="slope", ylabel="intercept")
    ground.legend(loc="lower right", frameon=True, edgecolor="none")
    chart.set_title("Cost over all the rows", loc="left", size=10)
    chart.set_xscale("symlog", linthresh=1, linscale=0.3)
    chart.set(xlabel="rows read", xlim=(0, None), yscale="log", yticks=(0.1, 0.3, 1, 3))
    for axis in (chart.xaxis, chart.yaxis):
        axis.set_major_formatter("{x:,g}")
    chart.minorticks_off()
    chart.axvline(POINTS, color=MUTED, lw=0.8, ls="--")
    chart.annotate("one epoch", (POINTS, 0.98), (5, 0), ("data", "axes fraction"), "offset points", va="top", c=MUTED)
    return page
