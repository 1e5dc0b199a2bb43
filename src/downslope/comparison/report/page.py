"""The report: one HTML file that needs nothing else. A workload's template extends `report.html`."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from downslope.comparison.judging.leeway import FORGIVEN
from downslope.comparison.report import figures, wording
from downslope.comparison.report.style import styled
from downslope.comparison.report.verdict import low_ties
from downslope.comparison.results import Results, values_of


class _GapScale(NamedTuple):
    """The axis of the paired differences, in ratios to the leader's loss. Wide ones are laid out by their logarithm."""

    left: float
    right: float
    logarithmic: bool

    def place(self, ratio: float) -> str:
        places = np.log([max(ratio, 1e-300), self.left, self.right]) if self.logarithmic else [ratio, *self[:2]]
        return f"{np.interp(places[0], places[1:], (0, 100)):.1f}%"

    def ticks(self) -> list[float]:
        if self.logarithmic:
            span = self.right / self.left
            base = 10 ** np.ceil(np.log10(span) / 4) if span > 20 else 2
            ratios = (float(base) ** np.arange(-4, 5)).tolist()
        else:
            locator = MaxNLocator(4, steps=[1, 2, 5, 10])
            ratios = [1 + gap for gap in locator.tick_values(self.left - 1, self.right - 1)]
        return [ratio for ratio in ratios if self.left <= ratio <= self.right]


def render(results: Results, package: str, template: str, position: str, **context: Any) -> str:
    """Return the page. Every piece of the user's text in it is escaped.

    Args:
        package: Holds `template` in its folder of templates.
        position: What the learning curves count, such as "step".
    """
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("downslope.comparison.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=wording.number,
        excess=partial(wording.excess, unit=results.unit),
        tolerance=partial(wording.tolerance, unit=results.unit),
        standing=partial(wording.standing, results=results),
        duration=wording.duration,
        memory=wording.memory,
        good_rates=wording.good_rates,
        count="{:,}".format,
    )
    with styled():
        charts = figures.draw(results, position)
    return templates.get_template(template).render(
        values_of(results),
        choice=results.decided.choice,
        low_ties=low_ties(results),
        charts=charts,
        position=position,
        scale=_gap_scale(results),
        forgiven=FORGIVEN,
        metrics=wording.METRICS,
        loss_name=wording.METRICS[results.loss],
        **context,
    )


def _gap_scale(results: Results) -> _GapScale:
    """Leave a hopeless contender off the scale rather than squeeze the others into a line."""
    ends = np.array([(row.ratio_low, row.ratio_high) for row in results.ranking]).T
    logarithmic = results.unit is None and np.quantile(ends[1], 0.7, method="higher") > 3
    lows, highs = np.log(ends.clip(1e-300)) if logarithmic else ends - 1
    right = max(min(highs.max(), 3 * np.quantile(highs, 0.7, method="higher")), 0.01)
    gaps = np.array([max(min(lows.min(), 0), -right) - 0.06 * right, 1.06 * right])
    left, right = np.exp(gaps.clip(-50, 50)) if logarithmic else 1 + gaps
    return _GapScale(left, right, bool(logarithmic))
