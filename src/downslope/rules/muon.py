"""Muon and NorMuon, which orthogonalise the update of each matrix."""

from typing import Annotated

import numpy as np

from downslope.rules.functions import rough_products
from downslope.rules.matrix import MatrixRule, as_matrix
from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Check, Count, Flag, Fraction, NonNegative, Rate

_Quintic = Annotated[
    tuple[float, float, float], Check("three numbers", lambda x: np.shape(x) == (3,) and np.isfinite(x).all())
]
_Scaling = Annotated[
    str | None, Check("'original' or 'match_rms_adamw'", lambda x: x in (None, "original", "match_rms_adamw"))
]
_STEPS_AT_ONCE = 3  # each multiplies the rounding errors of X Xᵀ by up to a², so it is then worked out afresh
_ROUGH_STEPS_AT_ONCE = 2  # with three, the errors of bfloat16 can make the iteration diverge


class Muon(MatrixRule):
    """Momentum, orthogonalised so that a matrix moves equally far in every direction.

        b ← μ b + (1 - μ) g
        X = μ b + (1 - μ) g, or b without `nesterov`; scaled to unit norm
        X ← a X + (b X Xᵀ + c (X Xᵀ)²) X      ns_steps times, with ns_coefficients (a, b, c)
        w ← (1 - lr λ) w - lr s X

    Matrices are laid out (in, out). s is √max(1, out / in), or 0.2 √max(in, out) with
    `adjust_lr_fn="match_rms_adamw"`. Other arrays go to `AdamW`, with the same rate and decay. With `flatten`,
    which a torch module turns on, a convolution's kernel counts as a matrix.

    Jordan et al. (2024), "Muon: An optimizer for hidden layers in neural networks". These are torch's
    equations; optax also corrects b for bias. torch always iterates in bfloat16. Here that takes `bfloat16=True`,
    which is faster for wide float32 matrices on hardware that has it, and moves X by a few percent or more.
    """

    lr: Rate = 1e-3
    weight_decay: NonNegative = 0.1
    momentum: Fraction = 0.95
    nesterov: Flag = True
    ns_coefficients: _Quintic = (3.4445, -4.775, 2.0315)
    eps: NonNegative = 1e-7
    ns_steps: Count = 5
    adjust_lr_fn: _Scaling = None
    flatten: Flag = False
    bfloat16: Flag = False

    slots = ("momentum_buffer",)
    decoupled = True
    typical_lr = 1e-2

    def for_hidden_layers(self) -> Rule:
        return self.replace(flatten=True)

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        x = _orthogonal_momentum(self, g, state, self.eps)
        inputs, outputs = x.shape
        if self.adjust_lr_fn == "match_rms_adamw":
            return w - lr * 0.2 * max(inputs, outputs) ** 0.5 * x.reshape(w.shape)
        return w - lr * max(1, outputs / inputs) ** 0.5 * x.reshape(w.shape)


class NorMuon(MatrixRule):
    """Muon that also evens out how far each neuron moves, by a running mean of its squared updates.

        X as in Muon
        v ← β₂ v + (1 - β₂) mean(X²)      one for each output, over its inputs
        X̂ = X / (√v + ε)
        w ← (1 - lr λ) w - 0.2 lr X̂ / rms(X̂)

    Li et al. (2025), arXiv:2510.05491, whose algorithm is this with `nesterov=False`; their code looks ahead.
    The update is as large as AdamW's, which takes the other arrays at the same rate. As in pytorch_optimizer
    with `update_scale="match_rms"`, but in the array's precision unless `bfloat16` is set.
    """

    lr: Rate = 1e-3
    weight_decay: NonNegative = 0.1
    momentum: Fraction = 0.95
    beta2: Fraction = 0.95
    nesterov: Flag = True
    ns_coefficients: _Quintic = (3.4445, -4.775, 2.0315)
    eps: NonNegative = 1e-10
    ns_steps: Count = 5
    flatten: Flag = True
    bfloat16: Flag = False

    slots = ("momentum_buffer", "second_momentum_buffer")
    decoupled = True
    typical_lr = 2e-2

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        w, g = decayed(self, w, g, lr)
        x = _orthogonal_momentum(self, g, state, Muon.eps)
        squares = np.mean(x**2, axis=0, keepdims=True)
        v = state.second_momentum_buffer = self.beta2 * state.second_momentum_buffer + (1 - self.beta2) * squares
        evening = 1 / (np.sqrt(v) + self.eps)
        rms = np.sqrt(np.mean(squares * evening * evening))
        return w - (0.2 * lr / (rms + self.eps) * evening * x).reshape(w.shape)


def _orthogonal_momentum(rule: Muon | NorMuon, g: Array, state: State, least_norm: float) -> Array:
    mu = rule.momentum
    b = state.momentum_buffer = mu * state.momentum_buffer + (1 - mu) * g
    x = as_matrix(mu * b + (1 - mu) * g if rule.nesterov else b)
    x = x / np.maximum(np.linalg.norm(x), least_norm)
    is_oblong = max(x.shape) > 1.25 * min(x.shape)  # a square matrix gains nothing from several steps at once
    at_once = 1 if not is_oblong else _ROUGH_STEPS_AT_ONCE if rule.bfloat16 else _STEPS_AT_ONCE
    with rough_products(rule.bfloat16):
        for done in range(0, rule.ns_steps, at_once):
            x = _newton_schulz(x, min(at_once, rule.ns_steps - done), *rule.ns_coefficients)
    return x


def _newton_schulz(x: Array, steps: int, a: float, b: float, c: float) -> Array:
    """Push the singular values towards 1.

    Each step multiplies X by a polynomial in X Xᵀ. So several can be taken on that small, symmetric matrix alone,
    and their product applied once.
    """
    is_wide = x.shape[0] <= x.shape[1]
    gram = x @ x.T if is_wide else x.T @ x
    product = None
    for _ in range(steps):
        factor = a * np.identity(len(gram), like=gram) + b * gram + c * (gram @ gram)
        product = factor if product is None else product @ factor
        gram = factor @ gram @ factor
    return product @ x if is_wide else x @ product
