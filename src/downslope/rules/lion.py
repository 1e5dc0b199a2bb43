"""Lion, which moves every weight by the same amount."""

import numpy as np

from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Betas, NonNegative, Rate


class Lion(Rule):
    """Steps by the sign of a blend of momentum and gradient. It wants a smaller rate than Adam.

        w ← (1 - lr λ) w - lr sign(β₁ m + (1 - β₁) g)
        m ← β₂ m + (1 - β₂) g

    Chen et al. (2023), arXiv:2302.06675. As in optax, except that λ defaults to 0 and not 0.001.
    """

    lr: Rate = 1e-4
    betas: Betas = (0.9, 0.99)
    weight_decay: NonNegative = 0.0

    slots = ("exp_avg",)
    decoupled = True
    typical_lr = 1e-3

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        w, g = decayed(self, w, g, lr)
        direction = np.sign(beta1 * state.exp_avg + (1 - beta1) * g)
        state.exp_avg = beta2 * state.exp_avg + (1 - beta2) * g
        return w - lr * direction
