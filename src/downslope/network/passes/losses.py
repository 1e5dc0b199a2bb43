"""The losses, taken from logits so that they stay finite however confident the network is."""

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import absolute, exp, filled, log, maximum, where
from downslope.kernels.runtime.pointers import Lanes, Pointer
from downslope.network.passes.activations import sigmoid

LOSSES = ("cross_entropy", "binary_cross_entropy", "squared_error", "poisson")
_SOFTMAX, _BINARY, _SQUARED, _POISSON = range(len(LOSSES))


def loss_kind(name: str, outputs: int) -> int:
    return _BINARY if name == "cross_entropy" and outputs == 1 else LOSSES.index(name)


@compiled
def to_predictions(kind: int, z: Pointer[Lanes], outputs: int) -> Lanes:
    """Replace logits with the probabilities or rates that they stand for, if any. Returns log Σ exp z for a softmax."""
    top = z[0]
    if kind == _BINARY:
        for j in range(outputs):
            z[j] = sigmoid(z[j])
    if kind == _POISSON:
        for j in range(outputs):
            z[j] = exp(z[j])
    if kind != _SOFTMAX:
        return top
    for j in range(1, outputs):
        top = maximum(top, z[j])
    total = filled(z, 0)
    for j in range(outputs):
        z[j] = exp(z[j] - top)
        total = total + z[j]
    share = 1 / total
    for j in range(outputs):
        z[j] = z[j] * share
    return top + log(total)


@compiled
def loss_and_errors(
    kind: int, z: Pointer[Lanes], y: Pointer[Lanes], outputs: int, errors: Pointer[Lanes], scale: Lanes
) -> Lanes:
    """Return each row's loss, and write its derivative by each output, times `scale`, to `errors`."""
    loss = filled(z, 0)
    if kind == _SOFTMAX:
        for j in range(outputs):
            loss = where(y[0] == j, z[j], loss)
        loss = to_predictions(kind, z, outputs) - loss
        for j in range(outputs):
            errors[j] = (z[j] - (y[0] == j)) * scale
        return loss
    scale = scale / outputs
    for j in range(outputs):
        if kind == _BINARY:
            loss = loss + (maximum(z[j], 0) - z[j] * y[j] + log(1 + exp(0 - absolute(z[j]))))
            errors[j] = (sigmoid(z[j]) - y[j]) * scale
        elif kind == _POISSON:  # the deviance, 2 (y log(y / rate) - y + rate), where 0 log 0 is 0
            excess = exp(z[j]) - y[j]
            loss = loss + 2 * (y[j] * (log(maximum(y[j], 1e-30)) - z[j]) + excess)
            errors[j] = 2 * excess * scale
        else:
            loss = loss + (z[j] - y[j]) * (z[j] - y[j])
            errors[j] = 2 * (z[j] - y[j]) * scale
    return loss / outputs


@compiled
def curvature(kind: int, prediction: Lanes, y: Lanes) -> Lanes:
    """Return how fast a prediction changes with its logit. For a rate far too low it is more, to keep steps short."""
    if kind == _SQUARED:
        return 0 * y + 1
    if kind == _POISSON:
        return (prediction + maximum(prediction, y)) / 2
    return prediction * (1 - prediction)
