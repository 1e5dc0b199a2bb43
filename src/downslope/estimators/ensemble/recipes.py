"""How a network is built and trained, and which networks suit a table of a given size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from downslope.network import Network
from downslope.rules import AdamW, Muon, Rule
from downslope.tables.task.targets import Target

ADAMW = AdamW(lr=1e-2, betas=(0.9, 0.95), weight_decay=1.0)
MUON = Muon(lr=2e-2, weight_decay=0.2, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw")
_LINEAR_RULE = ADAMW.replace(lr=0.03, weight_decay=0.3)

# With more inputs than this, the first layer takes nearly all the time and memory.
_WIDE = 2000
_SMALL = 2000
_HUGE = 200_000


@dataclass(frozen=True)
class Recipe:
    """Everything about a network but its rows and its seed.

    Attributes:
        rule: With its peak rate, which `schedule` then shapes.
        focus: The power of each column's relevance by which its inputs are scaled; 0 treats all alike.
        ramps: The scale of the inputs that bin a number, beside the number itself.
        adapts: Whether `focus` and `ramps` apply, and held-out rows weigh and calibrate the network in its blend.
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
    adapts: bool = False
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


def recipes_for(
    rows: int, inputs: int, outputs: int, rule: Rule | None = None, hidden: tuple[int, ...] | None = None
) -> dict[str, Recipe]:
    """Return recipes for so many training rows that fail in different ways, so that a blend suits most tables.

    "main" is wider for more rows, and takes most of the time. "linear" is hard to beat on small and noisy tables.
    A `rule` is for both, and `hidden` for the first.
    """
    linear = Recipe((), rule or _LINEAR_RULE, _epochs(14, rows), _batch_size(rows, 1.5), focus=0.25, ramps=0.3)
    if inputs > _WIDE:
        hidden = (64 if inputs < 10 * _WIDE else 32,) if hidden is None else hidden
        rule = rule or ADAMW.replace(weight_decay=0.1)
        main = Recipe(hidden, rule, _epochs(10, rows), _batch_size(rows, 4), dropout=0.1, focus=0.7)
        return {"main": main, "linear": linear}
    # Muon needs large batches to be affordable, which leaves a small table too few updates.
    usual = ADAMW.replace(lr=0.015, weight_decay=0.4) if rows < _SMALL else MUON
    width = 64 if rows < _SMALL else 32 * min(round(0.4 * rows**0.25), 5)
    hidden = (width, width) if hidden is None else hidden
    return {"main": _main_recipe(rows, [inputs, *hidden, outputs], rule or usual), "linear": linear}


def _main_recipe(rows: int, sizes: list[int], rule: Rule) -> Recipe:
    """Train for as long as a fixed cost per row allows."""
    layers = [sorted(shape) for shape in pairwise(sizes)]
    batch_size, flop = _batch_size(rows, 1.5), 6.0 * sum(a * b for a, b in layers)
    if isinstance(rule, Muon):  # each of its iterations takes three products, whose cost a larger batch shares
        batch_size = _batch_size(rows, 5)
        flop += rule.ns_steps * sum(2 * a * a * (a + 2 * b) for a, b in layers[:-1]) / batch_size
    # A small table spends its time on more folds instead, and has fewer ramps, which can each be higher.
    affordable, ramps = (3.5e6, 0.8) if rows < _SMALL else (13e6, 0.45)
    usual = min(max(affordable / flop, 16), 64)
    if rows >= _SMALL and sizes[-1] == 1:  # the trees make up the fine detail that more epochs would add
        usual = max(0.6 * usual, 12)
    return Recipe(tuple(sizes[1:-1]), rule, _epochs(usual, rows), batch_size, dropout=0.03, focus=0.25, ramps=ramps)


def scout_for(rows: int) -> Recipe:
    """Return the brief run that finds out which columns matter."""
    rule = ADAMW.replace(weight_decay=2.0)
    return Recipe((64,), rule, _epochs(6, rows), _batch_size(rows, 1.5), dropout=0.1, ramps=0.6)


def trial_for(rows: int) -> Recipe:
    """Return the brief run that tries a way to learn the target."""
    return Recipe((32, 32), ADAMW.replace(weight_decay=0.5), _epochs(10, rows), _batch_size(rows, 1.5), stops=True)


def spread_for(rows: int) -> Recipe:
    """Return the run that learns the size of a regressor's errors."""
    return Recipe((32,), ADAMW.replace(weight_decay=2.0), 12, _batch_size(rows, 1.5), dropout=0.1, stops=True)


def folds_for(rows: int, inputs: int) -> int:
    """Return how many networks to train from each recipe."""
    return 2 if inputs > _WIDE or rows > _HUGE else 6 if rows < _SMALL else 4


def fraction_for(y: np.ndarray) -> float:
    """Return the share of the rows that each network holds out: less of a table that has more to spare."""
    rows = len(y)
    if y.ndim == 1:  # with one class far commoner than the rest, it is the rest that must be enough
        rows = min(rows, 5 * (rows - np.bincount(y).max()))
    return 1 / min(max(round(0.2 * math.sqrt(rows)), 6), 20)


def decay_groups(rule: Rule) -> dict[str, Any] | None:
    """Return the `groups` for `train` that exempt biases from weight decay."""
    return {"biases.*": {"weight_decay": 0.0}} if rule.settings().get("weight_decay") else None


def _batch_size(rows: int, size: float) -> int:
    """Return about `size` times the root of the rows, evened out so that the last batch is not a stub."""
    updates = math.ceil(rows / (size * math.sqrt(min(rows, 40_000))))
    return math.ceil(rows / updates)


def _epochs(usual: float, rows: int) -> int:
    """Very many rows need fewer passes over them."""
    return math.ceil(usual * min(1, math.sqrt(30_000 / rows)))
