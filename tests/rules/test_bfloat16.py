"""Products that may round their operands to bfloat16, and the rules that ask for them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import downslope as ds
from downslope.kernels.runtime import host
from downslope.rules.functions import rough_products

PRODUCTS = {"wide": lambda g, w: g @ w.T @ w, "tall": lambda g, w: w @ (g.T @ w), "gram": lambda g, w: g @ g.T @ w}


class Multiply(ds.Rule):
    lr: float = 1.0
    product: str = "wide"

    def update(self, w, g, state, lr, t):
        with rough_products(True):
            return PRODUCTS[self.product](g, w)


class Rounding(np.ndarray):
    def __matmul__(self, other):
        x, y = (torch.tensor(np.array(operand)).bfloat16().double().numpy() for operand in (self, other))
        return (x @ y).view(Rounding)


@pytest.mark.skipif(not host.is_faster_in_bfloat16(), reason="this processor keeps to float32")
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("shape", [(64, 64), (65, 131), (301, 77), (270, 515)])
def test_operands_are_rounded_to_the_nearest_and_sums_are_not(product, shape):
    """Whole numbers this small have exact sums in float32, but most need more than bfloat16's eight bits."""
    g, w = np.random.default_rng(0).integers(-9, 10, (2, *shape)).astype("float32")
    expected = PRODUCTS[product](g.view(Rounding), w.view(Rounding))
    assert (expected != PRODUCTS[product](g, w)).mean() > 0.5
    ds.Optimizer(w, Multiply(product=product)).step(g)
    assert_array_equal(w, expected)


def first_step(rule, gradient, **options):
    w = np.zeros_like(gradient)
    ds.Optimizer(w, rule, **options).step(gradient)
    return w


@pytest.mark.parametrize("kind", [ds.Muon, ds.NorMuon])
@pytest.mark.parametrize("shape", [(128, 128), (97, 333), (300, 70)])
def test_a_step_is_within_a_few_percent_and_only_if_asked_for_in_float32(kind, shape):
    gradient = np.random.default_rng(0).normal(size=shape)
    exact, single = first_step(kind(), gradient), gradient.astype("float32")

    def error(step):
        return np.linalg.norm(step - exact) / np.linalg.norm(exact)

    rough = first_step(kind(bfloat16=True), single, threads=1)
    assert (1e-3 if host.is_faster_in_bfloat16() else 0) < error(rough) < 0.04
    assert error(first_step(kind(), single)) < 1e-4
    assert_allclose(first_step(kind(bfloat16=True), gradient), exact, atol=1e-12)
    assert_array_equal(first_step(kind(bfloat16=True), single, threads=3), rough)


def test_rounding_does_not_make_the_iteration_diverge_on_gradients_of_low_rank():
    random, w = np.random.default_rng(0), np.zeros((200, 96), "float32")
    optimizer = ds.Optimizer(w, ds.Muon(1.0, weight_decay=0, momentum=0, bfloat16=True))
    for rank in random.integers(1, 4, 300):
        left, right = (random.normal(size=shape) ** random.choice([1, 5]) for shape in ((200, rank), (rank, 96)))
        w[:] = 0
        optimizer.step((left * random.random(rank) @ right).astype("float32"))
        assert np.linalg.norm(w, 2) < 1.22  # the iteration's polynomial peaks at 1.2
