"""What a budget buys. Seconds are turned into work at a fixed rate, so the plan never depends on the machine."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from downslope.comparison.contenders import Contender
from downslope.comparison.workload import Effort
from downslope.tables.task.splits import FOLDS

# What training costs on one ordinary core, in seconds.
_PER_WEIGHT_AND_ROW = 1.0e-10
_PER_WEIGHT_AND_STEP = 1.0e-9
_PER_STEP = 4e-6
_PER_EPOCH = 2e-4
_CORES = 2
_MATRIX_RULE = 3  # about how many times as long a run takes under a rule for whole matrices
_ROWS_PER_CLASS = 2 * FOLDS  # a smaller sample would leave classes with nothing to hold out


class Size(NamedTuple):
    """The development rows, and about how many inputs and outputs a network has."""

    rows: int
    inputs: int
    outputs: int


@dataclass(frozen=True)
class Plan:
    """The size of each run, and the number of runs that each contender gets.

    Attributes:
        rows: The most rows in a split, both sides together.
        width: Of each of the two hidden layers.
        epochs: The length of every run.
        tuning: How many full runs the search may cost.
        repeats: How many fresh splits the best setting is rerun on, on average.
    """

    rows: int
    width: int
    epochs: int
    tuning: int
    repeats: int
    inputs: int = 1
    outputs: int = 1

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
    def effort(self) -> Effort:
        """Reruns come in whole deals, each of which holds out every row once."""
        least = min(self.repeats, max(2 * FOLDS, self.repeats // (2 * FOLDS) * FOLDS))
        return Effort(self.tuning, self.repeats, least, 2 * self.repeats, FOLDS, untuned=max(2, self.repeats // 7))

    @property
    def runs(self) -> int:
        return self.tuning + self.repeats + self.effort.untuned

    def batch_rows(self, contender: Contender, rows: int) -> int:
        """Return the size of a contender's batches when training on this many rows."""
        return rows if contender.batch_size == "full" else min(contender.batch_size or self.batch_size, rows)

    def batches(self, contender: Contender) -> int:
        """Return the number of updates in one of a contender's epochs."""
        return -(-self.train_rows // self.batch_rows(contender, self.train_rows))

    def seconds(self, contender: Contender) -> float:
        """Return about how long a run takes under a rule that updates each weight on its own."""
        weights = sum(a * b for a, b in pairwise((self.inputs, *self.hidden, self.outputs)))
        step = _PER_STEP + weights * _PER_WEIGHT_AND_STEP
        epoch = _PER_EPOCH + self.batches(contender) * step + self.train_rows * weights * _PER_WEIGHT_AND_ROW
        return self.epochs * epoch

    def expense(self, contender: Contender) -> float:
        """Return the same for the contender's own rule."""
        return self.seconds(contender) * (1 if contender.rule.auxiliary() is contender.rule else _MATRIX_RULE)


# Each rung costs more than the last, and spends it where it does most good: size and certainty in turn.
_LADDER = [
    # rows, width, epochs, tuning, repeats
    Plan(500, 32, 10, 12, 5),
    Plan(1000, 32, 15, 12, 10),
    Plan(1000, 32, 15, 17, 10),
    Plan(2000, 32, 20, 17, 10),
    Plan(2000, 64, 20, 17, 10),
    Plan(4000, 64, 20, 22, 10),
    Plan(6000, 64, 20, 22, 10),
    Plan(10_000, 64, 20, 22, 10),
    Plan(16_000, 64, 20, 22, 10),
    Plan(16_000, 64, 20, 22, 15),
    Plan(16_000, 64, 20, 27, 20),
    Plan(16_000, 64, 20, 32, 20),
    Plan(25_000, 64, 30, 42, 20),
    Plan(25_000, 128, 40, 42, 20),
    Plan(40_000, 128, 40, 57, 30),
    Plan(80_000, 128, 40, 67, 30),
    Plan(160_000, 128, 60, 87, 45),
    Plan(320_000, 256, 60, 97, 50),
    Plan(1_000_000, 256, 80, 117, 60),
]


def default_budget(rows: int, contenders: int) -> float:
    """Return the seconds to spend unless told: up to 4.5 for each contender, reached at 17,500 rows.

    A tiny table still gets 0.6, since its few validation rows make a search on one split mostly luck.
    """
    return contenders * max(0.6, 4.5 * min(1, rows / 17_500) ** 0.8)


def plan_for(budget: float, size: Size, contenders: Collection[Contender]) -> Plan:
    """Return the highest rung that takes no more than `budget` seconds on two cores, or else the lowest."""
    plans = [_fitted(plan, size) for plan in _LADDER]
    allowance = _CORES * budget / len(contenders)
    affordable = [plan for plan in plans if plan.runs * fmean(map(plan.seconds, contenders)) <= allowance]
    return affordable[-1] if affordable else plans[0]


def _fitted(plan: Plan, size: Size) -> Plan:
    sample = max(plan.rows, _ROWS_PER_CLASS * size.outputs)
    # A sample that is nearly the whole table saves too little to be worth explaining.
    rows = size.rows if size.rows < 1.15 * sample else sample
    return replace(plan, rows=rows, inputs=size.inputs, outputs=size.outputs)
