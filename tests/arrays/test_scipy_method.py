import pickle

import numpy as np
import pytest
from scipy.optimize import Bounds, basinhopping, minimize, rosen, rosen_der, rosen_hess

import downslope as ds

START = [-1.2, 1.0]
METHOD = ds.scipy_method(ds.Nesterov(1e-3, momentum=0.97))


def solve(**arguments):
    return minimize(**{"fun": rosen, "x0": START, "jac": rosen_der, "method": METHOD} | arguments)


def test_finds_rosenbrocks_minimum_and_counts_its_calls():
    calls = []
    result = solve(jac=lambda x: calls.append(x) or rosen_der(x), tol=1e-7, options={"maxiter": 5000})
    assert (result.success, result.status, result.njev, result.nfev) == (True, 0, len(calls), 2)
    np.testing.assert_allclose(result.x, [1, 1], atol=1e-6)
    assert result.fun == rosen(result.x) and (result.jac == rosen_der(result.x)).all()


def test_args_and_a_function_that_returns_its_gradient():
    result = solve(fun=lambda x, c: ((x - c) @ (x - c), 2 * (x - c)), jac=True, args=(3.0,))
    np.testing.assert_allclose(result.x, [3, 3], atol=1e-4)


def test_options(capsys):
    result = solve(options={"maxiter": 5, "return_all": True, "disp": True, "clip_norm": 1.0})
    expected = ds.minimize(rosen_der, START, METHOD.args[0], 5, record_path=True, clip_norm=1.0)
    np.testing.assert_array_equal(result.allvecs, expected.path)
    assert (result.success, result.status, capsys.readouterr().out) == (False, 1, expected.message + "\n")
    assert solve(tol=1e-9, options={"gtol": 1e3}).nit == 0


def test_both_forms_of_callback():
    points = []
    solve(callback=points.append, options={"maxiter": 4})

    def stop_at_four(intermediate_result):
        assert intermediate_result.fun == rosen(intermediate_result.x)
        if intermediate_result.nit == 4:
            raise StopIteration

    result = solve(callback=stop_at_four)
    assert (result.status, result.success, len(points)) == (99, False, 4) and (result.x == points[-1]).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_is_a_failure():
    result = solve(method=ds.scipy_method(ds.SGD(1.0)))
    assert (result.success, result.status) == (False, 3) and "Diverged" in result.message


@pytest.mark.parametrize("rule", [None, "adam", METHOD.args[0]])
@pytest.mark.parametrize("bounds", [[(None, 0.5), (0, None)], Bounds([-np.inf, 0], [0.5, np.inf])])
def test_bounds_in_both_of_scipys_forms(rule, bounds):
    def fun(x):
        assert x[0] <= 0.5 and x[1] >= 0
        return rosen(x), rosen_der(x)

    result = solve(fun=fun, x0=[0, -1], jac=True, bounds=bounds, method=ds.scipy_method(rule))
    assert result.success and result.fun == pytest.approx(0.25) and result.x == pytest.approx([0.5, 0.25], abs=1e-6)


def test_no_success_where_the_objective_is_nan():
    """The gradient is finite where the logarithm is not, and is zero at -1."""
    method = ds.scipy_method(ds.Momentum(lr=0.1))
    with np.errstate(invalid="ignore"):
        result = minimize(lambda x: x[0] ** 2 / 2 - np.log(x[0]), [4.0], jac=lambda x: x - 1 / x, method=method)
    assert result.x == pytest.approx(-1, abs=1e-4)
    assert (result.success, result.status) == (False, 3) and "the value is nan" in result.message


def test_no_success_at_a_point_worse_than_the_start():
    """The rate throws the point far from the well, where the gradient vanishes."""
    well = {"fun": lambda x: -np.exp(-x @ x), "jac": lambda x: 2 * x * np.exp(-x @ x), "x0": [1.0]}
    result = solve(**well, method=ds.scipy_method(ds.SGD(20.0)))
    assert abs(result.jac) < 1e-5 and not result.success and "the value rose" in result.message


def test_pickles_and_serves_basinhopping():
    local = {"method": pickle.loads(pickle.dumps(METHOD)), "jac": lambda x: 4 * x**3 - 4 * x + 0.5}
    result = basinhopping(lambda x: x**4 - 2 * x**2 + x / 2, [1.0], 8, stepsize=2, minimizer_kwargs=local, seed=0)
    assert result.x == pytest.approx(min(np.roots([4, 0, -4, 0.5])), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": [0, 1]}, "a pair .* for each variable"),
        ({"bounds": [(0, 1), (3, 2)]}, "cross"),
        ({"constraints": {"type": "eq", "fun": sum}}, "cannot honour constraints"),
        ({"hess": rosen_hess}, "cannot honour hess"),
        ({"jac": None}, "needs the gradient"),
        ({"jac": "2-point"}, "needs the gradient"),
        ({"options": {"xtol": 1e-3}}, "no option 'xtol'"),
    ],
)
def test_refuses_what_it_cannot_honour(arguments, message):
    with pytest.raises(ValueError, match=message):
        solve(**arguments)
