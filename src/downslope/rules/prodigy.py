"""Prodigy, which finds its own rate."""

from typing import Annotated

import numpy as np

from downslope.rules.functions import total
from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Betas, Check, Flag, Fraction, NonNegative, Positive, Rate, is_number

_Growth = Annotated[float | None, Check("at least 1, or None", lambda x: x is None or (is_number(x) and x >= 1))]


class Prodigy(Rule):
    """Adam times d, a growing estimate of the distance from the start w₀ to the solution. Leave `lr` at 1.

        γ = lr d                                     times √(1 - β₂ᵗ) / (1 - β₁ᵗ) with `use_bias_correction`
        m ← β₁ m + (1 - β₁) d g                      v ← β₂ v + (1 - β₂) d² g²
        r ← β₃ r + γ (d / d0) ⟨g, w₀ - w⟩            β₃ is √β₂ unless given
        s ← β₃ s + γ (d / d0) g                      with d in place of γ, under `safeguard_warmup`
        d ← max(d, d_coef r / ‖s‖₁)                  over all parameters of the group
        w ← (1 - γ λ) w - γ m / (√v + d ε)

    Mishchenko and Defazio (2024), arXiv:2306.06101. As in prodigyopt, but for one thing: there all groups share
    one d. Once it has left `d0`, d grows by at most `growth_rate` times in an update, if that is given.
    """

    lr: Rate = 1.0
    betas: Betas = (0.9, 0.999)
    beta3: Fraction | None = None
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0
    decouple: Flag = True
    use_bias_correction: Flag = False
    safeguard_warmup: Flag = False
    d0: Positive = 1e-6
    d_coef: Positive = 1.0
    growth_rate: _Growth = None

    slots = ("exp_avg", "exp_avg_sq", "s", "p0")
    scalars = ("d", "d_max", "d_numerator")
    typical_lr = 1.0

    def __post_init__(self) -> None:
        if self.growth_rate == np.inf:  # prodigyopt's way to say that there is no limit
            object.__setattr__(self, "growth_rate", None)
        super().__post_init__()

    @property
    def decoupled(self) -> bool:
        return self.decouple

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        beta3 = beta2**0.5 if self.beta3 is None else self.beta3
        d = np.where(t == 1, self.d0, state.d)
        gamma = lr * d * (np.sqrt(1 - beta2**t) / (1 - beta1**t) if self.use_bias_correction else 1)
        start = state.p0 = np.where(t == 1, w, state.p0)
        shrunk, g = decayed(self, w, g, gamma)

        m = state.exp_avg = beta1 * state.exp_avg + (1 - beta1) * d * g
        v = state.exp_avg_sq = beta2 * state.exp_avg_sq + (1 - beta2) * d * d * g * g
        r = state.d_numerator = beta3 * state.d_numerator + gamma * d / self.d0 * np.sum(g * (start - w))
        s = state.s = beta3 * state.s + (d if self.safeguard_warmup else gamma) * d / self.d0 * g

        length = total(abs(s))
        estimate = np.where((length > 0) & (lr > 0), self.d_coef * total(r) / length, 0.0)
        state.d = state.d_max = np.maximum(np.maximum(state.d_max, self.d0), estimate)
        if self.growth_rate:
            state.d = np.minimum(state.d_max, self.growth_rate * np.where(d == self.d0, state.d_max, d))
        return shrunk - gamma * (m if beta1 else state.d * g) / (np.sqrt(v) + state.d * self.eps)
