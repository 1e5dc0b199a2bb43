"""The report: one HTML file that needs nothing else."""

from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from downslope.comparison.report import figures, wording


class _GapScale(NamedTuple):
    """The axis of the paired differences, in ratios to the leader's loss."""

    left: float
    right: float

    def place(self, ratio: float) -> str:
        return f"{np.interp(ratio, self, (0, 100)):.1f}%"

    def ticks(self) -> list[float]:
        gaps = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(self.left - 1, self.right - 1)
        return [1 + gap for gap in gaps if self.left <= 1 + gap <= self.right]


def render(results: wording.Results) -> str:
    """Return the page for a study's `results`. Every piece of the user's text in it is escaped."""
    templates = Environment(
        loader=PackageLoader("downslope.comparison.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=wording.number,
        excess=wording.excess,
        score=wording.score,
        standing=wording.standing,
        listing=wording.listing,
        count="{:,}".format,
    )
    return templates.get_template("report.html").render(
        results,
        results=results,
        verdict=wording.verdict(results),
        figures=figures.draw(results),
        scale=_gap_scale(results),
        metrics=wording.METRICS,
        baselines=wording.BASELINES,
    )


def _gap_scale(results: wording.Results) -> _GapScale:
    """Leave a hopeless contender off the scale rather than squeeze the others into a line."""
    lows, highs = np.array([(row["ratio_low"], row["ratio_high"]) for row in results["ranking"]]).T - 1
    right = max(min(highs.max(), 3 * np.quantile(highs, 0.7, method="higher")), 0.01)
    return _GapScale(1 + max(min(lows.min(), 0), -right) - 0.06 * right, 1 + 1.06 * right)
