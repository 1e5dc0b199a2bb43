"""Small charts for a page, as SVG. Each fits a phone; the page supplies titles and keys."""

from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from downslope.comparison.report.style import to_svg

PANEL, SQUARE = (2.3, 1.7), (3.7, 3.2)


def new_axes(size: tuple[float, float], across: str, up: str) -> Axes:
    """Return axes with fixed margins: working out a layout would double the time to draw."""
    width, height = size
    left, bottom, margin = 0.55, 0.38, 0.1
    box = (left / width, bottom / height, 1 - (left + margin) / width, 1 - (bottom + margin) / height)
    axes = Figure(size).add_axes(box, xlabel=across, ylabel=up)
    axes.xaxis.set_label_coords(0.5, -0.23 / (height * box[3]))
    axes.yaxis.set_label_coords(-0.42 / (width * box[2]), 0.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(tick)
    return axes


def tick(value: float, _: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}".replace("-", "−")
    return f"{value:g}".replace("-", "−")


@contextmanager
def layer(axes: Axes) -> Iterator[None]:
    """Remove on leaving whatever was drawn inside, so that panels can share their costly axes."""
    before = {*axes.lines, *axes.collections, *axes.patches}
    yield
    for artist in {*axes.lines, *axes.collections, *axes.patches} - before:
        artist.remove()


def svg(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    return to_svg(axes.figure)
