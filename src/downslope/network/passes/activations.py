"""The activation functions."""

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import exp, where
from downslope.kernels.runtime.pointers import Lanes

ACTIVATIONS = ("relu", "tanh", "logistic", "silu", "identity")
_RELU, _TANH, _LOGISTIC, _SILU, _IDENTITY = range(len(ACTIVATIONS))


@compiled
def sigmoid(z: Lanes) -> Lanes:
    return 1 / (1 + exp(0 - z))


@compiled
def activate(kind: int, z: Lanes) -> tuple[Lanes, Lanes]:
    """Return the activation and its slope. NaN stays NaN, so that divergence shows in the loss."""
    if kind == _RELU:
        return where(z <= 0, 0, z), where(z <= 0, 0, 1)
    if kind == _IDENTITY:
        return z, 0 * z + 1
    if kind == _TANH:
        a = 2 * sigmoid(z + z) - 1
        return a, 1 - a * a
    s = sigmoid(z)
    if kind == _LOGISTIC:
        return s, s * (1 - s)
    return z * s, s + z * s * (1 - s)
