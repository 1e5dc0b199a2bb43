"""The whole descent, for a function whose gradient you can compute."""

from downslope.arrays.minimize.interface import minimize
from downslope.arrays.minimize.result import Result

__all__ = ["Result", "minimize"]
