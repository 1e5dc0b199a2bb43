"""The forward and backward passes, compiled.

Rows of data go through the network a panel at a time (see `kernels.runtime.lanes`). A layer's biases follow its weights
in memory as one more row, so each layer's input ends in a unit that is always 1, and biases need no code.
"""

from downslope.kernels.runtime.compiling import compiled, inlined
from downslope.kernels.runtime.lanes import filled, total, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, call, reals
from downslope.kernels.runtime.threads import portion
from downslope.network.passes.activations import activate
from downslope.network.passes.dealing import (
    ends_batch,
    first_strand,
    gradient_rows,
    group_from,
    has_whole_strands,
    slots_of,
)
from downslope.network.passes.feeding import look_ahead, pick_rows, read_rows
from downslope.network.passes.layers import (
    Group,
    keep_errors,
    locate,
    panels_in,
    sum_gradient,
    weigh_errors,
    weigh_inputs,
)
from downslope.network.passes.losses import to_predictions
from downslope.network.passes.propagation import (
    ROW_STEP,
    UNIT_STEP,
    Propagation,
    dropout_factors,
    dropout_of,
    loss_of,
    own_memory,
    take_loss,
)


def panels_share(job: Propagation, share: int, shares: int) -> None:
    """Take one thread's panels forward, and then on to predictions, or to the loss and perhaps back."""
    errors, spare, rows, errands = own_memory(job, share)
    slot, end = slots_of(job, share, shares)
    start, count = opening = group_from(job, slot, end)
    pick_rows(job, rows, job.start + start, count)
    while slot < end:
        values = job.values + (slot if job.gradient_share else share * job.group) * job.height
        group = Group(values, start, count, errors, spare, errands)
        take_inputs(job, group, rows)
        slot += panels_in(group)
        start, count = group_from(job, slot, end) if slot < end else (job.count + opening[0], opening[1])
        look_ahead(job, rows, errands, job.start + start, count, job.tiles * panels_in(group))
        for index in range(job.depth):
            forward(job, group, index, 0, job.layers[index].outputs)
        conclude(job, group)
        for index in range(job.depth - 1 if job.gradient_share else 0, 0, -1):
            backward(job, group, index, 0, job.layers[index].inputs)
    if has_whole_strands(job):
        call(job.gradient_share, job, share, shares)


@inlined
def take_inputs(job: Propagation, group: Group, rows: Pointer[int]) -> None:
    for panel in range(panels_in(group)):
        at, used = locate(job, group, panel)
        read_rows(job, group.values + at, rows + panel * width(group.values), used)
    _activate(job, group, 0, 0, job.layers[0].inputs)


@inlined
def forward(job: Propagation, group: Group, index: int, first: int, end: int) -> None:
    """a ← f(Wᵀ a), for a range of a layer's outputs. The last layer has no f."""
    weigh_inputs(job, job.layers[index], group, first, end)
    if index + 1 < job.depth:
        _activate(job, group, index + 1, first, end)


@inlined
def _activate(job: Propagation, group: Group, index: int, first: int, end: int) -> None:
    """Make a range of a layer's inputs ready, and keep their slopes."""
    layer = job.layers[index]
    for panel in range(panels_in(group)):
        at = panel * job.height + layer.below
        a, slope = group.values + at, group.errors + at
        if index:
            activate(job.activation, a + first, slope + first, a + first, end - first)
        rate, key = dropout_of(job, index, job.start + _start_of(job, group, panel))
        if rate:
            for i in range(first, end):
                kept = dropout_factors(a, rate, key + i * UNIT_STEP, ROW_STEP)
                a[i], slope[i] = a[i] * kept, slope[i] * kept
        if end == layer.inputs:
            a[end] = filled(a, 1)


@inlined
def conclude(job: Propagation, group: Group) -> None:
    """Take the loss and the outputs' errors, or else write the predictions."""
    for panel in range(panels_in(group)):
        at, count = locate(job, group, panel)
        start = _start_of(job, group, panel)
        loss = loss_of(job, start // width(group.values))
        if job.targets.columns:
            loss[0] = take_loss(job, group.values + at, group.errors + at, count)
        else:
            loss[0] = _write_predictions(job, group.values + at, job.start + start, count)
    if job.gradient_share:
        last = job.layers[job.depth - 1]
        keep_errors(job, last, group, 0, last.outputs)


@inlined
def backward(job: Propagation, group: Group, index: int, first: int, end: int) -> None:
    """δ ← (W δ) ⊙ f′, for a range of a layer's inputs. Each δ takes the place of its slope."""
    layer, products = job.layers[index], group.errors + job.group * job.height
    weigh_errors(job, layer, group, first, end, products + first)
    for panel in range(panels_in(group)):
        at = panel * job.height
        product, below = products + at, group.errors + (at + layer.below)
        for i in range(first, end):
            below[i] = product[i] * below[i]
    keep_errors(job, job.layers[index - 1], group, first, end)


@inlined
def _start_of(job: Propagation, group: Group, panel: int) -> int:
    """Where in the slice one of a group's panels has its first row."""
    return group.start + panel * job.strands * width(group.values)


def gradient_share(job: Propagation, share: int, shares: int) -> None:
    """∂L/∂W = Σ a δᵀ over the slice, for one thread's rows of the weight matrices."""
    lanes = width(job.values)
    errors, spare, _, errands = own_memory(job, share)
    update_is_next = shares > 1 and job.strands == 1 and ends_batch(job)
    rounds, rest = divmod(job.count, job.strands * lanes)
    for strand in range(job.strands):
        values = job.values + strand * first_strand(job) * job.height
        count = rounds * lanes + min(max(rest - strand * lanes, 0), lanes)
        group = Group(values, strand * lanes, count, errors, spare, errands)
        for index in range(job.depth):
            layer = job.layers[index]
            first, end = gradient_rows(job, layer, strand, share, shares)
            out = (layer.odd_gradient if strand else layer.gradient) + first * layer.outputs
            wanted = layer.weights + first * layer.outputs if update_is_next else out
            sum_gradient(job, layer, group, out, first, end, wanted)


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
