"""Rules that give each weight its own rate, from the size of its past gradients."""

import numpy as np

from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Flag, Fraction, NonNegative, Rate


class AdaGrad(Rule):
    """Divides by the root of all squared gradients so far, so its steps only ever shrink.

        s ← s + g²
        w ← w - lr / (1 + (t - 1) lr_decay) · g / (√s + ε)

    Duchi, Hazan and Singer (2011), "Adaptive Subgradient Methods for Online Learning and Stochastic
    Optimization". As in torch. optax and Keras start s at 0.1 and put ε under the root.
    """

    lr: Rate = 1e-2
    lr_decay: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    initial_accumulator_value: NonNegative = 0.0
    eps: NonNegative = 1e-10

    slots = ("sum",)
    typical_lr = 0.03

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        s = state.sum = np.where(t == 1, self.initial_accumulator_value, state.sum) + g**2
        return w - lr / (1 + (t - 1) * self.lr_decay) * g / (np.sqrt(s) + self.eps)


class RMSProp(Rule):
    """AdaGrad that forgets: divides by the root of a running mean of squared gradients.

        v ← α v + (1 - α) g²
        m ← α m + (1 - α) g      if centered; otherwise m = 0
        b ← μ b + g / (√(v - m²) + ε)
        w ← w - lr b

    Tieleman and Hinton (2012), Coursera lecture 6.5; centred by Graves (2013), arXiv:1308.0850. As in torch,
    except that v - m² is kept from rounding below zero. optax and Keras use α = 0.9, put ε under the root,
    and keep the rate inside b.
    """

    lr: Rate = 1e-2
    alpha: Fraction = 0.99
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0
    momentum: Fraction = 0.0
    centered: Flag = False

    slots = ("square_avg", "grad_avg", "momentum_buffer")
    typical_lr = 1e-3

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        v = state.square_avg = self.alpha * state.square_avg + (1 - self.alpha) * g**2
        if self.centered:
            m = state.grad_avg = self.alpha * state.grad_avg + (1 - self.alpha) * g
            v = np.maximum(v - m**2, 0.0)
        b = g / (np.sqrt(v) + self.eps)
        if self.momentum:
            b = state.momentum_buffer = self.momentum * state.momentum_buffer + b
        return w - lr * b


class Adadelta(Rule):
    """RMSProp whose steps are also scaled by the size of its past steps, so that they have the weights' units.

        v ← ρ v + (1 - ρ) g²
        Δ = √((u + ε) / (v + ε)) g
        u ← ρ u + (1 - ρ) Δ²
        w ← w - lr Δ

    Zeiler (2012), arXiv:1212.5701. As in torch and optax. Keras defaults to ρ = 0.95 and a rate of 0.001.
    """

    lr: Rate = 1.0
    rho: Fraction = 0.9
    eps: NonNegative = 1e-6
    weight_decay: NonNegative = 0.0

    slots = ("square_avg", "acc_delta")
    typical_lr = 1.0

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        v = state.square_avg = self.rho * state.square_avg + (1 - self.rho) * g**2
        delta = np.sqrt((state.acc_delta + self.eps) / (v + self.eps)) * g
        state.acc_delta = self.rho * state.acc_delta + (1 - self.rho) * delta**2
        return w - lr * delta
