"""A surface as a contour map."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from downslope.comparison.report.style import INK
from downslope.lessons.runners import height
from downslope.lessons.surfaces import Surface

_GROUND = LinearSegmentedColormap.from_list("ground", ["#bcc9d9", "#f5f7fa"])
_GRID, _CONTOURS = 280, 13


def sampled(surface: Surface) -> tuple[np.ndarray, np.ndarray, np.ma.MaskedArray]:
    """Return a grid over the surface's bounds, and the heights on it."""
    assert surface.bounds
    xs, ys = (np.linspace(low, high, _GRID) for low, high in surface.bounds)
    with np.errstate(all="ignore"):
        return xs, ys, np.ma.masked_invalid([[height(surface, x, y) for x in xs] for y in ys])


def draw_ground(axes: Axes, surface: Surface, xs: np.ndarray, ys: np.ndarray, heights: Any) -> None:
    """Draw the contours, the goal and the start."""
    known = heights.compressed()
    if known.size and np.ptp(known):
        # Levels that enclose set shares of the area show a flat floor and steep walls equally well.
        levels = np.unique(np.quantile(known, np.linspace(0, 1, _CONTOURS + 1) ** 1.7))
        shades = _GROUND(np.linspace(0, 1, len(levels) - 1))
        axes.contourf(xs, ys, heights, levels, colors=shades)
        axes.contour(xs, ys, heights, levels[1:], colors="white", linewidths=0.5, linestyles="solid")
        if surface.goal is not None and known.min() < surface.goal < known.max():
            axes.contour(xs, ys, heights, [surface.goal], colors=INK, linewidths=0.8, linestyles="solid")
    axes.plot(*surface.start, "o", ms=5, mfc="white", mec=INK, zorder=3.5)
    axes.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
