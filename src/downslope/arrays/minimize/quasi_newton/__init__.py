"""L-BFGS, for exact gradients. It needs no rate, and no value."""

from downslope.arrays.minimize.quasi_newton.descent import descend

__all__ = ["descend"]
