"""Deals a slice's work out to threads: first its panels, and then the rows of the gradient.

Neither cuts a sum in two, so the result is the same for any number of threads.

Handing every activation from thread to thread is slow where a batch is large beside its network. There the even
and the odd panels are two *strands*, each with its own sum for the gradient, so two threads need not meet until
those are joined. One thread, or ten, takes the same two sums.
"""

from downslope.kernels.products.sparse import relative_time
from downslope.kernels.products.whole import even_block
from downslope.kernels.runtime.compiling import compiled, inlined
from downslope.kernels.runtime.lanes import width
from downslope.kernels.runtime.threads import portion, relay, together
from downslope.network.passes.propagation import Layer, Propagation, loss_of


@compiled
def run_slice(job: Propagation, loss: float) -> float:
    """Run the slice in hand through the network, and return `loss` plus its rows' losses."""
    if job.panel_rows == 1:
        relay(job.team, job.panels_share, job)
    elif job.stage_share:
        for stage in range(2 * job.depth + 1):
            job.stage = stage
            together(job.team, job.stage_share, job)
    else:
        together(job.team, job.panels_share, job)
    if job.gradient_share and not has_whole_strands(job):
        if job.sparse_outer_sum:
            _price_gradient(job)
        together(job.team, job.gradient_share, job)
    if job.strands == 2 and job.batch_rows > job.panel_rows and ends_batch(job):
        together(job.joining_team, job.joining_share, job)
    for panel in range(_panel_count(job)):
        loss += loss_of(job, panel)[0]
    return loss


@inlined
def has_whole_strands(job: Propagation) -> bool:
    """Whether each thread has a strand to itself, and so need not wait for any other before its gradient."""
    return job.strands == 2 and job.team.shares <= 2


@inlined
def ends_batch(job: Propagation) -> bool:
    return job.accumulate + job.count == job.batch_rows


@inlined
def slots_of(job: Propagation, share: int, shares: int) -> tuple[int, int]:
    """A thread's range of slots. If some must take one more, they include the one with the short last panel."""
    panels = _panel_count(job)
    if job.strands == 2:  # the last panel of an odd number is in the first strand
        return portion(panels, share, shares)
    first, end = portion(panels, shares - 1 - share, shares)
    return panels - end, panels - first


@inlined
def group_from(job: Propagation, slot: int, end: int) -> tuple[int, int]:
    """Where in the slice the group that begins at this slot has its first row, and how many rows it has.

    Panels lie in memory, and are dealt to threads, one strand after the other. A group keeps to one strand.
    """
    lanes, second = width(job.values), first_strand(job)
    if slot < second:
        panel, left = slot * job.strands, min(end, second) - slot
    else:
        panel, left = 2 * (slot - second) + 1, end - slot
    panels = even_block(left, job.group) if job.group > 1 else 1
    last = panel + (panels - 1) * job.strands
    return panel * lanes, (panels - 1) * lanes + min(lanes, job.count - last * lanes)


@inlined
def first_strand(job: Propagation) -> int:
    """Its number of panels."""
    return _panel_count(job) if job.strands == 1 else (_panel_count(job) + 1) // 2


@inlined
def _panel_count(job: Propagation) -> int:
    return job.count if job.panel_rows == 1 else -(-job.count // width(job.values))


@inlined
def gradient_rows(job: Propagation, layer: Layer, strand: int, share: int, shares: int) -> tuple[int, int]:
    """The start and end of one thread's rows of a layer's gradient."""
    if shares == 1:
        return 0, layer.inputs + 1
    low, high = portion(job.strands * job.cost, share, shares)
    before = strand * job.cost + layer.cost_before
    first = min(max(low - before, 0) // layer.cost, layer.inputs + 1)
    return first, min(max(high - before, 0) // layer.cost, layer.inputs + 1)


@compiled
def _price_gradient(job: Propagation) -> None:
    """A wide layer's rows cost less the more of its errors are zero."""
    job.cost, count = 0, -(-job.count // job.strands)
    for index in range(job.depth):
        layer = job.layers[index]
        if layer.is_wide:
            time = relative_time(job.panel_rows, layer.live, layer.inputs, count, layer.outputs)
            layer.cost = 1 + int(layer.full_cost * min(time, 1))
        layer.cost_before = job.cost
        job.cost += (layer.inputs + 1) * layer.cost
