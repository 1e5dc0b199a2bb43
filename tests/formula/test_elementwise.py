"""Every elementwise operation that a rule may use means what it does in NumPy, once compiled."""

import operator
from collections.abc import Callable

import numpy as np
import pytest

import downslope as ds
from downslope.formula.functions import DERIVED
from downslope.formula.symbols import ELEMENTWISE

SPECIAL = {
    "power": lambda x, y: np.power(abs(x) + 0.5, y),
    "sqrt": lambda x, y: np.sqrt(abs(x)),
    "log": lambda x, y: np.log(abs(x) + 0.5),
    "log1p": lambda x, y: np.log1p(abs(x) - 0.5),
    "isnan": lambda x, y: np.isnan(np.where(x > 0, np.inf, x) * 0),
    "isfinite": lambda x, y: np.isfinite(np.where(x > 0, np.inf, x) * y),
    "reciprocal": lambda x, y: np.reciprocal(y),
    "where": lambda x, y: np.where(x > y, x, 2 * y) + np.where(x, 1.0, y),
    "clip": lambda x, y: np.clip(x, -1, y) + np.clip(x, None, 0.5) + np.clip(x, y, None),
    "invert": lambda x, y: ~(x > y),
    "bitwise_and": lambda x, y: (x > 0) & (y > 0),
    "bitwise_or": lambda x, y: (x > 0) | (y > 0),
    "zeros_like": lambda x, y: np.zeros_like(x),
    "ones_like": lambda x, y: np.ones_like(x),
    "full_like": lambda x, y: np.full_like(x, 2.5) + (x > y).astype(float),
}
UFUNCS = {name for name in DERIVED if isinstance(getattr(np, name, None), np.ufunc)} - {"matmul"}
NAMES = sorted(ELEMENTWISE | UFUNCS | SPECIAL.keys())


class Evaluate(ds.Rule):
    """Leaves `function(w, g)` in the weights. With `on_numbers`, its arguments are `lr - 3` and `t + 0.5`."""

    function: Callable = operator.add
    on_numbers: bool = False

    def update(self, w, g, state, lr, t):
        return 0 * w + (self.function(lr - 3, t + 0.5) if self.on_numbers else self.function(w, g))


def function_for(name):
    if name in SPECIAL:
        return SPECIAL[name]
    ufunc = getattr(np, name)
    return lambda x, y: ufunc(*(x, y)[: ufunc.nin])


@np.errstate(invalid="ignore")
def assert_agrees(function, dtype="float64"):
    """The values include zeros, ties, both signs and exact multiples, in whole vectors and a tail."""
    values = np.array([-7.25, -3, -1.5, -1, -0.3, 0, 0.1, 0.5, 1, 1.5, 2.7, 3, 6], dtype)
    x, y = (np.ascontiguousarray(grid) for grid in np.meshgrid(values, [-3, -1.5, -0.25, 0.5, 1, 2, 3]))
    y, w = y.astype(dtype), x.copy()
    ds.Optimizer(w, Evaluate(function=function)).step(y)
    tolerance = 50 * np.finfo(dtype).eps
    expected = 0 * x + function(x, y)
    np.testing.assert_allclose(w, expected, rtol=tolerance, atol=tolerance * np.median(abs(expected)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_on_arrays(name, dtype):
    assert_agrees(function_for(name), dtype)


@pytest.mark.parametrize("name", NAMES)
@np.errstate(invalid="ignore")
def test_on_numbers(name):
    function = function_for(name)
    for lr in (0.0, 0.75, 3.0, 4.5, 8.0):
        w = np.zeros(3)
        ds.Optimizer(w, Evaluate(lr, function, on_numbers=True)).step(np.zeros(3))
        np.testing.assert_allclose(w, float(function(np.float64(lr - 3), np.float64(1.5))), rtol=1e-14)


@pytest.mark.parametrize("function", [np.log1p, np.expm1])
def test_tiny_arguments_keep_their_digits(function):
    x = np.geomspace(1e-30, 0.9, 40, dtype=np.float32) * (-1) ** np.arange(40, dtype=np.float32)
    ds.Optimizer(w := np.zeros_like(x), Evaluate(function=lambda _, g: function(g))).step(x)
    np.testing.assert_allclose(w, function(x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("p", [0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 1 / 3, -0.25, -0.5, -1, -1.5, -2, -2.5])
def test_fixed_powers(p):
    assert_agrees(lambda x, y: (abs(x) + 0.5) ** p)
    if p % 1 == 0:
        assert_agrees(lambda x, y: y**p)


@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "<", "<=", ">", ">=", "==", "!="])
def test_operators_with_a_number_on_either_side(symbol):
    assert_agrees(eval(f"lambda x, y: 10.0 * (x {symbol} 1.5) + (np.float64(1.5) {symbol} y)"))


def test_in_place_arithmetic_reaches_every_name_of_an_array_but_not_its_copies():
    def function(x, y):
        alias = original = x + 0
        copy = original.copy()
        alias *= y
        np.add(alias, 1, out=alias)
        return original + 10 * copy

    assert_agrees(function)


@pytest.mark.parametrize("name", ["maximum", "minimum", "sign"])
def test_nan_is_passed_on(name):
    def is_nan_after(x, y):
        with np.errstate(invalid="ignore"):
            result = function_for(name)(np.sqrt(x), y) + function_for(name)(y, np.sqrt(x - 1))
        return result != result

    assert_agrees(is_nan_after)
