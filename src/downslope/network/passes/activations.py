"""The activation functions."""

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import exp, where
from downslope.kernels.runtime.pointers import Lanes, Pointer

ACTIVATIONS = ("relu", "tanh", "logistic", "silu", "identity")
_RELU, _TANH, _LOGISTIC, _SILU, _IDENTITY = range(len(ACTIVATIONS))


@compiled
def sigmoid(z: Lanes) -> Lanes:
    return 1 / (1 + exp(0 - z))


@compiled
def activate(kind: int, out: Pointer[Lanes], slopes: Pointer[Lanes], z: Pointer[Lanes], count: int) -> None:
    """Write each vector's activation, perhaps in its place, and its slope.

    NaN stays NaN, so that divergence shows in the loss.
    """
    if kind == _RELU:
        for i in range(count):
            slope = where(z[i] <= 0, 0, 1)
            out[i], slopes[i] = z[i] * slope, slope  # a `where` in place would be a masked store, which is slow on AMD
    elif kind == _IDENTITY:
        for i in range(count):
            out[i], slopes[i] = z[i], 0 * z[i] + 1
    elif kind == _TANH:
        for i in range(count):
            a = 2 * sigmoid(z[i] + z[i]) - 1
            out[i], slopes[i] = a, 1 - a * a
    elif kind == _LOGISTIC:
        for i in range(count):
            s = sigmoid(z[i])
            out[i], slopes[i] = s, s * (1 - s)
    else:
        for i in range(count):
            s = sigmoid(z[i])
            out[i], slopes[i] = z[i] * s, s + z[i] * s * (1 - s)
