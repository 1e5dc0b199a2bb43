"""AdEMAMix, which remembers gradients for thousands of updates."""

import numpy as np

from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Betas, Fraction, NonNegative, Rate, Whole


class AdEMAMix(Rule):
    """AdamW with a second, far slower mean of the gradient added to the first. It pays in long runs.

        s ← β₃ s + (1 - β₃) g      not corrected for its start at zero
        w ← (1 - lr λ) w - lr (m̂ + α s) / (√v̂ + ε)      m̂ and v̂ as in Adam

    Over `warmup_steps` updates, α rises in a straight line from 0, and the half-life of s from that of m.

    Pagliardini, Ablin and Grangier (2024), arXiv:2409.03137. As in optax, which takes schedules for α and β₃.
    """

    lr: Rate = 1e-3
    betas: Betas = (0.9, 0.999)
    beta3: Fraction = 0.9999
    alpha: NonNegative = 5.0
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0
    warmup_steps: Whole = 0

    slots = ("exp_avg", "exp_avg_slow", "exp_avg_sq")
    decoupled = True
    typical_lr = 5e-3

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        (beta1, beta2), beta3, alpha = self.betas, self.beta3, self.alpha
        if self.warmup_steps:
            done = np.minimum(t / self.warmup_steps, 1.0)
            alpha, beta3 = done * alpha, 0.5 ** (1 / ((1 - done) * _half_life(beta1) + done * _half_life(beta3)))
        w, g = decayed(self, w, g, lr)
        m = state.exp_avg = beta1 * state.exp_avg + (1 - beta1) * g
        s = state.exp_avg_slow = beta3 * state.exp_avg_slow + (1 - beta3) * g
        v = state.exp_avg_sq = beta2 * state.exp_avg_sq + (1 - beta2) * g**2
        return w - lr * (m / (1 - beta1**t) + alpha * s) / (np.sqrt(v / (1 - beta2**t)) + self.eps)


def _half_life(beta: float) -> float:
    return np.log(0.5) / np.log(beta) if beta else 0.0
