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
        for panel in range(panels_in(group)):
            at, used = locate(job, group, panel)
            read_rows(job, values + at, rows + panel * width(values), used)
        slot += panels_in(group)
        start, count = group_from(job, slot, end) if slot < end else (job.count + opening[0], opening[1])
        look_ahead(job, rows, errands, job.start + start, count, job.tiles * panels_in(group))
        _forward(job, group)
        _conclude(job, group)
        if job.gradient_share:
            _backward(job, group)
    if has_whole_strands(job):
        call(job.gradient_share, job, share, shares)


@inlined
def _start_of(job: Propagation, group: Group, panel: int) -> int:
    """Where in the slice one of a group's panels has its first row."""
    return group.start + panel * job.strands * width(group.values)


@inlined
def _forward(job: Propagation, group: Group) -> None:
    """a ← f(Wᵀ a), layer by layer, keeping f's slopes. The last layer has no f."""
    for index in range(job.depth):
        layer = job.layers[index]
        for panel in range(panels_in(group)):
            at = panel * job.height
            a, slope = group.values + (at + layer.below), group.errors + (at + layer.below)
            if index:
                activate(job.activation, a, slope, a, layer.inputs)
            rate, key = dropout_of(job, index, job.start + _start_of(job, group, panel))
            if rate:
                for i in range(layer.inputs):
                    kept = dropout_factors(a, rate, key + i * UNIT_STEP, ROW_STEP)
                    a[i], slope[i] = a[i] * kept, slope[i] * kept
            a[layer.inputs] = filled(a, 1)
        weigh_inputs(job, layer, group)


@inlined
def _conclude(job: Propagation, group: Group) -> None:
    for panel in range(panels_in(group)):
        at, count = locate(job, group, panel)
        start = _start_of(job, group, panel)
        loss = loss_of(job, start // width(group.values))
        if job.targets.columns:
            loss[0] = take_loss(job, group.values + at, group.errors + at, count)
        else:
            loss[0] = _write_predictions(job, group.values + at, job.start + start, count)


@inlined
def _backward(job: Propagation, group: Group) -> None:
    """δ ← (W δ) ⊙ f′, from the last layer to the first. Each δ takes the place of its slopes."""
    products = group.errors + job.group * job.height
    for index in range(job.depth - 1, -1, -1):
        layer = job.layers[index]
        keep_errors(job, layer, group)
        if index:
            weigh_errors(job, layer, group, products)
            for panel in range(panels_in(group)):
                at = panel * job.height
                product, below = products + at, group.errors + (at + layer.below)
                for i in range(layer.inputs):
                    below[i] = product[i] * below[i]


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
