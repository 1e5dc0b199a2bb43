import pickle

import numpy as np
import pytest
from scipy.optimize import basinhopping, minimize, rosen, rosen_der, rosen_hess

import downslope as ds

START = [-1.2, 1.0]
METHOD = ds.scipy_method(ds.Nesterov(1e-3, momentum=0.97))


def solve(**arguments):
    return minimize(**{"fun": rosen, "x0": START, "jac": rosen_der, "method": METHOD} | arguments)


def test_finds_rosenbrocks_minimum_and_counts_its_calls():
    calls = []
    result = solve(jac=lambda x: calls.append(x) or rosen_der(x), tol=1e-7, options={"maxiter": 5000})
    assert (result.success, result.status, result.njev, result.nfev) == (True, 0, len(calls), 1)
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


def test_pickles_and_serves_basinhopping():
    local = {"method": pickle.loads(pickle.dumps(METHOD)), "jac": lambda x: 4 * x**3 - 4 * x + 0.5}
    result = basinhopping(lambda x: x**4 - 2 * x**2 + x / 2, [1.0], 8, stepsize=2, minimizer_kwargs=local, rng=0)
    assert result.x == pytest.approx(min(np.roots([4, 0, -4, 0.5])), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": [(0, 1), (0, 1)]}, "cannot honour bounds"),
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
