import copy

import numpy as np
import pytest

import downslope as ds
from downslope.network.stacking.stack import Folded, Stack
from downslope.network.trees.forest import Forest

# One plain number, one number with two ramps, and a category of three levels.
RAMPS = np.array([2]), np.array([0.0, 1.0]), np.array([1.0, 0.5])
TABLE = np.random.default_rng(0).normal(size=(1 + 1 + 3 + 3, 4))
PLAIN, RAMPED, LEVELS = np.array([[0.5, -2.0, 3.0]]), np.array([[-1.0, 0.25, 2.0]]), np.array([[5, 7, 6]])


def part(**changes):
    return Folded(ds.Network([9, 4, 2], "squared_error"), TABLE)._replace(**changes)


def test_a_copy_interpolates_between_knots_with_its_own_weights():
    original = part()
    stack = copy.deepcopy(Stack([original], *RAMPS))
    between_knots = np.column_stack([np.interp(RAMPED[0], [0, 1, 3], unit) for unit in TABLE[2:5].T])
    first_layer = TABLE[0] + PLAIN.T * TABLE[1] + between_knots + TABLE[LEVELS[0]]
    expected = np.maximum(first_layer, 0) @ original.network.weights[1]
    original.network.parameters[:] = 0
    np.testing.assert_allclose(stack.logits(PLAIN, RAMPED, LEVELS)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"table": TABLE[:, :3]},
        {"table": TABLE[:-1]},
        {"network": ds.Network([9, 4, 3])},
        {"network": ds.Network([9, 4, 2], dtype="float64")},
        {"forest": Forest.blank(inputs=5, outputs=2, count=1)},
    ],
)
def test_parts_that_do_not_fit_are_refused(changes):
    with pytest.raises(ValueError, match="do not fit"):
        Stack([part(), part(**changes)], *RAMPS)


@pytest.mark.parametrize(
    "changes",
    [{"levels": LEVELS + 1}, {"levels": LEVELS - 1}, {"ramped": RAMPED[:, :2]}, {"plain": np.ones((9, 3))}],
)
def test_rows_that_would_be_read_outside_the_tables_are_refused(changes):
    with pytest.raises(ValueError, match="do not fit"):
        Stack([part()], *RAMPS).logits(**{"plain": PLAIN, "ramped": RAMPED, "levels": LEVELS} | changes)
