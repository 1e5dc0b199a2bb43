"""Gradient descent, and momentum in its three forms."""

import numpy as np

from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Flag, Fraction, NonNegative, Rate


class SGD(Rule):
    """Gradient descent.

        w ← w - lr g

    Robbins and Monro (1951), "A Stochastic Approximation Method". Weight decay is added to the gradient.
    It takes torch's arguments: with `momentum` it is `Momentum`, and with `nesterov` too it is `Nesterov`.
    """

    lr: Rate = 1e-3
    momentum: Fraction = 0.0
    dampening: Fraction = 0.0
    weight_decay: NonNegative = 0.0
    nesterov: Flag = False

    slots = ("momentum_buffer",)
    typical_lr = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.dampening or not self.momentum):
            raise ValueError("nesterov=True needs a momentum above 0 and no dampening.")

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        if self.nesterov:
            return Nesterov(momentum=self.momentum).update(w, g, state, lr, t)
        if self.momentum:
            return Momentum(momentum=self.momentum, dampening=self.dampening).update(w, g, state, lr, t)
        return w - lr * g


class Momentum(Rule):
    """Gradient descent with a velocity, which damps zigzags and builds speed along a steady slope.

        b ← μ b + (1 - dampening) g      summed; the first update takes all of g
        b ← μ b + (1 - μ) g              with average=True
        w ← w - lr b

    Polyak (1964), "Some methods of speeding up the convergence of iteration methods". The summed form is
    torch's and optax's; the averaged form is the deeplearning.ai course's. Summed at rate α equals averaged
    at α / (1 - μ). Keras and scikit-learn keep the rate inside b, which differs once the rate changes.
    """

    lr: Rate = 1e-3
    momentum: Fraction = 0.9
    dampening: Fraction = 0.0
    weight_decay: NonNegative = 0.0
    average: Flag = False

    slots = ("momentum_buffer",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.average and self.dampening:
            raise ValueError("average=True already scales the gradient by 1 - momentum: leave dampening at 0.")

    @property
    def typical_lr(self) -> float:
        return 0.03 / (1 - self.momentum) if self.average else 0.03

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        share = 1 - self.momentum if self.average else np.where(t == 1, 1.0, 1 - self.dampening)
        b = state.momentum_buffer = self.momentum * state.momentum_buffer + share * g
        return w - lr * b


class Nesterov(Rule):
    """Momentum that takes its gradient where the velocity is about to carry it.

        b ← μ b + g
        w ← w - lr (g + μ b)

    Nesterov (1983), in the form of Sutskever et al. (2013), "On the importance of initialization and momentum
    in deep learning". As in torch and optax, `w` is the look-ahead point and the rate stays outside b.
    """

    lr: Rate = 1e-3
    momentum: Fraction = 0.9
    weight_decay: NonNegative = 0.0

    slots = ("momentum_buffer",)
    typical_lr = 0.03

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        b = state.momentum_buffer = self.momentum * state.momentum_buffer + g
        return w - lr * (g + self.momentum * b)
