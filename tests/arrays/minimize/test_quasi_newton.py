"""With no rule and an exact gradient, `minimize` needs nothing else."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import rosen, rosen_der

import downslope as ds

both_ways = pytest.mark.parametrize("with_value", [False, True], ids=["gradient", "value"])


def solve(function, x0, with_value, **options):
    return ds.minimize(function if with_value else lambda x: function(x)[1], x0, with_value=with_value, **options)


def valley(x):
    return rosen(x), rosen_der(x)


def least_squares(scales):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, len(scales))) * scales, random.normal(size=200)
    return X, y, lambda w: (np.mean((X @ w - y) ** 2) / 2, X.T @ (X @ w - y) / len(y))


def curve_fit(model, times, truth):
    """The derivative comes from a complex step, and so is exact."""
    observed = model(np.array(truth), times)

    def function(p):
        losses = [np.mean((model(p + 1e-30j * nudge, times) - observed) ** 2) for nudge in np.eye(len(p))]
        return losses[0].real, np.imag(losses) * 1e30

    return function


def test_each_step_is_along_that_of_bfgs_from_a_fitted_diagonal():
    _, _, function = least_squares(np.geomspace(0.1, 10, 20))
    path = solve(function, np.zeros(20), True, max_steps=15, record_path=True).path
    gradients = np.array([function(x)[1] for x in path])
    steps, changes = np.diff(path, axis=0), np.diff(gradients, axis=0)
    units = np.sqrt(np.sum(steps * changes, axis=1, keepdims=True))
    all_s, all_y = (steps / units)[:-1], (changes / units)[:-1]
    fading = 0.97 ** np.arange(len(all_s))[::-1]
    scales = np.sqrt(fading @ all_s**2 / (fading @ all_y**2))
    inverse = np.diag(scales / (all_y[-1] ** 2 @ scales))
    for s, y in zip(all_s, all_y, strict=True):
        shear = np.eye(20) - np.outer(s, y)
        inverse = shear @ inverse @ shear.T + np.outer(s, s)
    expected = -inverse @ gradients[-2]
    np.testing.assert_allclose(steps[-1] / np.linalg.norm(steps[-1]), expected / np.linalg.norm(expected), atol=1e-9)


@both_ways
@pytest.mark.parametrize("bounds", [None, (-2, 0.8)])
def test_the_scale_of_the_function_changes_nothing_but_tol(with_value, bounds):
    def scaled(scale):
        def function(x):
            return scale * rosen(x), scale * rosen_der(x)

        return solve(function, [-1.2, 0.5], with_value, tol=1e-6 * scale, bounds=bounds, record_path=True)

    usual = scaled(1)
    assert usual.success and usual.calls < 80
    np.testing.assert_allclose(usual.x, [0.8, 0.64] if bounds else [1, 1], atol=1e-5)
    for other in map(scaled, (1e-6, 1e6)):
        assert other.success and other.calls == usual.calls
        np.testing.assert_allclose(other.path, usual.path, atol=1e-6)


@both_ways
def test_variables_of_very_different_scales_cost_few_calls(with_value):
    X, y, function = least_squares(np.geomspace(1e-3, 1e3, 40))
    result = solve(function, np.zeros(40), with_value, tol=1e-10)
    assert result.success and result.calls < 150
    np.testing.assert_allclose(result.x, np.linalg.lstsq(X, y)[0], rtol=1e-4)


@both_ways
@pytest.mark.parametrize(
    ("model", "times", "truth", "start"),
    [
        (lambda p, t: p[0] * np.exp(-p[1] * t), np.linspace(0, 1000, 50), [500, 0.004], [100, 0.001]),
        (lambda p, t: p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)), np.arange(480, 530), [200, 505, 6], [100, 500, 14]),
        (lambda p, t: p[0] / (1 + np.exp(p[1] * (p[2] - t))), np.linspace(0, 20, 50), [10, 0.8, 10], [1, 1, 1]),
        (lambda p, t: p[0] * t / (p[1] + t), np.linspace(0.1, 30, 50), [200, 6], [1, 1]),
    ],
    ids=["decay", "peak", "growth", "saturation"],
)
def test_curve_fits_end_neither_on_a_plateau_nor_beyond_a_pole(with_value, model, times, truth, start):
    result = solve(curve_fit(model, times, truth), start, with_value)
    assert result.success and result.x == pytest.approx(truth, rel=1e-3)


@both_ways
@pytest.mark.filterwarnings("error")
def test_a_trial_where_the_function_is_undefined_is_taken_back(with_value):
    costs = np.geomspace(0.1, 1000, 20)
    result = solve(lambda x: (costs @ x - np.log(x).sum(), costs - np.sqrt(x) ** -2), np.ones(20), with_value)
    assert result.success and result.x == pytest.approx(1 / costs, rel=1e-3)


@both_ways
def test_bounded_least_squares_matches_scipys_own_solver(with_value):
    X, y, function = least_squares(np.geomspace(0.1, 10, 30))
    low, high = -0.02, np.linspace(0, 0.3, 30)

    def guarded(w):
        assert (low <= w).all() and (w <= high).all()
        return function(w)

    result = solve(guarded, np.ones(30), with_value, bounds=(low, high), tol=1e-9)
    assert result.success and np.linalg.norm(result.gradient) > 0.01 and result.gradient_norm <= 1e-9
    np.testing.assert_allclose(result.x, scipy.optimize.lsq_linear(X, y, (low, high), "bvls").x, atol=1e-7)


def test_nested_parameters_keep_their_structure_precision_and_bounds():
    def grad(p):
        assert p["w"].dtype == np.float32 and p["w"].max().item() <= 0.1
        return {"w": p["w"] - [[-1, 1]], "z": 2 * (p["z"] - (1 + 2j)), "rest": [p["rest"][0] - 5]}

    x0 = {"w": np.zeros((1, 2), np.float32), "z": 0j, "rest": [np.zeros(2)]}
    result = ds.minimize(grad, x0, bounds=(None, {"w": 0.1, "rest": [[2, None]]}), record_path=True)
    assert result.success and result.path["w"].shape == (result.nit + 1, 1, 2)
    found = np.hstack([result.x["w"][0], result.x["z"], *result.x["rest"]])
    np.testing.assert_allclose(found, [-1, 0.1, 1 + 2j, 2, 5], atol=1e-5)


@pytest.mark.parametrize("rule", [None, "adam"])
def test_complex_least_squares_with_torchs_gradient(rule):
    torch = pytest.importorskip("torch")
    A = torch.randn(20, 4, dtype=torch.complex128, generator=torch.Generator().manual_seed(0))

    def function(z):
        z = torch.from_numpy(z).requires_grad_()
        loss = (A[:, :3] @ z - A[:, 3]).abs().square().mean()
        loss.backward()
        return loss.detach(), z.grad

    result = ds.minimize(function, np.zeros(3, complex), rule, with_value=True)
    assert result.success
    np.testing.assert_allclose(result.x, torch.linalg.lstsq(A[:, :3], A[:, 3]).solution, atol=1e-4)


def test_the_result_names_the_method_and_has_the_values_along_the_path():
    result = solve(valley, [0.0, 0.0], True, record_path=True)
    assert result.method == "L-BFGS" and result.method in result.message
    assert result.values.tolist() == list(map(rosen, result.path)) and result.fun == rosen(result.x)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("last_call", [1, 2, 9])
def test_what_the_function_raises_ends_the_run_at_once(error, last_call):
    calls = []

    def failing(x):
        calls.append(x)
        if len(calls) == last_call:
            raise error("mine")
        return rosen_der(x)

    with pytest.raises(error, match="mine"):
        ds.minimize(failing, [-1.2, 1.0])
    assert len(calls) == last_call


def test_the_function_may_keep_its_point_reuse_its_gradient_and_minimize_in_its_turn():
    points, gradient = [], np.zeros(2)

    def outer(x):
        points.append((x, x.copy()))
        gradient[:] = ds.minimize(lambda y: y - x, [0.0, 0.0], tol=1e-12).x - [1, 2]
        return gradient

    assert ds.minimize(outer, [5.0, 5.0]).x == pytest.approx([1, 2], abs=1e-5)
    assert all(np.array_equal(kept, copy) for kept, copy in points)


@both_ways
def test_steps_are_limited_shown_and_counted(with_value):
    calls, seen = [], []

    def counted(x):
        calls.append(x)
        return valley(x)

    short = solve(counted, [-1.2, 1.0], with_value, max_steps=7, callback=lambda x, steps: seen.append(x))
    assert (short.status, short.nit, len(seen), short.calls) == ("out of steps", 7, 7, len(calls))
    stopped = solve(valley, [-1.2, 1.0], with_value, callback=lambda x, steps: steps == 7)
    assert stopped.status == "stopped" and stopped.x.tolist() == short.x.tolist() == seen[-1].tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "with_value", "status", "advice"),
    [
        (lambda x: (x @ x, -x), True, "stalled", "Check the gradient"),
        (lambda x: (None, -x), False, "diverged", "fall without end"),
        (lambda x: (None, np.sign(x - np.pi) + 0.1), False, "stalled", "kink"),
        (lambda x: (None, 1 + np.sqrt(x - 0.5)), False, "stalled", "as bounds"),
        (lambda x: (np.nan, 0 * x), True, "diverged", "at x0: the value is nan"),
        (least_squares([1, 3])[2], False, "stalled", "rounding"),
    ],
    ids=["wrong sign", "bottomless", "kink", "undefined", "NaN", "rounding"],
)
def test_the_advice_fits_what_happened(function, with_value, status, advice):
    result = solve(function, [1.0, 2.0], with_value, tol=0)
    assert result.status == status and advice in result.message


def test_a_gradient_that_is_noisy_of_itself_goes_to_a_rule():
    random = np.random.default_rng(0)
    result = ds.minimize(lambda x: x - 1 + random.normal(0, 0.1, 5), np.zeros(5), record_path=True)
    assert result.rule.name == "adam" and len(result.path) == 1001 and "Noise" in result.message
    assert result.x == pytest.approx(1, abs=0.05)


def test_neither_scipys_optimizers_nor_the_libraries_for_tables_are_loaded():
    code = "import sys, downslope as ds; ds.scipy_method(); ds.minimize(lambda x: x, [1.0]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy.optimize", "pandas", "sklearn"} & set(loaded)
