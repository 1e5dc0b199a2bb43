"""`minimize` with no rule, beside Adam at its best rate and SciPy's L-BFGS-B: `python -m benchmarks.minimize`.

Give `calls`, `batches` or `time` to run one part.
"""

import contextlib
import math
import statistics
import sys

import numpy as np
import scipy.optimize
from threadpoolctl import threadpool_limits

import downslope as ds
from benchmarks.problems import Problem, problems
from benchmarks.timing import print_table, race

MOST_STEPS, REDUCTION = 5000, 1e-6
RATES = [10 ** (half / 2) for half in range(8, -9, -1)]
BATCHED = {"Least squares, answers near 10,000", "Softmax, digits", "Factorisation", "Factorisation, at least 0"}


def tolerance(problem):
    return REDUCTION * ours(problem, max_steps=0).gradient_norm


def ours(problem, rule=None, with_value=True, **options):
    function = problem.function if with_value else lambda *arguments: problem.function(*arguments)[1]
    given = {"data": problem.data, "bounds": problem.bounds, "with_value": with_value, "max_steps": MOST_STEPS}
    return ds.minimize(function, problem.start, rule, **given | options)


def loss(problem, x):
    return problem.function(x, *problem.data or ())[0]


def tuned_adam(problem, tol):
    """Return the calls and the loss at the rate that converges soonest, or else the lowest loss."""
    best, steps = (math.inf, math.inf), MOST_STEPS
    for rate in sorted(RATES, key=lambda rate: abs(math.log(rate / 0.1))):  # an early success cuts the others short
        result = ours(problem, ds.Adam(rate), tol=tol, max_steps=steps)
        steps = result.nit if result.success else steps
        best = min(best, (result.nit + 1 if result.success else math.inf, np.nan_to_num(result.fun, nan=math.inf)))
    return best


def scipys(problem, tol):
    """Return the calls and the loss when the projected gradient is first as small as ours must be."""
    values, converged = [], False

    def function(x):
        nonlocal converged
        value, gradient = problem.function(x.reshape(problem.start.shape), *problem.data or ())
        values.append(value)
        gradient = gradient.ravel()
        free = gradient[(x > problem.bounds[0]) | (gradient < 0)] if problem.bounds else gradient
        if converged := math.sqrt(free @ free) <= tol:
            raise StopIteration
        return value, gradient

    bounds = problem.bounds and scipy.optimize.Bounds(problem.bounds[0], np.inf)
    options = {"ftol": 0, "gtol": 0, "maxiter": MOST_STEPS}
    with contextlib.suppress(StopIteration):
        start = problem.start.ravel()
        scipy.optimize.minimize(function, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return len(values) if converged else math.inf, values[-1]


def calls():
    names, counts, rows = ["Gradient alone", "With the value", "Tuned Adam", "L-BFGS-B"], [], []
    for name, problem in problems().items():
        tol = tolerance(problem)
        results = [ours(problem, with_value=with_value, tol=tol) for with_value in (False, True)]
        ends = [(result.calls if result.success else math.inf, loss(problem, result.x)) for result in results]
        ends += [tuned_adam(problem, tol), scipys(problem, tol)]
        counts.append([count for count, _ in ends])
        rows.append([name, *(f"{f'{count:,}' if count < math.inf else 'fails'} ({end:.5g})" for count, end in ends)])
    for peer, label in ((2, "Over Adam's calls, geometric mean"), (3, "Over L-BFGS-B's")):
        solved = [row for row in counts if row[peer] < math.inf]
        means = [statistics.geometric_mean(row[own] / row[peer] for row in solved) for own in (0, 1)]
        rows.append([label, *(f"{mean:.2f}" for mean in means), "", ""])
    print_table(["Problem", *names], rows)


def batches(steps=2000):
    def row(name, problem):
        options = {"batch_size": 64, "max_steps": steps, "tol": 0, "with_value": False}
        found = ours(problem, **options)
        rules = [ds.Adam(ds.schedules.cosine(rate, steps, warmup=steps // 10)) for rate in RATES]
        runs = [ours(problem, rule, **options) for rule in rules]
        losses = [loss(problem, run.x) for run in runs]
        lowest = ours(problem, tol=tolerance(problem)).fun
        ends = (loss(problem, found.x), np.nanmin(losses), lowest)
        return name, *(f"{end:.5g}" for end in ends), f"{found.calls / runs[0].calls:.1f}"

    header = ["Loss after mini-batches", "No rule", "Tuned Adam", "Minimum", "Calls over one run's"]
    print_table(header, (row(name, problem) for name, problem in problems().items() if name in BATCHED))


def time():
    def row(name, problem):
        tol = tolerance(problem)
        runs = {with_value: lambda v=with_value: ours(problem, with_value=v, tol=tol) for with_value in (False, True)}
        alone, valued, peer = race(runs | {"peer": lambda: scipys(problem, tol)}, rounds=2).values()
        return name, alone * 1e3, valued * 1e3, peer * 1e3, peer / alone, peer / valued

    def chain(x):
        pulls = np.diff(x, prepend=0, append=0)
        return (100 * pulls @ pulls + x @ x) / 2 - load @ x, x - 100 * np.diff(pulls) - load

    load = np.random.default_rng(0).normal(size=100_000)
    timed = problems() | {"Springs, 100,000 variables": Problem(chain, np.zeros(len(load)))}
    rows = [row(*item) for item in timed.items()]
    medians = (statistics.median(cells[column] for cells in rows) for column in (-2, -1))
    header = ["Milliseconds", "Gradient alone", "With the value", "L-BFGS-B", "Ratio, alone", "Ratio, with the value"]
    print_table(header, [*rows, ["Median", "", "", "", *medians]])


if __name__ == "__main__":
    # On more threads, the BLAS libraries of NumPy and SciPy fight, and SciPy is up to ten times slower.
    with np.errstate(all="ignore"), threadpool_limits(1):
        for part in (calls, batches, time):
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part()
