"""Adafactor, whose state is far smaller than the weights."""

from typing import Annotated, Any

import numpy as np

from downslope.rules.functions import epsilon
from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Check, NonNegative, Rate, is_number


def _are_floors(eps: Any) -> bool:
    return np.shape(eps) == (2,) and all(is_number(x) and x >= 0 for x in (0 if eps[0] is None else eps[0], eps[1]))


_Floors = Annotated[tuple[float | None, float], Check("two numbers of at least 0; the first may be None", _are_floors)]
_Exponent = Annotated[float, Check("a finite number of at most 0", lambda x: is_number(x) and x <= 0)]
_Threshold = Annotated[float, Check("a finite number of at least 1", lambda x: is_number(x) and x >= 1)]


class Adafactor(Rule):
    """RMSProp that keeps, of a matrix's squared gradients, only the means of the rows and of the columns.

        β = 1 - t^beta2_decay
        r ← β r + (1 - β) mean of each row of g²      c likewise, for each column
        v = r c / max(mean(r), ε₁)                    a vector keeps its whole v
        u = g / max(√v, ε₁)
        w ← (1 - lr λ) w - min(lr, 1 / √t) max(ε₂, rms(w)) u / max(1, rms(u) / d)

    Shazeer and Stern (2018), arXiv:1804.04235. As in torch, the last two axes of an array are its rows and columns.
    ε₁ defaults to the epsilon of the precision used, which is float32 for half-precision weights.
    """

    lr: Rate = 1e-2
    beta2_decay: _Exponent = -0.8
    eps: _Floors = (None, 1e-3)
    d: _Threshold = 1.0
    weight_decay: NonNegative = 0.0

    slots = ("row_var", "col_var", "variance")
    decoupled = True
    oriented = False
    typical_lr = 5e-2

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        eps1, eps2 = epsilon(w) if self.eps[0] is None else self.eps[0], self.eps[1]
        share = t**self.beta2_decay
        if w.ndim > 1:
            r = state.row_var = (1 - share) * state.row_var + share * np.mean(g**2, axis=-1, keepdims=True)
            c = state.col_var = (1 - share) * state.col_var + share * np.mean(g**2, axis=-2, keepdims=True)
            root = np.sqrt(r / np.maximum(np.mean(r, axis=-2, keepdims=True), eps1)) * np.sqrt(c)
        else:
            state.variance = (1 - share) * state.variance + share * g**2
            root = np.sqrt(state.variance)
        u = g / np.maximum(root, eps1)
        stride = np.minimum(lr, 1 / np.sqrt(t)) * np.maximum(eps2, _rms(w))
        w, _ = decayed(self, w, g, lr)
        return w - stride / np.maximum(1.0, _rms(u) / self.d) * u


def _rms(x: Array) -> Scalar:
    return np.sqrt(np.mean(x**2))
