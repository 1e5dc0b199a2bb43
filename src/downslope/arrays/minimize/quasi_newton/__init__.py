"""L-BFGS, for exact gradients. It needs no rate, and no value.

A step is one compiled call, which calls the user's function back: on a small problem, NumPy's overhead would cost
several times what that function does.
"""

from downslope.arrays.minimize.quasi_newton.descent import descend

__all__ = ["descend"]
