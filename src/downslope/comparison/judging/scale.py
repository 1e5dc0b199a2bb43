"""The scale on which runs are compared: ratios if every loss is positive, and otherwise differences."""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from downslope.comparison.workload import Outcome
from downslope.rules.scanning import Line


class Scale(NamedTuple):
    """Turns a loss or a score into a cost, where lower is better and a gap of 0.01 is "1%".

    Attributes:
        unit: `None` if a cost is a logarithm. Otherwise a cost counts these, and they are negative for a score.
        lost: The cost of a run that diverged and left no loss.
    """

    unit: float | None
    lost: float = np.inf

    @classmethod
    def of(cls, outcomes: Collection[Outcome], reruns: Collection[Outcome], maximize: bool) -> Self:
        """Choose the scale for all of a comparison's outcomes, of which at least one has a loss."""
        sign = -1 if maximize else 1
        losses = np.array([outcome.loss for outcome in outcomes if outcome.loss is not None])
        if not maximize and losses.min() > 0:
            scale = cls(None)
        else:
            # Zero may be an arbitrary mark, so the unit is never more than what separates a poor run from the best.
            best, poor = np.quantile(sign * losses, [0, 0.75])
            scale = cls(sign * float(min(filter(None, (abs(best), poor - best)), default=1)))
        finished = [scale.cost(rerun.loss) for rerun in reruns if rerun.loss is not None]
        bad = np.quantile([scale.cost(loss) for loss in losses], 0.9)
        return scale._replace(lost=float(max([bad, *finished])) + 1)

    def cost(self, loss: float | None) -> float:
        if loss is None:
            return self.lost
        return float(np.log(loss) if self.unit is None else loss / self.unit)

    def costs_of(self, line: Line) -> Line:
        """Return the costs of a search's trials, which it holds as losses or as negated scores."""
        sign = -1 if (self.unit or 1) < 0 else 1
        return {position: self.cost(sign * loss) if loss < np.inf else np.inf for position, loss in line.items()}

    def loss(self, cost: float) -> float:
        return _exp(cost) if self.unit is None else float(cost * self.unit)

    def ratio(self, gap: float) -> float:
        """Return a gap between costs as the ratio of the losses; or of differences, as 1 plus their number of units."""
        return _exp(gap) if self.unit is None else float(1 + gap)


def _exp(power: float) -> float:
    """An interval may be wider than a float, and must still be a JSON number."""
    return float(np.exp(min(power, 700)))
