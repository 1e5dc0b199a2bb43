"""A formula's stages as compiled code sees them, and how a thread runs its share of one.

Stages hold no addresses, so that all parameters of one shape can use the same. Each thread has a *frame*: the
numbers of the update in hand, and then the addresses, or bases, from which a `Place` is an offset.
"""

import ctypes

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Place, Pointer, call, floats_at, struct
from downslope.kernels.runtime.threads import portion

LR, T, FIRST_SCALE, SECOND_SCALE, FRAME_NUMBERS = range(5)

# The bases. `OWN` is a parameter's memory that lasts through an update, and begins with its seed and its epsilon.
# From `CONSTANTS` on, they are the parameter's own; its weights, its gradient and its slots start at `ARRAYS`.
FRAME, SCRATCH, CONSTANTS, CLOCK, OWN, ARRAYS = range(6)


@struct
class Test(ctypes.Structure):
    number: Place
    truth: int


@struct
class Stage(ctypes.Structure):
    code: int  # (arguments, bases, spare, start, stop)
    arguments: int
    length: int  # of the range that the code covers
    grain: int  # the range is cut only at multiples of this
    by_grain: int  # whether each grain needs a call of its own, so that no sum depends on the threads
    cost: int  # in units of one element's elementwise update
    tests: Pointer[Test]
    test_count: int


@struct
class Round(ctypes.Structure):
    """Stages that run without a break. If a total follows, this has the places of its term and its sum."""

    stages: Pointer[Stage]
    count: int
    term: Place
    total: Place


@compiled
def is_wanted(stage: Stage, bases: Pointer[int]) -> bool:
    wanted = True
    for index in range(stage.test_count):
        test = stage.tests[index]
        wanted &= (number_at(test.number, bases)[0] != 0) == test.truth
    return wanted


@compiled
def number_at(place: Place, bases: Pointer[int]) -> Pointer[float]:
    return floats_at(bases[place.base] + place.offset)


@compiled
def run_share(stage: Stage, bases: Pointer[int], spare: int, share: int, shares: int) -> None:
    grain, start, stop = stage.grain, 0, stage.length
    if shares > 1:
        first, end = portion(-(-stop // grain), share, shares)
        start, stop = first * grain, min(end * grain, stop)
    if not stage.by_grain:
        if start < stop:
            call(stage.code, stage.arguments, bases, spare, start, stop)
        return
    for count in range(-(-(stop - start) // grain)):
        # Backwards, so that the next pass starts on what this one has left in the cache.
        first = (stop - 1) // grain * grain - count * grain
        call(stage.code, stage.arguments, bases, spare, first, min(first + grain, stop))
