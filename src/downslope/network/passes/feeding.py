"""Which rows of data come next, and fetching them."""

from downslope.kernels.products.errands import LEFT, spread_errands
from downslope.kernels.products.rows import add_errands, gather, shuffle
from downslope.kernels.runtime.compiling import compiled, inlined
from downslope.kernels.runtime.lanes import filled, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, address
from downslope.network.passes.propagation import Propagation


@inlined
def pick_rows(job: Propagation, rows: Pointer[int], start: int, count: int) -> int:
    """Write the numbers of a strand's rows from this place in the epoch on. Returns how many there are of `count`."""
    lanes, picked = width(job.values), 0
    while picked < count and start < job.rows:
        more = min(lanes, count - picked, job.rows - start)
        _pick_run(job, rows + picked, start, more)
        picked, start = picked + more, start + job.strands * lanes
    return picked


@compiled
def _pick_run(job: Propagation, rows: Pointer[int], start: int, count: int) -> None:
    if job.shuffled:
        shuffle(rows, start, count, job.rows, job.key)
    else:
        for lane in range(count):
            rows[lane] = job.order[start + lane] if address(job.order) else start + lane
    if address(job.subset):
        for lane in range(count):
            rows[lane] = job.subset[rows[lane]]


@inlined
def look_ahead(job: Propagation, rows: Pointer[int], errands: Pointer[int], start: int, count: int, trips: int) -> None:
    """Pick a thread's next rows, which may be in the next slice, and make errands of them: they lie scattered."""
    count = pick_rows(job, rows, start, count)
    errands[LEFT] = 0
    add_errands(errands, job.inputs, rows, count)
    add_errands(errands, job.targets, rows, count)
    add_errands(errands, job.row_weights, rows, count)
    spread_errands(errands, trips)


@inlined
def read_rows(job: Propagation, values: Pointer[Lanes], rows: Pointer[int], count: int) -> None:
    """Put these rows' inputs, weights and targets in a panel."""
    weight = values + job.targets_at
    weight[0] = filled(values, 1)
    gather(values, job.inputs, rows, count)
    gather(weight, job.row_weights, rows, count)
    gather(weight + 1, job.targets, rows, count)
