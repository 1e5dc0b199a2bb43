"""What the rules for matrices share."""

from downslope.rules.adam import AdamW
from downslope.rules.rule import Array, Rule


class MatrixRule(Rule):
    """A rule for matrices laid out (in, out), which hands other arrays to `AdamW` with the same rate and decay.

    With a setting `flatten`, an array of more axes counts as a matrix whose last axis is the outputs.
    """

    def for_shape(self, shape: tuple[int, ...]) -> Rule:
        is_matrix = len(shape) == 2 or (len(shape) > 2 and getattr(self, "flatten", False))
        return self if is_matrix else self.auxiliary()

    def auxiliary(self) -> Rule:
        return AdamW(self.lr, weight_decay=getattr(self, "weight_decay", 0.0))


def as_matrix(x: Array) -> Array:
    """A convolution's kernel is a matrix with a row for each input that an output sees."""
    return x.reshape(-1, x.shape[-1])
