"""One step of L-BFGS: choose a direction, search along it, and learn from the move."""

import ctypes
import math

from downslope.arrays.minimize.quasi_newton.caution import (
    Caution,
    free_signs,
    keep_signs,
    note_step,
    to_steepest_step,
)
from downslope.arrays.minimize.quasi_newton.curvature import Curvature, learn, to_newton_step
from downslope.arrays.minimize.quasi_newton.line_search import SearchLine, search
from downslope.arrays.minimize.quasi_newton.space import (
    Space,
    Vector,
    copy,
    copy_point,
    dot,
    evaluate,
    resists,
    subtract,
)
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import struct

_NO_MOVE = 100  # roundings


@struct
class Walk(ctypes.Structure):
    """The present point is the origin of the line."""

    space: Space
    line: SearchLine
    caution: Caution
    curvature: Curvature
    change: Vector  # of the gradient over a step
    least_norm: float
    idle: int  # steps that neither moved the point nor shrank the gradient, since one that shrank it


def begin(walk: Walk) -> None:
    """Start from the trial's `x`."""
    space, here = walk.space, walk.line.origin
    evaluate(space)
    copy_point(here, space.trial, space.size)
    keep_signs(walk.caution, space, here.x)
    walk.least_norm = here.norm


def advance(walk: Walk) -> int:
    """Take a step, if need be by starting afresh. Return whether one was found."""
    while True:
        _choose_direction(walk)
        if search(walk.line, walk.space, walk.caution):
            _move(walk)
            return 1
        if not walk.curvature.pairs and not walk.caution.keeps_signs:
            return 0
        free_signs(walk.caution, walk.space)
        walk.curvature.pairs = 0


@compiled
def _choose_direction(walk: Walk) -> None:
    here, direction, limits, size = walk.line.origin, walk.line.direction, walk.space.limits, walk.space.size
    if walk.curvature.pairs:
        _take_free_gradient(walk)
        to_newton_step(walk.curvature, direction, size)
        for i in range(size if limits.is_closed else 0):
            if resists(limits, i, here.x[i], here.gradient[i]) or resists(limits, i, here.x[i], -direction[i]):
                direction[i] = 0.0
        if -math.inf < dot(direction, here.gradient, size) < 0:
            return
    _take_free_gradient(walk)
    to_steepest_step(direction, here.x, size)


@compiled
def _take_free_gradient(walk: Walk) -> None:
    """Set the direction to the gradient, without what a limit resists."""
    here, direction, limits, size = walk.line.origin, walk.line.direction, walk.space.limits, walk.space.size
    copy(direction, here.gradient, size)
    for i in range(size if limits.is_closed else 0):
        if resists(limits, i, here.x[i], direction[i]):
            direction[i] = 0.0


@compiled
def _move(walk: Walk) -> None:
    space, here, there, size = walk.space, walk.line.origin, walk.space.trial, walk.space.size
    step, change = walk.line.step, walk.change
    subtract(step, there.x, here.x, size)
    subtract(change, there.gradient, here.gradient, size)
    for i in range(size if space.limits.is_closed else 0):
        if not step[i]:  # the curvature is that of the variables that are free
            change[i] = 0.0
    copy_point(here, there, size)
    length = math.sqrt(dot(step, step, size))
    learn(walk.curvature, step, change, size)
    note_step(walk.caution, space, step, length, here)
    if here.norm < walk.least_norm:
        walk.least_norm, walk.idle = here.norm, 0
    elif length <= _NO_MOVE * space.precision * math.sqrt(dot(here.x, here.x, size)):
        walk.idle += 1
