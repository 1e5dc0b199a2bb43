"""The passes of `backprop` for a batch of so few rows that they would leave most of a panel's lanes empty.

Here each row has a panel's memory to itself, and its units lie across the lanes. Only reading the row and taking its
loss are done as in a panel. The products skip the units that are zero, which with relu is about half of them.

With so few rows, fetching a weight from another core costs more than using it. So each thread keeps to the rows of the
weight matrices that it also updates, and the activations go out and back in a relay. Every sum still runs in order.
"""

from downslope.kernels.products.errands import LEFT, run_errands
from downslope.kernels.products.vectors import add_transposed_times, list_nonzero, outer_sum, parts_of, times
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, reals
from downslope.kernels.runtime.threads import runner_of
from downslope.network.passes.activations import activate
from downslope.network.passes.dealing import gradient_rows
from downslope.network.passes.feeding import look_ahead, pick_rows, read_rows
from downslope.network.passes.propagation import (
    UNIT_STEP,
    Propagation,
    dropout_factors,
    dropout_of,
    own_memory,
    take_loss,
)


def panels_share(job: Propagation, leg: int, shares: int) -> None:
    """Take the rows through one thread's weights: forward, or back, or both at the turn of the relay."""
    share, turn = runner_of(leg, shares), shares - 1
    _, _, listed, errands = own_memory(job, share)
    for row in range(job.count):
        values, slopes = job.values + row * job.height, job.errors + row * job.height
        if leg == 0:
            _read_row(job, values, listed, errands, job.start + row)
        if leg <= turn:
            _forward(job, values, slopes, listed, job.start + row, share, shares)
        if leg == turn:
            job.losses[row] = _take_loss(job, values, slopes)
        if leg >= turn:
            _backward(job, values, slopes, listed, share, shares)


@compiled
def _read_row(job: Propagation, values: Pointer[Lanes], rows: Pointer[int], errands: Pointer[int], place: int) -> None:
    lanes = width(values)
    pick_rows(job, rows, place, 1)
    read_rows(job, values, rows, 1)
    _lay_across(values, values, job.inputs.columns)
    if not errands[LEFT]:  # a panel's worth of rows are fetched while as many are trained on
        look_ahead(job, rows, errands, place + lanes, lanes, trips=lanes)
    run_errands(errands)


@compiled
def _forward(
    job: Propagation,
    values: Pointer[Lanes],
    slopes: Pointer[Lanes],
    live: Pointer[int],
    place: int,
    share: int,
    shares: int,
) -> None:
    for index in range(job.depth):
        layer = job.layers[index]
        a, z = values + layer.below, values + layer.above
        first, end = gradient_rows(job, layer, 0, share, shares)
        if first == end:
            continue
        if first == 0:
            _activate_inputs(job, index, a, slopes + layer.below, place)
            for part in range(parts_of(z, layer.outputs)):
                z[part] = filled(z, 0)
        count = list_nonzero(live, a, first, end)
        add_transposed_times(z, layer.weights, live, count, layer.outputs, a)


@compiled
def _activate_inputs(job: Propagation, index: int, a: Pointer[Lanes], slope: Pointer[Lanes], place: int) -> None:
    inputs = job.layers[index].inputs
    rate, key = dropout_of(job, index, place)
    if index:
        activate(job.activation, a, slope, a, parts_of(a, inputs))
    if rate:
        for part in range(parts_of(a, inputs)):
            kept = dropout_factors(a, rate, key + part * width(a) * UNIT_STEP, UNIT_STEP)
            a[part], slope[part] = a[part] * kept, slope[part] * kept
    reals(a)[inputs] = 1


@compiled
def _take_loss(job: Propagation, values: Pointer[Lanes], errors: Pointer[Lanes]) -> float:
    last = job.layers[job.depth - 1]
    z = values + last.above
    for j in range(last.outputs - 1, -1, -1):
        z[j] = filled(z, reals(z)[j])
    loss = take_loss(job, values, errors, 1)
    _lay_across(values + last.turned, errors + last.above, last.outputs)
    return loss


@compiled
def _backward(
    job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], live: Pointer[int], share: int, shares: int
) -> None:
    for index in range(job.depth - 1, 0, -1):
        layer = job.layers[index]
        delta, slope = values + job.layers[index - 1].turned, slopes + layer.below
        first, end = gradient_rows(job, layer, 0, share, shares)
        end = min(end, layer.inputs)  # the biases have no unit below them
        for i in range(first, end):
            reals(delta)[i] = 0
        count = list_nonzero(live, slope, first, end)
        times(delta, layer.weights, live, count, layer.outputs, values + layer.turned)
        for i in range(first, end):
            reals(delta)[i] *= reals(slope)[i]


def gradient_share(job: Propagation, share: int, shares: int) -> None:
    for index in range(job.depth):
        layer = job.layers[index]
        first, end = gradient_rows(job, layer, 0, share, shares)
        a, delta = reals(job.values + layer.below) + first, job.values + layer.turned
        outer_sum(layer.gradient + first * layer.outputs, end - first, layer.outputs, a, delta, job.height, job.count)


@compiled
def _lay_across(out: Pointer[Lanes], panel: Pointer[Lanes], units: int) -> None:
    """Copy a panel's first row, which may be done in place."""
    for i in range(units):
        reals(out)[i] = reals(panel + i)[0]
