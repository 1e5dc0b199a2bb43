"""What a budget buys. Seconds are turned into work at a fixed rate, so the plan never depends on the machine."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

from downslope.search.contenders import Contender
from downslope.search.tuning import FINALISTS
from downslope.tables.task.splits import FOLDS

# What training costs on one ordinary core, in seconds.
_PER_WEIGHT_AND_ROW = 1.0e-10
_PER_WEIGHT_AND_STEP = 1.0e-9
_PER_STEP = 4e-6
_PER_EPOCH = 2e-4
_CORES = 2


@dataclass(frozen=True)
class Plan:
    """The size of each run, and the number of runs that each contender gets.

    Attributes:
        rows: The most rows in a split, both sides together.
        width: Of each of the two hidden layers.
        epochs: The length of every run.
        settings: How many the search tries.
        search_splits: How many splits each setting is tried on.
        playoff_splits: How many splits, those included, its best few settings are tried on.
        repeats: How many fresh splits the best setting is rerun on.
    """

    rows: int
    width: int
    epochs: int
    settings: int
    search_splits: int
    playoff_splits: int
    repeats: int

    @property
    def hidden(self) -> tuple[int, int]:
        return self.width, self.width

    @property
    def train_rows(self) -> int:
        return self.rows - self.rows // FOLDS

    @property
    def batch_size(self) -> int:
        return 32 if self.rows < 1000 else 64 if self.rows < 4000 else 128 if self.rows < 50_000 else 256

    @property
    def untuned_repeats(self) -> int:
        return max(2, self.repeats // 3)

    @property
    def tuning_runs(self) -> int:
        return self.settings * self.search_splits + FINALISTS * (self.playoff_splits - self.search_splits)

    @property
    def runs(self) -> int:
        return self.tuning_runs + self.repeats + self.untuned_repeats

    def batches(self, contender: Contender) -> int:
        """Return the number of updates in one of a contender's epochs."""
        return -(-self.train_rows // contender.batch_rows(self.train_rows, self.batch_size))


# Each rung costs more than the last, and spends it where it does most good: size and certainty in turn.
_LADDER = [
    # rows, width, epochs, settings, search splits, playoff splits, repeats
    Plan(500, 32, 10, 10, 1, 2, 5),
    Plan(1000, 32, 15, 10, 1, 2, 10),
    Plan(2000, 32, 20, 12, 1, 2, 10),
    Plan(2000, 64, 20, 12, 1, 2, 10),
    Plan(4000, 64, 20, 12, 1, 3, 10),
    Plan(6000, 64, 20, 12, 1, 3, 10),
    Plan(10_000, 64, 20, 12, 1, 3, 10),
    Plan(16_000, 64, 20, 12, 1, 3, 10),
    Plan(16_000, 64, 20, 12, 1, 3, 15),
    Plan(16_000, 64, 20, 12, 1, 5, 15),
    Plan(16_000, 64, 20, 12, 2, 5, 15),
    Plan(25_000, 64, 30, 14, 2, 5, 20),
    Plan(25_000, 128, 40, 14, 2, 5, 20),
    Plan(40_000, 128, 40, 16, 3, 5, 25),
    Plan(80_000, 128, 40, 18, 3, 5, 30),
    Plan(160_000, 128, 60, 20, 4, 5, 40),
    Plan(320_000, 256, 60, 20, 4, 5, 50),
    Plan(1_000_000, 256, 80, 24, 4, 5, 60),
]


def default_budget(rows: int, contenders: int) -> float:
    """Return the seconds to spend unless told: up to 4.5 for each contender, reached at 17,500 rows.

    A tiny table still gets 0.6, since its few validation rows make a search on one split mostly luck.
    """
    return contenders * max(0.6, 4.5 * min(1, rows / 17_500) ** 0.8)


def plan_for(budget: float, rows: int, inputs: int, outputs: int, contenders: Collection[Contender]) -> Plan:
    """Return the highest rung that takes no more than `budget` seconds on two cores, or else the lowest."""
    # A sample that is nearly the whole table saves too little to be worth explaining.
    plans = [replace(plan, rows=rows if rows < 1.15 * plan.rows else plan.rows) for plan in _LADDER]
    allowance = _CORES * budget / len(contenders)
    affordable = [
        plan
        for plan in plans
        if plan.runs * fmean(_seconds(plan, each, inputs, outputs) for each in contenders) <= allowance
    ]
    return affordable[-1] if affordable else plans[0]


def _seconds(plan: Plan, contender: Contender, inputs: int, outputs: int) -> float:
    weights = sum(a * b for a, b in pairwise((inputs, *plan.hidden, outputs)))
    step = _PER_STEP + weights * _PER_WEIGHT_AND_STEP
    epoch = _PER_EPOCH + plan.batches(contender) * step + plan.train_rows * weights * _PER_WEIGHT_AND_ROW
    return plan.epochs * epoch
