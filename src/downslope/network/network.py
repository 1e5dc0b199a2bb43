"""A dense network: its weights, and what it makes of some rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from downslope.kernels.runtime.pointers import aligned_zeros
from downslope.network.continuation import Continuation
from downslope.network.data.checks import Data, checked_examples, checked_inputs, require_finite
from downslope.network.passes.activations import ACTIVATIONS
from downslope.network.passes.architecture import Architecture
from downslope.network.passes.losses import LOSSES
from downslope.network.passes.workspace import Sweeper
from downslope.settings import Count, require
from downslope.stepping.saving import complete
from downslope.storage import StrPath, read_archive, write_archive

MOST_PARAMETERS = 1_000_000_000

_FORMAT = ("network", 1)


class Network:
    """Dense layers, with nothing scaled, held out or averaged unless `train` is asked to.

    Args:
        sizes: the number of inputs, the width of each hidden layer, and the number of outputs.
        loss: "cross_entropy" takes integer labels from 0, and one output means two classes.
            "binary_cross_entropy" takes a 0 or 1 for each output. "poisson" takes amounts of at least 0, and is the
            deviance of the outputs' exponentials. Those two and "squared_error" are means over rows and outputs.
        activation: "relu", "tanh", "logistic", "silu" or "identity".
        seed: for the weights, which are normal with variance 2 / inputs (He) for relu and silu, and 1 / inputs
            for the others. Biases start at zero.
        dtype: "float32" or "float64".
    """

    def __init__(
        self,
        sizes: Sequence[int],
        loss: str = "cross_entropy",
        *,
        activation: str = "relu",
        seed: int | None = 0,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._allocate(_checked_architecture(sizes, activation, loss), dtype)
        random, gain = np.random.default_rng(seed), 2 if activation in ("relu", "silu") else 1
        for matrix in self.weights:
            matrix[...] = random.normal(0, (gain / len(matrix)) ** 0.5, matrix.shape)

    def _allocate(self, architecture: Architecture, dtype: DTypeLike, saved: dict[str, Any] | None = None) -> None:
        if str(getattr(dtype, "__name__", dtype)) not in ("float32", "float64", "float"):
            raise ValueError(f'dtype must be "float32" or "float64", got {dtype!r}.')
        self._architecture = architecture
        self._parameters = aligned_zeros(architecture.parameter_count, dtype)
        self._sweeper = Sweeper(architecture, self._parameters)
        self._logits_sweeper = Sweeper(architecture._replace(loss="squared_error"), self._parameters)
        self.continuation = Continuation(architecture, self._parameters, saved)  # for `train` alone

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, each hidden width, and the number of outputs."""
        return self._architecture.sizes

    @property
    def loss(self) -> str:
        """The name of the loss."""
        return self._architecture.loss

    @property
    def activation(self) -> str:
        """The name of the activation."""
        return self._architecture.activation

    @property
    def dtype(self) -> np.dtype:
        """The precision of the weights and of all arithmetic."""
        return self._parameters.dtype

    @property
    def parameters(self) -> np.ndarray:
        """A writable flat view of each layer's weights and then its biases."""
        return self._parameters[:]

    @property
    def weights(self) -> tuple[np.ndarray, ...]:
        """A writable view of each layer's weights, shaped (in, out)."""
        return tuple(layer[:-1] for layer in self._architecture.layers(self._parameters))

    @property
    def biases(self) -> tuple[np.ndarray, ...]:
        """A writable view of each layer's biases."""
        return tuple(layer[-1] for layer in self._architecture.layers(self._parameters))

    @property
    def epochs(self) -> int:
        """The whole epochs trained with the present rule."""
        return self.continuation.epochs

    def predict(self, X: Any, threads: int | None = None) -> np.ndarray:
        """Return probabilities or values, shaped (rows, outputs). A row's result does not depend on the others."""
        return self._outputs(self._sweeper, X, threads)

    def logits(self, X: Any, threads: int | None = None) -> np.ndarray:
        """Return the last layer's outputs, before any softmax or sigmoid."""
        return self._outputs(self._logits_sweeper, X, threads)

    def _outputs(self, sweeper: Sweeper, X: Any, threads: int | None) -> np.ndarray:
        data = checked_inputs(X, self.sizes[0])
        outputs = np.empty((data.rows, self.sizes[-1]), self.dtype)
        if sweeper.forward(data, threads, outputs):
            require_finite(data.X, "X", self.dtype)
            raise ValueError(
                f"The outputs are not finite: X or the weights are too large for {self.dtype}, or are NaN."
            )
        return outputs

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, threads: int | None = None) -> float:
        """Return the mean loss."""
        data = examples_for(self, X, y, sample_weight, threads=threads)
        return self._sweeper.forward(data, threads)

    def gradient(
        self, X: Any, y: Any, sample_weight: Any = None, threads: int | None = None
    ) -> tuple[float, np.ndarray]:
        """Return the mean loss, and its gradient laid out like `parameters`."""
        data = examples_for(self, X, y, sample_weight, threads=threads)
        return self._sweeper.gradient(data, threads)

    def state_dict(self, training: bool = True) -> dict[str, Any]:
        """Return a copy of the network as JSON values and arrays, with what `train` needs in order to continue."""
        state = self._architecture._asdict() | {"sizes": list(self.sizes)}
        with self.continuation.paused():
            state["parameters"] = self._parameters.copy()
            if training and (saved := self.continuation.export()) is not None:
                state["training"] = saved
        return state

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild a network from its `state_dict`, or raise a ValueError if that does not hold together."""
        network = cls.__new__(cls)
        network.__setstate__(state)
        return network

    def save(self, path: StrPath) -> None:
        """Write a checkpoint. It holds no code."""
        write_archive(path, *_FORMAT, self.state_dict())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a checkpoint. Training it with an equal rule continues as if it had never stopped."""
        return cls.from_state_dict(read_archive(path, *_FORMAT))

    def __getstate__(self) -> dict[str, Any]:
        return self.state_dict()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        with complete("network"):
            architecture = _checked_architecture(state["sizes"], state["activation"], state["loss"])
            parameters = state["parameters"]
            if parameters.shape != (architecture.parameter_count,) or not np.isfinite(parameters).all():
                raise ValueError(f"The saved weights are not finite, or do not fit the layers {architecture.sizes}.")
            self._allocate(architecture, parameters.dtype.name, state.get("training"))
            self._parameters[:] = parameters

    def __repr__(self) -> str:
        return f"Network({list(self.sizes)}, loss={self.loss!r}, activation={self.activation!r}, dtype='{self.dtype}')"


def examples_for(
    net: Network, X: Any, y: Any, sample_weight: Any = None, *, threads: int | None, rows: Any = None, role: str = ""
) -> Data:
    return checked_examples(X, y, sample_weight, net.sizes, net.loss, net.dtype, rows, role, threads)


def _checked_architecture(sizes: Sequence[int], activation: str, loss: str) -> Architecture:
    if np.ndim(sizes) != 1 or len(sizes) < 2:
        raise ValueError(f"sizes must list the inputs, any hidden widths and the outputs, got {sizes!r}.")
    for size in sizes:
        require(Count, **{"each of sizes": size})
    for name, value, choices in (("activation", activation, ACTIVATIONS), ("loss", loss, LOSSES)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")
    architecture = Architecture(tuple(map(int, sizes)), activation, loss)
    if architecture.parameter_count > MOST_PARAMETERS:
        raise ValueError(
            f"These layers have {architecture.parameter_count:,} weights; the limit is {MOST_PARAMETERS:,}."
        )
    return architecture
