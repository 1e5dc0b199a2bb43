"""A race as a still picture or an animation: a map for each runner, and their descents on one chart."""

import math
import textwrap
from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from downslope.comparison.report.style import INK, MUTED, PALETTE, styled
from downslope.lessons.maps import draw_ground, sampled
from downslope.lessons.runners import Runner, caveat
from downslope.lessons.surfaces import Surface
from downslope.storage import StrPath, replacing

_FORMATS = (".png", ".svg", ".pdf", ".gif")
_FRAMES = 70
_TITLE_ROOM = 26  # characters
_MOST_DOTS = 600
_FAR = 1e100  # off any picture, yet safe to transform


def still(surface: Surface, runners: Mapping[str, Runner]) -> Figure:
    """Return the finished race."""
    with styled():
        return _Scene(surface, runners).figure


def save(surface: Surface, runners: Mapping[str, Runner], path: StrPath) -> None:
    """Write a picture in the format that the file's name gives."""
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(f"Cannot write {path}: its name must end in one of {', '.join(_FORMATS)}.")
    with replacing(path) as draft, styled():
        scene = _Scene(surface, runners)
        if suffix == ".gif":
            first, *rest = scene.frames()
            first.save(draft, "GIF", save_all=True, append_images=rest, loop=0, duration=[90] * len(rest) + [2500])
        else:
            scene.figure.savefig(draft, format=suffix[1:], dpi=150)


class _Scene:
    """The figure, and the parts of it that move."""

    def __init__(self, surface: Surface, runners: Mapping[str, Runner]) -> None:
        columns = len(runners) if len(runners) <= 3 else max(2, math.ceil(len(runners) ** 0.5))
        rows = math.ceil(len(runners) / columns)
        self.figure = Figure(figsize=(2.5 * columns + 3.3, 2.05 * rows + 1.05), dpi=100, layout="constrained")
        cells = self.figure.add_gridspec(rows, columns + 1, width_ratios=[1] * columns + [1.15])
        self._write_heading(surface, caveat(runners.values()))
        chart, ground = self.figure.add_subplot(cells[:, -1]), sampled(surface)
        self._tracks = []
        for index, ((label, runner), colour) in enumerate(zip(runners.items(), cycle(PALETTE))):
            axes = self.figure.add_subplot(cells[divmod(index, columns)])
            draw_ground(axes, surface, *ground)
            axes.set_title(label, loc="left", color=colour, fontsize=10.5, fontweight="bold", pad=4)
            crowded = len(label) + len(runner.rate) > _TITLE_ROOM  # then the rate goes just inside the map
            axes.set_title(runner.rate, loc="right", color=MUTED, fontsize=8.5, pad=4, y=0.87 if crowded else 1)
            self._tracks.append(_Track(axes, chart, runner, colour, surface.goal))
        self._last = max(len(runner.path) - 1 for runner in runners.values())
        _frame_chart(chart, surface, list(runners.values()), self._last)

    def _write_heading(self, surface: Surface, warning: str) -> None:
        width, tall = self.figure.get_size_inches()
        lesson = surface.lesson or "Each dot is a step. Darker ground is lower, and a black line marks the goal."
        lines = [line for text in (lesson, warning) for line in textwrap.wrap(text, int(width * 14))]
        title = self.figure.text(0.1 / width, 1 - 0.12 / tall, surface.title or "A race", va="top")
        title.set(fontsize=13, fontweight="bold")
        self.figure.text(0.1 / width, 1 - 0.39 / tall, "\n".join(lines), va="top", color=MUTED, fontsize=9)
        self.figure.set_layout_engine(
            "constrained", w_pad=0.1, h_pad=0.06, rect=(0, 0, 1, 1 - (0.47 + 0.16 * len(lines)) / tall)
        )

    def frames(self) -> list[Image.Image]:
        """Draw the ground once, and only the runners for each frame. Early steps go by slowest, as on the chart."""
        canvas = FigureCanvasAgg(self.figure)

        def snapshot() -> Image.Image:
            return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

        canvas.draw()
        colours = snapshot().quantize(255)  # one palette, so that nothing flickers
        self.figure.set_layout_engine("none")
        moving = [artist for track in self._tracks for artist in track.artists]
        for artist in moving:
            artist.set_animated(True)
        canvas.draw()
        ground, frames = canvas.copy_from_bbox(self.figure.bbox), []
        for step in np.unique(np.geomspace(10, self._last + 10, _FRAMES).round().astype(int) - 10):
            canvas.restore_region(ground)
            for track in self._tracks:
                track.show(step)
            for artist in moving:
                self.figure.draw_artist(artist)
            frames.append(snapshot().quantize(palette=colours, dither=Image.Dither.NONE))
        return frames


class _Track:
    """One runner's path on its map, its curve on the chart, and its count of steps."""

    def __init__(self, axes: Axes, chart: Axes, runner: Runner, colour: str, goal: Any) -> None:
        self._runner, self._values = runner, np.clip(runner.values, goal, _FAR)
        head: dict[str, Any] = {"marker": "o", "color": colour, "mec": "white", "mew": 0.9, "zorder": 4}
        (self._trail,) = axes.plot([], [], color=colour, lw=1.1, marker="o", ms=2.2, mew=0, zorder=3)
        (self._head,) = axes.plot([], [], ms=6.5, **head)
        (self._curve,) = chart.plot([], [], color=colour, lw=1.4)
        (self._tip,) = chart.plot([], [], ms=5.5, **head)
        plate = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": "none", "alpha": 0.85}
        self._count = axes.text(0.96, 0.05, "", transform=axes.transAxes, ha="right", va="bottom", bbox=plate)
        self.artists = (self._trail, self._head, self._curve, self._tip, self._count)
        self.show(len(runner.path))

    def show(self, step: int) -> None:
        runner = self._runner
        path, values = np.clip(runner.path[: step + 1], -_FAR, _FAR), self._values[: step + 1]
        self._trail.set(data=path.T, markevery=slice(_MOST_DOTS))
        self._head.set_data(path[-1:].T)
        self._curve.set_data(np.arange(len(values)), values)
        self._tip.set_data([len(values) - 1], values[-1:])
        over = len(path) == len(runner.path)
        self._count.set_text(runner.outcome if over else f"step {step:,}")
        arrived = over and runner.steps is not None
        self._count.set(color=INK if arrived else MUTED, fontweight="bold" if arrived else "normal")


def _frame_chart(chart: Axes, surface: Surface, runners: list[Runner], last: int) -> None:
    assert surface.goal is not None
    goal, first = surface.goal, runners[0].values[0]
    if goal > 0 and first > 20 * goal:
        chart.set(yscale="log", ylim=(goal / 2.5, first * 2.5))
        chart.yaxis.set_major_formatter("{x:g}")
    else:
        margin = max(abs(first - goal) / 10, 1e-6 * abs(first), 1e-12)
        chart.set_ylim(min(goal, first) - margin, max(goal, first) + margin)
    chart.set_xscale("symlog", linthresh=1, linscale=0.3)
    chart.xaxis.set_major_formatter("{x:,.0f}")
    chart.set(xlim=(0, 1.3 * max(last, 1)), xlabel="steps")
    chart.minorticks_off()
    chart.set_title("Height", loc="left", fontsize=10.5, fontweight="bold", pad=4)
    chart.axhline(goal, color=INK, lw=0.8)
    chart.annotate("goal", (0, goal), (4, 3), textcoords="offset points", fontsize=8.5)
