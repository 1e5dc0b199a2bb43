"""The products that pass over zeros, against NumPy, on shapes that a network would give to the dense ones too."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from downslope.kernels.products import sparse
from downslope.kernels.products.errands import LINES
from downslope.kernels.runtime.compiling import entry_point
from downslope.kernels.runtime.lanes import lane_count
from downslope.kernels.runtime.pointers import address_of, aligned_zeros

LENGTHS = [1, 3, 8, 15, 17, 31, 33, 63, 64, 65, 96, 97, 130, 257, 300]
STRIDE = 341
UNTOUCHED = 12345


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


def cases(seed):
    """Three lengths, and a maker of small whole numbers, whose sums are exact."""
    random = np.random.default_rng(seed)
    for live in np.linspace(0, 1, 150):

        def numbers(*shape, has_zeros=False, live=live):
            return random.integers(-9, 10, shape) * (random.random(shape) < (live if has_zeros else 1))

        yield *random.choice(LENGTHS, 3).tolist(), numbers


def filled(shape, value, dtype):
    array = aligned_zeros(np.prod(shape), dtype).reshape(shape)
    array[...] = value
    return array


def in_panels(matrix, dtype, padding=np.nan):
    """Lay out a matrix with a column for each row of data."""
    (units, count), lanes = matrix.shape, lane_count(dtype)
    padded = np.full((STRIDE, -(-count // lanes) * lanes), padding, float)
    padded[:units, :count] = matrix
    panels = padded.reshape(STRIDE, -1, lanes).swapaxes(0, 1)
    return filled(panels.shape, panels, dtype)


def turned(panels):
    lanes = panels.shape[-1]
    squares = panels[:, : STRIDE - STRIDE % lanes].reshape(len(panels), -1, lanes, lanes)
    out = filled(panels.shape, np.nan, panels.dtype)
    out[:, : STRIDE - STRIDE % lanes] = squares.swapaxes(2, 3).reshape(len(panels), -1, lanes)
    return out


def run(product, dtype, depth, *arguments):
    room = sparse.spare_vectors(depth) * lane_count(dtype)
    spare, errands = filled(room + 4096, np.nan, dtype), np.zeros(LINES, np.int64)
    entry_point(product, dtype)(*(a if isinstance(a, int) else address_of(a) for a in (*arguments, spare, errands)))
    assert np.isnan(spare[room:]).all()


@pytest.mark.parametrize("product", [sparse.times, sparse.transposed_times])
def test_a_matrix_times_panels(product, dtype):
    for rows, depth, count, numbers in cases(1):
        left, right = numbers(rows, depth), numbers(depth, count, has_zeros=True)
        matrix = np.ascontiguousarray(left if product is sparse.times else left.T, dtype)
        out = in_panels(np.full((rows, count), np.nan), dtype, UNTOUCHED)
        shape = matrix.shape
        if product is sparse.transposed_times:  # which may be given only some of a matrix's columns
            matrix = np.hstack([matrix, np.full((depth, 3), np.nan, dtype)])
            shape = *shape, rows + 3
        run(product, dtype, depth, out, matrix, *shape, in_panels(right, dtype), STRIDE, count)
        assert_array_equal(out, in_panels(left @ right, dtype, UNTOUCHED))


@pytest.mark.parametrize("accumulate", [0, 1])
def test_the_sum_of_outer_products(accumulate, dtype):
    for rows, columns, count, numbers in cases(2):
        a, b, before = numbers(rows, count), numbers(columns, count, has_zeros=True), numbers(rows + 2, columns)
        out, expected = before.astype(dtype), before.copy()
        expected[1:-1] = a @ b.T + accumulate * before[1:-1]
        operands = in_panels(a, dtype), turned(in_panels(b, dtype))
        run(sparse.outer_sum, dtype, count, out[1:], rows, columns, *operands, STRIDE, count, accumulate, out)
        assert_array_equal(out, expected)


def test_nan_is_not_passed_over(dtype):
    right = np.zeros((70, 2))
    right[69, 1] = np.nan
    out = in_panels(np.ones((9, 2)), dtype)
    run(sparse.times, dtype, 70, out, np.ones((9, 70), dtype), 9, 70, in_panels(right, dtype), STRIDE, 2)
    assert_array_equal(out[0, :9, :2], [[0, np.nan]] * 9)
