"""LAMB, which moves each array in proportion to its size."""

import numpy as np

from downslope.rules.rule import Array, Rule, Scalar, State
from downslope.settings import Betas, NonNegative, Rate


class LAMB(Rule):
    """AdamW whose step for each array is `lr` times the norm of its weights, which suits very large batches.

        u = m̂ / (√v̂ + ε) + λ w      m̂ and v̂ as in Adam
        w ← w - lr u ‖w‖ / ‖u‖      or w - lr u, if either norm is 0

    You et al. (2020), arXiv:1904.00962. As in optax, with no limit on ‖w‖.
    """

    lr: Rate = 1e-3
    betas: Betas = (0.9, 0.999)
    eps: NonNegative = 1e-6
    weight_decay: NonNegative = 0.0

    slots = ("exp_avg", "exp_avg_sq")
    decoupled = True
    typical_lr = 1e-2

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        m = state.exp_avg = beta1 * state.exp_avg + (1 - beta1) * g
        v = state.exp_avg_sq = beta2 * state.exp_avg_sq + (1 - beta2) * g**2
        u = m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + self.eps) + self.weight_decay * w
        w_norm, u_norm = np.linalg.norm(w), np.linalg.norm(u)
        return w - lr * np.where((w_norm == 0) | (u_norm == 0), 1.0, w_norm / u_norm) * u
