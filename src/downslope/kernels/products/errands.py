"""Lists of cache lines to fetch, a few at a time, while a product keeps the processor busy.

Asked for a hundred lines at once, a processor stalls on some and drops the rest.
"""

from llvmlite import ir
from numba import types

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.pointers import Pointer, returning
from downslope.kernels.runtime.vector_ir import INT, Value, least, loop, prefetch

# A list is words: how many lines are left, how many to fetch at a time, and from `LINES` on their addresses.
LEFT, PACE, LINES = range(3)


def emit_errands(b: ir.IRBuilder, errands: Value) -> None:
    """Start fetching the next few lines."""

    def word(index: Value) -> Value:
        return b.gep(errands, [index])

    def fetch(i: Value) -> None:
        line = b.load(word(b.add(i, INT(LINES))))
        prefetch(b, b.inttoptr(line, INT.as_pointer()))

    left = b.load(word(INT(LEFT)))
    with b.if_then(b.icmp_signed(">", left, INT(0))):
        later = b.sub(left, least(b, left, b.load(word(INT(PACE)))))
        b.store(later, word(INT(LEFT)))
        loop(b, later, left, INT(1), fetch, may_unroll=False)


run_errands = returning(types.void)(emit_errands)


@compiled
def spread_errands(errands: Pointer[int], trips: int) -> None:
    """Set a pace that gets them all done in so many trips."""
    errands[PACE] = -(-errands[LEFT] // trips)
