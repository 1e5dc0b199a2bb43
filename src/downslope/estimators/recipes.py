"""How a network is built and trained, and which networks suit a table of a given size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

from downslope import schedules
from downslope.estimators.targets import Target
from downslope.network import Network
from downslope.rules import AdamW, Muon, Rule
from downslope.settings import Count, Rate, Settings

SCHEDULES: dict[str, Callable[[float, int], Rate]] = {
    "constant": lambda lr, steps: lr,
    "cosine": lambda lr, steps: schedules.cosine(lr, steps, warmup=steps // 10),
    "linear": schedules.linear,
    "exponential": lambda lr, steps: schedules.exponential(lr, 0.01 ** (1 / steps)),
    "invscaling": lambda lr, steps: schedules.inverse_sqrt(lr, warmup=steps // 20),
    "one_cycle": schedules.one_cycle,
}

ADAMW = AdamW(lr=1e-2, betas=(0.9, 0.95), weight_decay=1.0)
MUON = Muon(lr=2e-2, weight_decay=0.3, adjust_lr_fn="match_rms_adamw")


@dataclass(frozen=True)
class Recipe:
    """Everything about a network but its rows and its seed.

    Attributes:
        rule: With its peak rate, which `schedule` then shapes.
        focus: The power of each column's relevance by which its inputs are scaled; 0 treats all alike.
        ramps: The scale of the inputs that bin a number, beside the number itself; 0 leaves them out.
        stops: Whether validation decides when to stop, and which epoch to keep. Otherwise the training loss does.
    """

    hidden: tuple[int, ...]
    rule: Rule | Literal["lbfgs"]
    epochs: int
    batch_size: int
    dropout: float = 0.0
    activation: str = "relu"
    schedule: str | Callable[[int], float] = "cosine"
    focus: float = 0.0
    ramps: float = 1.0
    gain: float = 1.0
    alpha: float = 0.0
    shuffle: bool = True
    stops: bool = False
    patience: int | None = None
    tol: float = 0.0

    def network(self, inputs: int, target: Target, seed: int) -> Network:
        """Return an untrained network, whose empty last layer makes it start as a constant."""
        sizes = [inputs, *self.hidden, target.outputs]
        network = Network(sizes, target.loss, activation=self.activation, seed=seed)
        network.weights[-1][...] = 0
        return network

    def work(self, inputs: int, outputs: int) -> int:
        """Return the multiplications that a row's forward passes take over the whole of training."""
        return self.epochs * sum(a * b for a, b in pairwise([inputs, *self.hidden, outputs]))


def recipe_for(rows: int, inputs: int, outputs: int) -> Recipe:
    """Return the one network that best suits a table of this size."""
    batch_size = _batch_size(rows, updates=8, most=256)
    return Recipe((64, 64), MUON, _epochs(40, rows), batch_size, dropout=0.03, focus=0.35, ramps=0.5)


def recipes_for(rows: int, inputs: int, outputs: int) -> dict[str, Recipe]:
    """Return recipes that fail in different ways, so that a blend of them suits most tables."""
    small = Recipe((64, 64), ADAMW, _epochs(24, rows), _batch_size(rows, updates=12, most=128), dropout=0.1)
    return {
        "main": recipe_for(rows, inputs, outputs),
        "smooth": replace(small, ramps=0.0),
        "sharp": replace(small, rule=ADAMW.replace(weight_decay=3.0), focus=0.9, ramps=0.7),
    }


def scout_for(rows: int) -> Recipe:
    """Return the brief run that finds out which columns matter."""
    rule, batch_size = ADAMW.replace(weight_decay=2.0), _batch_size(rows, updates=12, most=128)
    return Recipe((64,), rule, _epochs(8, rows), batch_size, dropout=0.1, ramps=0.6)


def folds_for(rows: int, inputs: int, outputs: int) -> int:
    """Return how many networks to train from each recipe."""
    return 6


def fraction_for(rows: int) -> float:
    """Return the share of the rows that each network holds out."""
    return 1 / 6


def scheduled(rule: Rule, steps: int, shape: str = "cosine") -> Rule:
    """Return the rule with its rate as the peak of a schedule, unless it has one already or wants none."""
    if callable(rule.lr) or not rule.scheduled:
        return rule
    return rule.replace(lr=SCHEDULES[shape](rule.lr, steps))


def decay_groups(rule: Rule) -> dict[str, Any] | None:
    """Return the `groups` for `train` that exempt biases from weight decay."""
    return {"biases.*": {"weight_decay": 0.0}} if rule.settings().get("weight_decay") else None


class repeating(Settings):
    """Starts a schedule again every `steps` updates, so that a warm start has a rate to go on with."""

    schedule: Callable[[int], float]
    steps: Count

    def __call__(self, n: int) -> float:
        return self.schedule(n % self.steps)


def _batch_size(rows: int, updates: int, most: int) -> int:
    return min(max(rows // updates, 16), most)


def _epochs(usual: int, rows: int) -> int:
    """More rows need fewer passes over them."""
    return math.ceil(usual * min(1, math.sqrt(20_000 / rows)))
