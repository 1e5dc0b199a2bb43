"""Schedule-free AdamW, which averages its iterates instead of lowering its rate."""

from collections.abc import Callable

import numpy as np

from downslope.rules.rule import Array, Rule, Scalar, State
from downslope.settings import Betas, NonNegative, Rate, Whole


class ScheduleFreeAdamW(Rule):
    """Needs no schedule, and so no length fixed in advance.

    It steps z, averages z into x, and takes gradients at y between them. The parameters hold y. Evaluate at x,
    which `Optimizer.evaluation_weights` gives, and which `train` and `minimize` hand back.

        v ← β₂ v + (1 - β₂) g²
        z ← z - lr (g / (√v̂ + ε) + λ y)
        x ← (1 - c) x + c z      c is this update's share of the sum of (largest lr so far)^weight_lr_power
        y = β₁ x + (1 - β₁) z

    Defazio et al. (2024), arXiv:2405.15682. Equal to optax at a constant rate. When the rate changes, c here
    comes from the rate applied, where optax reads its schedule one update ahead.
    """

    lr: Rate = 2.5e-3
    betas: Betas = (0.9, 0.999)
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0
    warmup_steps: Whole = 0
    weight_lr_power: NonNegative = 2.0

    slots = ("z", "exp_avg_sq")
    scalars = ("lr_max", "weight_sum")
    scheduled = False
    decoupled = True
    typical_lr = 1e-2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.betas[0]:
            raise ValueError("betas[0] must be above 0: the averaged weights are recovered by dividing by it.")

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        if self.warmup_steps:
            lr = lr * np.minimum(t / self.warmup_steps, 1.0)
        state.lr_max = np.maximum(state.lr_max, lr)
        weight = state.lr_max**self.weight_lr_power
        state.weight_sum = state.weight_sum + weight
        c = np.where(weight > 0, weight / state.weight_sum, 0.0)

        state.z = np.where(t == 1, w, state.z)
        x = self.evaluation_weights(w, state)
        v = state.exp_avg_sq = beta2 * state.exp_avg_sq + (1 - beta2) * g**2
        z = state.z = state.z - lr * (g / (np.sqrt(v / (1 - beta2**t)) + self.eps) + self.weight_decay * w)
        x = x + c * (z - x)
        return z + beta1 * (x - z)

    def evaluation_weights(self, w: Array, state: State) -> Array:
        return state.z + (w - state.z) / self.betas[0]

    def confined(self, w: Array, state: State, inside: Callable[[Array], Array]) -> Array:
        x = inside(self.evaluation_weights(w, state))
        z = state.z = inside(state.z)
        return inside(z + self.betas[0] * (x - z))
