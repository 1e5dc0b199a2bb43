"""Functions of two variables, each of which shows one difficulty of gradient descent."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from downslope.rules import SGD, AdaGrad, Adam, Momentum, Nesterov, RMSProp, Rule

Point = tuple[float, float]
Bounds = tuple[tuple[float, float], tuple[float, float]]


@dataclass(frozen=True)
class Surface:
    """A function, and how a race over it is set. A runner finishes when the function falls to `goal`."""

    function: Callable[[float, float], float]
    start: Point
    goal: float | None = None
    bounds: Bounds | None = None
    steps: int = 500
    rules: tuple[Rule, ...] = ()
    title: str = ""
    lesson: str = ""


def _field(plain: float, adaptive: float) -> tuple[Rule, ...]:
    """Relatives share a rate, so that what sets their paths apart is the idea that each adds."""
    return SGD(plain), Momentum(plain), Nesterov(plain), *_adaptive(adaptive)


def _adaptive(lr: float) -> tuple[Rule, ...]:
    return AdaGrad(lr), RMSProp(lr, alpha=0.9), Adam(lr)


def _hollow(x: float, y: float, width: float) -> float:
    return np.exp(-(x**2 + y**2) / width**2)


SURFACES = {
    "ravine": Surface(
        lambda x, y: (x**2 + 40 * y**2) / 2,
        start=(-9.0, 1.5),
        goal=0.01,
        bounds=((-10, 3), (-2.6, 2.6)),
        steps=200,
        # Looking ahead makes Nesterov unstable here above a rate of 0.036.
        rules=(SGD(0.048), Momentum(0.048, 0.6), Nesterov(0.03, 0.6), *_adaptive(0.15)),
        title="A ravine",
        lesson="SGD zigzags between the steep walls. A momentum of 0.6 damps the zigzag and builds speed along "
        "the floor. AdaGrad's steps shrink until it stalls; RMSProp forgets old gradients and goes on.",
    ),
    "saddle": Surface(
        lambda x, y: x**2 / 2 + (y**2 - 1) ** 2 / 4,
        start=(-1.5, 1e-4),
        goal=0.01,
        bounds=((-1.7, 1.1), (-1.45, 1.45)),
        steps=300,
        rules=_field(0.05, 0.05),
        title="A saddle",
        lesson="The way down starts with almost no slope. SGD waits at the saddle; rules that divide by the "
        "gradient's size turn at once.",
    ),
    "plateau": Surface(
        lambda x, y: 1 - _hollow(x, 1.3 * y, 1.5),
        start=(-3.4, 1.3),
        goal=0.01,
        bounds=((-4, 1.8), (-1.9, 2.1)),
        steps=500,
        rules=_field(0.3, 0.05),
        title="A plateau",
        lesson="Steps in proportion to the slope barely move on the flat. Dividing by the gradient's size keeps "
        "the pace, unless the divisor only ever grows, as AdaGrad's does.",
    ),
    "local-minimum": Surface(
        lambda x, y: 0.1 * (x - 2) ** 2 + 0.15 * y**2 - 0.7 * _hollow(x + 1.2, y - 0.4, 0.7),
        start=(-4.0, 1.0),
        goal=0.01,
        bounds=((-4.6, 4.8), (-2.2, 2.4)),
        steps=300,
        rules=_field(0.08, 0.15),
        title="A local minimum",
        lesson="A hollow lies on the way down. It holds every rule that follows the present slope alone; those "
        "with momentum roll through.",
    ),
    "rosenbrock": Surface(
        lambda x, y: (1 - x) ** 2 + 100 * (y - x**2) ** 2,
        start=(-1.2, 1.8),
        goal=0.01,
        bounds=((-1.7, 1.5), (-0.5, 2.1)),
        steps=5000,
        rules=_field(0.0008, 0.005),
        title="Rosenbrock's valley",
        lesson="The valley is easy to find and slow to follow. The steep first steps fill AdaGrad's sum for good, "
        "so it stalls; RMSProp forgets them and goes on.",
    ),
}
