"""Muon, which updates a whole matrix at a time."""

from typing import Annotated

import numpy as np

from downslope.rules.adam import AdamW
from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Check, Count, Flag, Fraction, NonNegative, Rate

_Quintic = Annotated[
    tuple[float, float, float], Check("three numbers", lambda x: np.shape(x) == (3,) and np.isfinite(x).all())
]
_Scaling = Annotated[
    str | None, Check("'original' or 'match_rms_adamw'", lambda x: x in (None, "original", "match_rms_adamw"))
]


class Muon(Rule):
    """Momentum, orthogonalised so that a matrix moves equally far in every direction.

        b ← μ b + (1 - μ) g
        X = μ b + (1 - μ) g, or b without `nesterov`; scaled to unit norm
        X ← a X + (b X Xᵀ + c (X Xᵀ)²) X      ns_steps times, with ns_coefficients (a, b, c)
        w ← (1 - lr λ) w - lr s X

    Matrices are laid out (in, out). s is √max(1, out / in), or 0.2 √max(in, out) with
    `adjust_lr_fn="match_rms_adamw"`. Other arrays go to `AdamW`, with the same rate and decay.

    Jordan et al. (2024), "Muon: An optimizer for hidden layers in neural networks". These are torch's
    equations, in the array's precision where torch uses bfloat16. optax also corrects b for bias.
    """

    lr: Rate = 1e-3
    weight_decay: NonNegative = 0.1
    momentum: Fraction = 0.95
    nesterov: Flag = True
    ns_coefficients: _Quintic = (3.4445, -4.775, 2.0315)
    eps: NonNegative = 1e-7
    ns_steps: Count = 5
    adjust_lr_fn: _Scaling = None

    slots = ("momentum_buffer",)
    decoupled = True
    typical_lr = 1e-2

    def for_shape(self, shape: tuple[int, ...]) -> Rule:
        return self if len(shape) == 2 else self.auxiliary()

    def auxiliary(self) -> Rule:
        return AdamW(self.lr, weight_decay=self.weight_decay)

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        mu = self.momentum
        w, g = decayed(self, w, g, lr)
        b = state.momentum_buffer = mu * state.momentum_buffer + (1 - mu) * g
        x = mu * b + (1 - mu) * g if self.nesterov else b

        inputs, outputs = w.shape
        x = self._orthogonalised(x) if inputs <= outputs else self._orthogonalised(x.T).T
        if self.adjust_lr_fn == "match_rms_adamw":
            return w - lr * 0.2 * max(inputs, outputs) ** 0.5 * x
        return w - lr * max(1, outputs / inputs) ** 0.5 * x

    def _orthogonalised(self, x: Array) -> Array:
        """Push the singular values of a wide matrix towards 1 by Newton-Schulz iteration."""
        a, b, c = self.ns_coefficients
        x = x / np.maximum(np.linalg.norm(x), self.eps)
        for _ in range(self.ns_steps):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        return x
