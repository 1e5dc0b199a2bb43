"""The passes of `backprop` for a batch whose panels cannot be dealt evenly: each thread takes some units of every row.

The threads then meet after each layer. No sum is split, so the result is the same.
"""

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import width
from downslope.kernels.runtime.threads import portion
from downslope.network.passes.backprop import backward, conclude, forward, take_inputs
from downslope.network.passes.dealing import group_from, slots_of
from downslope.network.passes.feeding import look_ahead, pick_rows
from downslope.network.passes.layers import Group
from downslope.network.passes.propagation import Propagation, own_memory

_LEAST_WEIGHTS = 2_500  # in a thread's part of a layer, to repay a meeting
_UNEVEN = 1.2  # the busiest thread's rows over the mean, beyond which it pays to hand round the activations instead


def is_faster(job: Propagation, rows: int, threads: int) -> bool:
    """Whether to train on batches of this size so. All of a slice must be one group."""
    is_possible = job.gradient_share and job.strands == 1 and job.panel_rows > 1
    if not is_possible or job.capacity > job.group * job.panel_rows:
        return False
    busiest = min(rows, -(-rows // (threads * job.panel_rows)) * job.panel_rows)
    return busiest > _UNEVEN * rows / threads and job.parameter_count >= _LEAST_WEIGHTS * job.depth * threads


def stage_share(job: Propagation, share: int, shares: int) -> None:
    """The stages are reading, each layer forward, the loss, and each layer but the first backward."""
    if job.stage in (0, job.depth + 1):
        _read_or_conclude(job, share, shares)
        return
    _, spare, _, errands = own_memory(job, share)
    group = Group(job.values, 0, job.count, job.errors, spare, errands)
    is_forward = job.stage <= job.depth
    index = job.stage - 1 if is_forward else 2 * job.depth + 1 - job.stage
    layer, side = job.layers[index], width(job.values) // 2
    units = layer.outputs if is_forward else layer.inputs
    first_square, end_square = portion(-(-units // side), share, shares)  # as errors are turned
    first, end = first_square * side, min(end_square * side, units)
    if first >= end:
        return
    if is_forward:
        forward(job, group, index, first, end)
    else:
        backward(job, group, index, first, end)


@compiled
def _read_or_conclude(job: Propagation, share: int, shares: int) -> None:
    """These need all the units of a row, so each thread takes some panels."""
    _, spare, rows, errands = own_memory(job, share)
    slot, end = slots_of(job, share, shares)
    if slot == end:
        return
    start, count = group_from(job, slot, end)
    group = Group(job.values + slot * job.height, start, count, job.errors + slot * job.height, spare, errands)
    if job.stage:
        conclude(job, group)
    else:
        pick_rows(job, rows, job.start + start, count)
        take_inputs(job, group, rows)
        look_ahead(job, rows, errands, job.start + job.count + start, count, job.tiles * (end - slot))
