"""SOAP, which runs Adam along the principal axes of each matrix's gradients."""

import numpy as np

from downslope.rules.adam import AdamW
from downslope.rules.matrix import MatrixRule, as_matrix
from downslope.rules.rule import Array, Rule, Scalar, State, decayed
from downslope.settings import Betas, Count, Flag, Fraction, NonNegative, Rate


class SOAP(MatrixRule):
    """Adam in the eigenvectors of Shampoo's preconditioner. It often needs far fewer updates than AdamW.

        G′ = Qₗᵀ G Qᵣ       M′ ← β₁ M′ + (1 - β₁) G′      V ← β₂ V + (1 - β₂) G′²
        w ← (1 - lr λ) w - lr Qₗ (M̂′ / (√V̂ + ε)) Qᵣᵀ      M̂′ and V̂ corrected as in Adam
        L ← β L + (1 - β) G Gᵀ      R ← β R + (1 - β) Gᵀ G      β is `shampoo_beta`, or else β₂
        Qₗ ← qr(L Qₗ)      Qᵣ ← qr(R Qᵣ)      every `precondition_frequency` updates

    Each basis is first sorted by its eigenvalues, with V, and M′ turns with it. The first gradient only sets the
    bases. A side longer than `max_precondition_dim` is left alone. Vectors go to `AdamW`, with the same settings.

    Vyas et al. (2024), arXiv:2409.11321. As in pytorch_optimizer, which adds ε to √V and allows sides of 10,000.
    """

    lr: Rate = 3e-3
    betas: Betas = (0.95, 0.95)
    shampoo_beta: Fraction | None = None
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 1e-2
    precondition_frequency: Count = 10
    max_precondition_dim: Count = 4096
    flatten: Flag = True

    slots = ("exp_avg", "exp_avg_sq", "left", "right", "left_basis", "right_basis")
    decoupled = True
    typical_lr = 2e-2

    def auxiliary(self) -> Rule:
        return AdamW(self.lr, self.betas, self.eps, self.weight_decay)

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        beta1, beta2 = self.betas
        w, g = decayed(self, w, as_matrix(g), lr)
        due = (t - 1) % self.precondition_frequency == 0
        left, next_left, rows = self._bases(g, state, "left", t, due)
        right, next_right, columns = self._bases(g.T, state, "right", t, due)

        turned, count = np.where(t == 1, 0.0, left.T @ g @ right), np.maximum(t - 1, 1)
        m = beta1 * state.exp_avg + (1 - beta1) * turned
        v = beta2 * state.exp_avg_sq + (1 - beta2) * turned**2
        state.exp_avg = np.where(due, next_left.T @ (left @ m @ right.T) @ next_right, m)
        state.exp_avg_sq = np.where(due, v[rows][:, columns], v)
        step = m / (1 - beta1**count) / (np.sqrt(v / (1 - beta2**count)) + self.eps)
        return w - lr * (left @ step @ right.T).reshape(w.shape)

    def _bases(self, g: Array, state: State, side: str, t: Scalar, due: Scalar) -> tuple[Array, Array, Array]:
        """Return the basis of the columns of g; the one that replaces it when that is due; and their new order."""
        if len(g) > self.max_precondition_dim:
            return _Identity(), _Identity(), slice(None)
        beta = self.betas[1] if self.shampoo_beta is None else self.shampoo_beta
        covariance = beta * getattr(state, side) + (1 - beta) * (g @ g.T)
        basis = np.broadcast_to(getattr(state, f"{side}_basis"), covariance.shape)  # at first zero
        stretched = covariance @ basis
        order = np.argsort(-np.sum(basis * stretched, axis=0))
        following = np.where(t == 1, np.linalg.eigh(-covariance).eigenvectors, np.linalg.qr(stretched[:, order]).Q)
        setattr(state, side, covariance)
        setattr(state, f"{side}_basis", np.where(due, following, basis))
        return basis, following, order


class _Identity:
    """The basis of a side that is left alone."""

    __array_ufunc__ = None  # so that arrays leave `@` to this class

    @property
    def T(self) -> "_Identity":
        return self

    def __matmul__(self, other: Array) -> Array:
        return other

    __rmatmul__ = __matmul__
