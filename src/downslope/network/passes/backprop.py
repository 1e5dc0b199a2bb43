"""The forward and backward passes, compiled.

Rows of data go through the network a panel at a time (see `kernels.runtime.lanes`). A layer's biases follow its weights
in memory as one more row, so each layer's input ends in a unit that is always 1, and biases need no code.

Threads first share out the panels, for the forward and backward passes, and then the rows of the weight
matrices, for the gradient. Neither cuts a sum in two, so the result is the same for any number of threads.

Handing every activation from thread to thread is slow where a batch is large beside its network. There the even
and the odd panels are two *strands*, each with its own sum for the gradient, so two threads need not meet until
those are joined. One thread, or ten, takes the same two sums.
"""

from downslope.kernels.products.matrices import outer_sum, times, transposed_times, turn
from downslope.kernels.products.rows import gather
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, total, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, call, reals
from downslope.kernels.runtime.threads import portion
from downslope.network.passes.activations import activate
from downslope.network.passes.losses import to_predictions
from downslope.network.passes.propagation import (
    ROW_STEP,
    UNIT_STEP,
    Propagation,
    dropout_factors,
    dropout_of,
    ends_batch,
    gradient_rows,
    has_whole_strands,
    look_ahead,
    loss_of,
    own_memory,
    panel_count,
    pick_rows,
    read_targets,
    take_loss,
)


def panels_share(job: Propagation, share: int, shares: int) -> None:
    """Take one thread's panels forward, and then on to predictions, or to the loss and perhaps back."""
    lanes = width(job.values)
    errors, rows, errands = own_memory(job, share)
    first, end = _slots(job, share, shares)
    opening = _panel_in(job, first) * lanes
    pick_rows(job, rows, job.start + opening, min(lanes, job.count - opening))
    for slot in range(first, end):
        values, panel = job.values + (slot if job.gradient_share else share) * job.height, _panel_in(job, slot)
        start, count = job.start + panel * lanes, min(lanes, job.count - panel * lanes)
        gather(values, job.inputs, rows, count)
        read_targets(job, values, rows, count)
        following = _panel_in(job, slot + 1) * lanes if slot + 1 < end else job.count + opening
        look_ahead(job, rows, errands, job.start + following, min(lanes, job.count), job.tiles)
        _forward(job, values, errors, errands, start, count)
        if job.targets.columns:
            loss_of(job, panel)[0] = take_loss(job, values, errors, count)
        else:
            loss_of(job, panel)[0] = _write_predictions(job, values, start, count)
        if job.gradient_share:
            _backward(job, values, errors, count)
    if has_whole_strands(job):
        call(job.gradient_share, job, share, shares)


@compiled
def _slots(job: Propagation, share: int, shares: int) -> tuple[int, int]:
    """A thread's range of slots. If some must take one more, they include the one with the short last panel."""
    panels = panel_count(job)
    if job.strands == 2:  # the last panel of an odd number is in the first strand
        return portion(panels, share, shares)
    first, end = portion(panels, shares - 1 - share, shares)
    return panels - end, panels - first


@compiled
def _panel_in(job: Propagation, slot: int) -> int:
    """Panels lie in memory, and are dealt to threads, one strand after the other."""
    into_second = slot - _first_strand(job)
    return slot * job.strands if into_second < 0 else 2 * into_second + 1


@compiled
def _first_strand(job: Propagation) -> int:
    """Its number of panels."""
    return panel_count(job) if job.strands == 1 else (panel_count(job) + 1) // 2


@compiled
def _forward(
    job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], errands: Pointer[int], start: int, count: int
) -> None:
    """a ← f(Wᵀ a), layer by layer, keeping f's slopes. The last layer has no f."""
    for index in range(job.depth):
        layer = job.layers[index]
        a, slope = values + layer.below, slopes + layer.below
        if index:
            activate(job.activation, a, slope, a, layer.inputs)
        rate, key = dropout_of(job, index, start)
        if rate:
            for i in range(layer.inputs):
                kept = dropout_factors(a, rate, key + i * UNIT_STEP, ROW_STEP)
                a[i], slope[i] = a[i] * kept, slope[i] * kept
        a[layer.inputs] = filled(a, 1)
        z, turned = values + layer.above, values + layer.turned
        transposed_times(z, layer.weights, layer.inputs + 1, layer.outputs, a, count, turned, errands)


@compiled
def _backward(job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], count: int) -> None:
    """δ ← (W δ) ⊙ f′, from the last layer to the first. Each δ takes the place of its slopes."""
    product = slopes + job.height
    for index in range(job.depth - 1, -1, -1):
        layer = job.layers[index]
        delta, below = slopes + layer.above, slopes + layer.below
        turn(values + layer.turned, delta, layer.outputs, count)
        if index:
            times(product, layer.weights, layer.inputs, layer.outputs, delta, count)
            for i in range(layer.inputs):
                below[i] = product[i] * below[i]


def gradient_share(job: Propagation, share: int, shares: int) -> None:
    """∂L/∂W = Σ a δᵀ over the slice, for one thread's rows of the weight matrices."""
    lanes = width(job.values)
    update_is_next = shares > 1 and job.strands == 1 and ends_batch(job)
    rounds, rest = divmod(job.count, job.strands * lanes)
    for strand in range(job.strands):
        values = job.values + strand * _first_strand(job) * job.height
        count = rounds * lanes + min(max(rest - strand * lanes, 0), lanes)
        for index in range(job.depth):
            layer = job.layers[index]
            first, end = gradient_rows(job, layer, strand, share, shares)
            a, delta = values + (layer.below + first), values + layer.turned
            out = (layer.odd_gradient if strand else layer.gradient) + first * layer.outputs
            wanted = layer.weights + first * layer.outputs if update_is_next else out
            outer_sum(out, end - first, layer.outputs, a, delta, job.height, count, job.accumulate, wanted)


def joining_share(job: Propagation, share: int, shares: int) -> None:
    """Add the second strand's gradient to the first's."""
    first, end = portion(job.parameter_count, share, shares)
    even, odd = job.layers[0].gradient, job.layers[0].odd_gradient
    for i in range(first, end):
        even[i] += odd[i]


@compiled
def _write_predictions(job: Propagation, values: Pointer[Lanes], start: int, count: int) -> float:
    """Returns 0, or NaN if an input or an output is not finite."""
    last = job.layers[job.depth - 1]
    z = values + last.above
    to_predictions(job.loss, z, last.outputs)
    for lane in range(count):
        for j in range(last.outputs):
            job.predictions[(start + lane) * last.outputs + j] = reals(z + j)[lane]
    return _zero_if_finite(values, job.inputs.columns, count) + _zero_if_finite(z, last.outputs, count)


@compiled
def _zero_if_finite(panel: Pointer[Lanes], units: int, count: int) -> float:
    zero = filled(panel, 0)
    for i in range(units):
        zero = zero + 0 * panel[i]
    return total(zero, count)
