"""Adam and its variations."""

import numpy as np

from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Betas, Flag, NonNegative, Rate


class _Moments(Rule):
    """What the family shares: running means of the gradient and of its square."""

    lr: Rate = 1e-3
    betas: Betas = (0.9, 0.999)
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0

    slots = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    typical_lr = 3e-3

    @property
    def decoupled(self) -> bool:
        return getattr(self, "decoupled_weight_decay", False)

    def moments(self, g: Array, state: State) -> tuple[Array, Array]:
        beta1, beta2 = self.betas
        m = state.exp_avg = beta1 * state.exp_avg + (1 - beta1) * g
        v = state.exp_avg_sq = beta2 * state.exp_avg_sq + (1 - beta2) * g**2
        return m, v


class Adam(_Moments):
    """Momentum and RMSProp together, both corrected for having started at zero.

        m ← β₁ m + (1 - β₁) g        m̂ = m / (1 - β₁ᵗ)
        v ← β₂ v + (1 - β₂) g²       v̂ = v / (1 - β₂ᵗ)
        w ← w - lr m̂ / (√v̂ + ε)

    Kingma and Ba (2015), arXiv:1412.6980. `amsgrad` (Reddi et al., 2018) uses the largest v so far. With
    `bias_correction=False`, early steps are up to 6.6 times too long. As in torch. Keras and scikit-learn add
    ε to √v instead of √v̂, and optax's AMSGrad takes the largest v̂.
    """

    amsgrad: Flag = False
    decoupled_weight_decay: Flag = False
    bias_correction: Flag = True

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        w, g = decayed(self, w, g, lr)
        m, v = self.moments(g, state)
        if self.amsgrad:
            v = state.max_exp_avg_sq = np.maximum(state.max_exp_avg_sq, v)
        if self.bias_correction:
            m, v = m / (1 - beta1**t), v / (1 - beta2**t)
        return w - lr * m / (np.sqrt(v) + self.eps)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, so that it is not rescaled with the gradient.

        w ← (1 - lr λ) w - lr m̂ / (√v̂ + ε)

    Loshchilov and Hutter (2019), arXiv:1711.05101. As in torch, λ defaults to 0.01; optax has 0.0001 and
    Keras 0.004.
    """

    weight_decay: NonNegative = 1e-2
    decoupled_weight_decay: Flag = True


class Adamax(Rule):
    """Adam with a decaying maximum in place of the root mean square.

        m ← β₁ m + (1 - β₁) g
        u ← max(β₂ u, |g| + ε)
        w ← w - lr / (1 - β₁ᵗ) · m / u

    Kingma and Ba (2015), arXiv:1412.6980, section 7. As in torch and optax. Keras adds ε after the maximum.
    """

    lr: Rate = 2e-3
    betas: Betas = (0.9, 0.999)
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0

    slots = ("exp_avg", "exp_inf")
    typical_lr = 1e-2

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        w, g = decayed(self, w, g, lr)
        m = state.exp_avg = beta1 * state.exp_avg + (1 - beta1) * g
        u = state.exp_inf = np.maximum(beta2 * state.exp_inf, abs(g) + self.eps)
        return w - lr / (1 - beta1**t) * m / u


class NAdam(_Moments):
    """Adam with Nesterov's look-ahead, and a momentum that warms up.

        μₜ = β₁ (1 - 0.96^(t ψ) / 2)      ψ is momentum_decay; Πₜ = μ₁ μ₂ … μₜ
        m̂ = μₜ₊₁ m / (1 - Πₜ₊₁) + (1 - μₜ) g / (1 - Πₜ)
        w ← w - lr m̂ / (√v̂ + ε)           m, v and v̂ as in Adam

    Dozat (2016), "Incorporating Nesterov Momentum into Adam". As in torch. optax keeps μ at β₁, and Keras
    has ψ = 1.
    """

    lr: Rate = 2e-3
    momentum_decay: NonNegative = 4e-3
    decoupled_weight_decay: Flag = False

    scalars = ("mu_product",)

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        w, g = decayed(self, w, g, lr)
        m, v = self.moments(g, state)
        mu, mu_next = (beta1 * (1 - 0.96 ** (step * self.momentum_decay) / 2) for step in (t, t + 1))
        product = state.mu_product = np.where(t == 1, 1.0, state.mu_product) * mu
        m_hat = mu_next / (1 - product * mu_next) * m + (1 - mu) / (1 - product) * g
        return w - lr * m_hat / (np.sqrt(v / (1 - beta2**t)) + self.eps)


class RAdam(_Moments):
    """Adam that falls back on plain momentum until v has seen enough gradients to be trusted.

        ρ∞ = 2 / (1 - β₂) - 1        ρ = ρ∞ - 2 t β₂ᵗ / (1 - β₂ᵗ)
        r = √((ρ - 4)(ρ - 2) ρ∞ / ((ρ∞ - 4)(ρ∞ - 2) ρ))
        w ← w - lr m̂ r √(1 - β₂ᵗ) / (√v + ε)      if ρ > 5; otherwise w ← w - lr m̂

    Liu et al. (2020), arXiv:1908.03265. As in torch. optax adds ε to √v̂ and rectifies from ρ ≥ 5.
    """

    decoupled_weight_decay: Flag = False

    typical_lr = 1e-2

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        w, g = decayed(self, w, g, lr)
        m, v = self.moments(g, state)
        rho_inf = 2 / (1 - beta2) - 1
        rho = rho_inf - 2 * t * beta2**t / (1 - beta2**t)
        r = np.sqrt((rho - 4) * (rho - 2) * rho_inf / ((rho_inf - 4) * (rho_inf - 2) * rho))
        adaptive = r * np.sqrt(1 - beta2**t) / (np.sqrt(v) + self.eps)
        return w - lr / (1 - beta1**t) * m * np.where(rho > 5, adaptive, 1.0)
