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
MUON = Muon(lr=2e-2, weight_decay=0.3, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw")

# With more inputs than this, the first layer takes nearly all the time and memory.
_WIDE = 2000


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


def recipe_for(rows: int, inputs: int, outputs: int) -> Recipe:
    """Return the one network that best suits so many training rows: wider for more, and as long as is affordable."""
    if inputs > _WIDE:
        hidden = (64 if inputs < 10 * _WIDE else 32,)
        return Recipe(hidden, ADAMW.replace(weight_decay=0.1), _epochs(10, rows), _batch_size(rows, 4), dropout=0.1)
    width = 32 * min(max(round(0.4 * rows**0.25), 2), 5)
    batch_size = _batch_size(rows, 5)
    layers = list(pairwise([inputs, width, width, outputs]))
    # Each of Muon's iterations takes three products, and a batch shares their cost.
    muon = MUON.ns_steps * sum(2 * min(a, b) ** 2 * (2 * max(a, b) + min(a, b)) for a, b in layers[:-1])
    flop = 6 * sum(a * b for a, b in layers) + muon / batch_size
    epochs = min(max(_flop_per_row(rows) / folds_for(rows, inputs) / flop, 16), 80)
    return Recipe((width, width), MUON, _epochs(epochs, rows), batch_size, dropout=0.03, focus=0.35, ramps=0.5)


def recipes_for(rows: int, inputs: int, outputs: int) -> dict[str, Recipe]:
    """Return recipes that fail in different ways, so that a blend of them suits most tables."""
    main = recipe_for(rows, inputs, outputs)
    if inputs > _WIDE:
        return {"main": main}
    small = Recipe((64, 64), ADAMW, _epochs(14, rows), _batch_size(rows, 1.5), dropout=0.1)
    return {
        "main": main,
        "sharp": replace(small, focus=0.7, ramps=1.5),
        "smooth": replace(small, epochs=_epochs(20, rows), focus=0.2, ramps=0.0),
    }


def scout_for(rows: int) -> Recipe:
    """Return the brief run that finds out which columns matter."""
    rule = ADAMW.replace(weight_decay=2.0)
    return Recipe((64,), rule, _epochs(6, rows), _batch_size(rows, 1.5), dropout=0.1, ramps=0.6)


def folds_for(rows: int, inputs: int) -> int:
    """Return how many networks to train from each recipe."""
    return 2 if inputs > _WIDE or rows > 200_000 else 4


def fraction_for(rows: int) -> float:
    """Return the share of the rows that each network holds out: less of a table that has more."""
    return 1 / min(max(round(0.2 * math.sqrt(rows)), 5), 20)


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


def _flop_per_row(rows: int) -> float:
    """What the main networks may spend. On a small table, more of the time goes on overheads."""
    return 20e6 if rows < 2000 else 40e6


def _batch_size(rows: int, size: float) -> int:
    """Return about `size` times the root of the rows, evened out so that the last batch is not a stub."""
    updates = math.ceil(rows / (size * math.sqrt(min(rows, 40_000))))
    return math.ceil(rows / updates)


def _epochs(usual: float, rows: int) -> int:
    """Very many rows need fewer passes over them, and very few need more."""
    return math.ceil(usual * min(max(1, 100 / rows), 3, math.sqrt(30_000 / rows)))
