"""The course's cost curves and decision boundaries, and what tuning does to them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from downslope.comparison.report.style import BLUE, GREEN, INK, MUTED, ORANGE, PURPLE, SKY, VERMILION, styled
from downslope.lessons import batch_sizes
from downslope.lessons.course import PRINT_EVERY, RATE, SEARCH_EPOCHS, SEARCH_RATES, Course, CourseRun, moons
from downslope.storage import replacing

# GD and momentum nearly coincide, so the lower line is drawn wider.
_LOOKS = {
    "GD": {"color": BLUE, "lw": 3.2},
    "Momentum": {"color": VERMILION, "lw": 1.4},
    "Adam": {"color": GREEN, "lw": 1.6},
    "GD, decay every epoch": {"color": PURPLE, "lw": 1.6},
}
_COSTS = (0, 0.78)
_CLASSES = (ORANGE, SKY)


def save_pictures(course: Course, folder: Path) -> list[Path]:
    """Write the pictures, and return their paths."""
    with styled():
        figures = {
            folder / "course.png": _as_taught(course),
            folder / "course-decay.png": _decay(course),
            folder / "course-tuned.png": _tuned(course),
            folder / "course-batches.png": batch_sizes.figure(),
        }
        for path, figure in figures.items():
            with replacing(path) as draft:
                figure.savefig(draft, format="png", dpi=130)
    return list(figures)


def _as_taught(course: Course) -> Figure:
    runs = {name: course.runs[name] for name in course.tuned}
    figure, (means, batches) = _page(f"The course: at one shared rate of {RATE:g}, Adam wins", runs)
    _draw_costs(means, runs)
    _draw_published(means, course, runs, last_batch_only=False)
    why = "Momentum lies on GD: it steps by an average of\nrecent gradients, and at this rate they barely change."
    means.text(0.98, 0.97, why, transform=means.transAxes, ha="right", va="top", color=MUTED)
    for name, run in runs.items():
        epochs = np.arange(0, len(run.costs), PRINT_EVERY // 10)
        batches.plot(epochs, run.last_batch_costs[epochs], **_look(name))
    _draw_published(batches, course, runs, last_batch_only=True)
    _label(batches, "Cost of the last batch alone, as printed in 2017", "epoch", _COSTS)
    return figure


def _decay(course: Course) -> Figure:
    runs = {name: run for name, run in course.runs.items() if name not in course.tuned}
    figure, (costs, rates) = _page("With decay: a large rate does well, unless it is taken away too soon", runs)
    _draw_costs(costs, runs)
    _draw_published(costs, course, runs, last_batch_only=False)
    for name, run in runs.items():
        rates.plot(run.rates, **_look(name))
    rates.set_yscale("log")
    rates.yaxis.set_major_formatter("{x:g}")
    rates.minorticks_off()
    _label(rates, "Rate", "epoch")
    return figure


def _tuned(course: Course) -> Figure:
    runs = {f"{name}, rate {run.rule.lr:g}": run for name, run in course.tuned.items()}
    figure, (search, costs) = _page("What the course leaves out: with each rate tuned, the three draw level", runs)
    for name, medians in course.search.items():
        search.plot(SEARCH_RATES, medians, **_look(name))
        search.plot(SEARCH_RATES[medians.argmin()], medians.min(), "o", color=_look(name)["color"], mec="white", ms=8)
    search.axvline(RATE, color=MUTED, lw=0.8, ls="--")
    search.annotate("the course's rate", (RATE, 0.02), (5, 0), textcoords="offset points", color=MUTED)
    search.set_xscale("log")
    search.set_xticks(SEARCH_RATES, [f"{lr:g}" for lr in SEARCH_RATES])
    search.minorticks_off()
    _label(search, f"Median cost after {SEARCH_EPOCHS:,} epochs, from other starts", "rate", _COSTS)
    for name, run in runs.items():
        # Means over ever longer stretches, which a logarithmic axis would otherwise pile into a smear.
        edges = np.unique(np.geomspace(1, len(run.costs) + 1, 60).round().astype(int)) - 1
        costs.plot(edges[1:], np.add.reduceat(run.costs, edges[:-1]) / np.diff(edges), label=name, **_look(name))
    costs.set_xscale("log")
    costs.xaxis.set_major_formatter("{x:,.0f}")
    costs.minorticks_off()
    _label(costs, "Cost at the best rate", "epoch", _COSTS)
    costs.legend()
    return figure


def _page(title: str, runs: Mapping[str, CourseRun]) -> tuple[Figure, list[Axes]]:
    """Return a figure with each run's decision boundary below, and two empty charts above."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=13, fontweight="bold")
    rows = figure.add_gridspec(2, 1, height_ratios=[1.25, 1])
    above, below = (figure.add_subfigure(rows[row]) for row in range(2))
    for axes, (name, run) in zip(below.subplots(1, len(runs)), runs.items(), strict=True):
        _draw_boundary(axes, name, run)
    return figure, list(above.subplots(1, 2))


def _look(name: str) -> dict:
    return _LOOKS.get(name) or _LOOKS[name.partition(",")[0]]


def _label(axes: Axes, title: str, across: str, limits: tuple[float, float] | None = None) -> None:
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=across, ylim=limits)


def _draw_costs(axes: Axes, runs: Mapping[str, CourseRun]) -> None:
    for name, run in runs.items():
        axes.plot(run.costs, label=name, **_look(name))
    _label(axes, "Cost over each epoch", "epoch", _COSTS)


def _draw_published(axes: Axes, course: Course, runs: Mapping[str, CourseRun], last_batch_only: bool) -> None:
    points = [
        (PRINT_EVERY * index, cost)
        for printout, _, _ in course.checks
        if printout.run in runs and printout.last_batch_only == last_batch_only
        for index, cost in enumerate(printout.costs)
    ]
    axes.plot(*np.transpose(points), "o", ms=4.5, mfc="white", mec=INK, mew=0.9, label="published")
    if not last_batch_only:
        axes.legend(loc="center right", bbox_to_anchor=(1, 0.4))


def _draw_boundary(axes: Axes, name: str, run: CourseRun) -> None:
    X, y = moons()
    xs, ys = (np.linspace(column.min() - 0.2, column.max() + 0.2, 200) for column in X.T)
    grid = np.stack(np.meshgrid(xs, ys), axis=-1)
    chance = run.net.predict(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    axes.contourf(xs, ys, chance, [-1, 0.5, 2], colors=_CLASSES, alpha=0.16)
    axes.contour(xs, ys, chance, [0.5], colors=INK, linewidths=1)
    for label, (colour, marker) in enumerate(zip(_CLASSES, "o^", strict=True)):
        axes.plot(*X[y == label].T, marker, ms=3.6, color=colour, mec=INK, mew=0.25)
    axes.set_title(name, loc="left", color=_look(name)["color"], fontsize=10, fontweight="bold")
    axes.set(xticks=[], yticks=[], xlabel=f"{run.accuracy:.1%} of these, {run.fresh_accuracy:.1%} of fresh points")
    axes.spines[:].set_visible(False)
