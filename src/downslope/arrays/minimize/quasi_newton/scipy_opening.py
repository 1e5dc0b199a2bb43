"""SciPy's L-BFGS-B, which takes the first steps where it can: it needs values, and its own work is in C."""

import math
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec

import numpy as np

from downslope.arrays.minimize.quasi_newton.caution import steepest_step
from downslope.arrays.minimize.quasi_newton.flat import Flat, Point

_HAS_SCIPY = find_spec("scipy") is not None  # the light install has none
_MOST_VARIABLES = 100  # with more it saves no calls
# It stops on no tolerance of its own. In a longer run, a longer memory than it can afford saves calls.
_OPTIONS = {"ftol": 0, "gtol": 0, "maxcor": 20, "maxiter": 50}


def suits(flat: Flat) -> bool:
    return flat.is_double and flat.size <= _MOST_VARIABLES and _HAS_SCIPY


def run(flat: Flat, start: Point, follow: Callable[[Point], bool]) -> None:
    """Give `follow` each step, until it returns False, SciPy gives up, or the function is not finite."""
    from scipy.optimize import Bounds, minimize

    # In these units its first step is as cautious as ours, whatever the function's scale. A power of two is exact.
    unit = 2.0 ** round(math.log2(np.linalg.norm(steepest_step(start))))
    height = start.norm * unit
    latest = start

    def scaled(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal latest
        x = flat.nearest(z * unit)
        if latest is not start or (x != start.x).any():
            latest = flat.at(x)
        if latest.value is None or math.isnan(latest.norm):
            raise _Leave
        return latest.value / height, latest.gradient / start.norm

    def after_step(_: np.ndarray) -> None:
        if not follow(latest):
            raise _Leave

    bounds = flat.limits and Bounds(flat.limits.low / unit, flat.limits.high / unit)
    with suppress(_Leave):
        minimize(
            scaled, start.x / unit, jac=True, method="L-BFGS-B", bounds=bounds, callback=after_step, options=_OPTIONS
        )


class _Leave(Exception):
    """Ends SciPy's run from inside."""
