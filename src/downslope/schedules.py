"""Learning-rate schedules: pure functions of `n`, the number of updates made so far.

Pass one as a rule's `lr`. Wrap it in `per_epoch` to make `n` count epochs instead.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from downslope.settings import Count, Factor, Fraction, NonNegative, Positive, Rate, Schedule, Settings, Whole, require

__all__ = [
    "cosine",
    "exponential",
    "inverse_sqrt",
    "inverse_time",
    "join",
    "linear",
    "one_cycle",
    "per_epoch",
    "piecewise",
    "polynomial",
    "scaled",
    "step",
    "warm_restarts",
]


class inverse_time(Settings):
    """`lr / (1 + decay * floor(n / every))`."""

    lr: NonNegative
    decay: NonNegative = 1.0
    every: Count = 1

    def __call__(self, n: int) -> float:
        return self.lr / (1 + self.decay * (n // self.every))


class exponential(Settings):
    """`lr * decay ** n`."""

    lr: NonNegative
    decay: Factor

    def __call__(self, n: int) -> float:
        return self.lr * self.decay**n


class step(Settings):
    """`lr * factor ** floor(n / every)`, as torch's `StepLR`."""

    lr: NonNegative
    every: Count
    factor: Factor = 0.1

    def __call__(self, n: int) -> float:
        return self.lr * self.factor ** (n // self.every)


class inverse_sqrt(Settings):
    """`lr * sqrt((warmup + 1) / (n + 1))`, after a straight rise to `lr` at `n = warmup`."""

    lr: NonNegative
    warmup: Whole = 0

    def __call__(self, n: int) -> float:
        progress = (n + 1) / (self.warmup + 1)
        return self.lr * min(progress, progress**-0.5)


class linear(Settings):
    """A straight line from `lr` to `end` at `n = steps`, which then holds. It may rise, for a warm-up."""

    lr: NonNegative
    steps: Count
    end: NonNegative = 0.0

    def __call__(self, n: int) -> float:
        return self.end + (self.lr - self.end) * max(1 - n / self.steps, 0)


class polynomial(Settings):
    """`end + (lr - end) * (1 - n / steps) ** power`, then `end`."""

    lr: NonNegative
    steps: Count
    power: Positive = 2.0
    end: NonNegative = 0.0

    def __call__(self, n: int) -> float:
        return self.end + (self.lr - self.end) * max(1 - n / self.steps, 0) ** self.power


class cosine(Settings):
    """A straight rise to `lr` at `n = warmup`, then half a cosine down to `end` at `n = steps`, which holds.

    `steps` includes the warm-up, as in optax. The rise starts at `lr / (warmup + 1)`, so no update is wasted.
    """

    lr: NonNegative
    steps: Count
    warmup: Whole = 0
    end: NonNegative = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup >= self.steps:
            raise ValueError(f"steps includes the warm-up, so it must exceed {self.warmup}, got {self.steps}.")

    def __call__(self, n: int) -> float:
        if n < self.warmup:
            return self.lr * (n + 1) / (self.warmup + 1)
        return _half_cosine(self.lr, self.end, (n - self.warmup) / (self.steps - self.warmup))


class one_cycle(Settings):
    """Half a cosine up to `lr` and another down, as torch's `OneCycleLR` with `cycle_momentum=False`.

    It starts at `lr / div_factor`, and ends `final_div_factor` times lower than that, where it holds.
    """

    lr: NonNegative
    steps: Count
    pct_start: Fraction = 0.3
    div_factor: Positive = 25.0
    final_div_factor: Positive = 1e4

    def __call__(self, n: int) -> float:
        start, peak = self.lr / self.div_factor, self.pct_start * self.steps - 1
        if n < peak:
            return _half_cosine(start, self.lr, n / peak)
        return _half_cosine(self.lr, start / self.final_div_factor, (n - peak) / (max(self.steps - 1, 1) - peak))


class warm_restarts(Settings):
    """Half a cosine from `lr` to `end`, again and again, each `growth` times as long as the last (SGDR)."""

    lr: NonNegative
    period: Count
    growth: Count = 1
    end: NonNegative = 0.0

    def __call__(self, n: int) -> float:
        period = self.period
        while self.growth > 1 and n >= period:
            n, period = n - period, period * self.growth
        return _half_cosine(self.lr, self.end, n % period / period)


class piecewise(Settings):
    """`rates[0]` until `boundaries[0]`, `rates[1]` from there until `boundaries[1]`, and so on."""

    rates: Sequence[float]
    boundaries: Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_pieces(self.rates, NonNegative, self.boundaries)

    def __call__(self, n: int) -> float:
        return self.rates[bisect_right(self.boundaries, n)]


class join(Settings):
    """One schedule or fixed rate after another. Each takes over at its boundary, and counts from 0 there."""

    schedules: Sequence[Rate]
    boundaries: Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_pieces(self.schedules, Rate, self.boundaries)

    def __call__(self, n: int) -> float:
        piece = bisect_right(self.boundaries, n)
        lr = self.schedules[piece]
        return lr(n - (self.boundaries[piece - 1] if piece else 0)) if callable(lr) else lr


class scaled(Settings):
    """`factor * schedule(n)`."""

    schedule: Schedule
    factor: NonNegative

    def __call__(self, n: int) -> float:
        return self.factor * self.schedule(n)


class per_epoch(Settings):
    """Makes a schedule, or any function, count epochs instead of updates.

    `train` and `minimize` know how many `updates` make an epoch. Elsewhere, say it.
    """

    schedule: Schedule
    updates: Count | None = None

    def __call__(self, n: int) -> float:
        if self.updates is None:
            raise ValueError("The length of an epoch is not known here: write per_epoch(schedule, updates=...).")
        return self.schedule(n // self.updates)


def with_epoch_length(lr: Rate, updates: int, shift: int = 0) -> Rate:
    """Tell each `per_epoch` schedule in `lr` how many updates make an epoch, unless it already says.

    If earlier epochs had another length, `shift` is how many more updates they would have taken at this one.
    """
    if isinstance(lr, per_epoch) and lr.updates is None:
        bound = lr.replace(updates=updates)
        return (lambda n: bound(max(n + shift, 0))) if shift else bound
    if isinstance(lr, scaled):
        return lr.replace(schedule=with_epoch_length(lr.schedule, updates, shift))
    if isinstance(lr, join):
        return lr.replace(schedules=[with_epoch_length(piece, updates) for piece in lr.schedules])
    return lr


def _half_cosine(start: float, end: float, progress: float) -> float:
    return end if progress >= 1 else end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _check_pieces(pieces: Sequence[Rate], kind: object, boundaries: Sequence[int]) -> None:
    if len(pieces) != len(boundaries) + 1:
        raise ValueError(f"{len(boundaries)} boundaries need {len(boundaries) + 1} pieces, got {len(pieces)}.")
    for piece in pieces:
        require(kind, rate=piece)
    for boundary in boundaries:
        require(Count, boundary=boundary)
    if any(a >= b for a, b in pairwise(boundaries)):
        raise ValueError(f"boundaries must increase, got {boundaries}.")
