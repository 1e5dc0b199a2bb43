"""The passes of `backprop` for a batch of so few rows that they would leave most of a panel's lanes empty.

Here each row has a panel's memory to itself, and its units lie across the lanes. Only reading the row and taking its
loss are done as in a panel. The products skip the units that are zero, which with relu is about half of them.
"""

from downslope.kernels.products.errands import LEFT, run_errands
from downslope.kernels.products.rows import gather
from downslope.kernels.products.vectors import list_nonzero, outer_sum, parts_of, times, transposed_times
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, where, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, reals
from downslope.kernels.runtime.threads import portion
from downslope.network.passes.activations import activate
from downslope.network.passes.propagation import (
    UNIT_STEP,
    Propagation,
    dropout_factors,
    dropout_of,
    gradient_rows,
    look_ahead,
    own_memory,
    pick_rows,
    read_targets,
    take_loss,
)


def panels_share(job: Propagation, share: int, shares: int) -> None:
    """Take one thread's rows forward and back."""
    last, lanes = job.layers[job.depth - 1], width(job.values)
    errors, picked, errands = own_memory(job, share)
    first, end = portion(job.count, share, shares)
    for row in range(first, end):
        values = job.values + row * job.height
        pick_rows(job, picked, job.start + row, 1)
        gather(values, job.inputs, picked, 1)
        read_targets(job, values, picked, 1)
        _lay_across(values, values, job.inputs.columns)
        if not errands[LEFT]:  # a panel's worth of rows are fetched while as many are trained on
            look_ahead(job, picked, errands, job.start + row + lanes, lanes, trips=lanes)
        run_errands(errands)
        _forward(job, values, errors, picked, job.start + row)

        z = values + last.above
        for j in range(last.outputs - 1, -1, -1):
            z[j] = filled(z, reals(z)[j])
        job.losses[row] = take_loss(job, values, errors, 1)
        _lay_across(values + last.turned, errors + last.above, last.outputs)
        _backward(job, values, errors, picked)


@compiled
def _forward(
    job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], live: Pointer[int], position: int
) -> None:
    for index in range(job.depth):
        layer = job.layers[index]
        a, slope = values + layer.below, slopes + layer.below
        rate, key = dropout_of(job, index, position)
        for part in range(parts_of(a, layer.inputs)):
            if index:
                a[part], slope[part] = activate(job.activation, a[part])
            if rate:
                kept = dropout_factors(a, rate, key + part * width(a) * UNIT_STEP, UNIT_STEP)
                a[part], slope[part] = a[part] * kept, slope[part] * kept
        reals(a)[layer.inputs] = 1
        count = list_nonzero(live, a, layer.inputs + 1)
        transposed_times(values + layer.above, layer.weights, live, count, layer.outputs, a)


@compiled
def _backward(job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], live: Pointer[int]) -> None:
    for index in range(job.depth - 1, 0, -1):
        layer = job.layers[index]
        delta, slope = values + job.layers[index - 1].turned, slopes + layer.below
        count = list_nonzero(live, slope, layer.inputs)
        times(delta, layer.weights, live, count, layer.outputs, values + layer.turned)
        for part in range(parts_of(delta, layer.inputs)):
            delta[part] = where(slope[part], delta[part] * slope[part], 0)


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
