"""The passes of `backprop` for a batch of so few rows that they would leave most of a panel's lanes empty.

Here each row has a panel's memory to itself, and its units lie across the lanes. Only reading the row and taking its
loss are done as in a panel.
"""

from downslope.kernels.products.rows import gather
from downslope.kernels.products.vectors import outer_sum, parts_of, times, transposed_times
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, reals
from downslope.kernels.runtime.threads import portion
from downslope.network.passes.activations import activate
from downslope.network.passes.propagation import (
    UNIT_STEP,
    Propagation,
    dropout_factors,
    dropout_of,
    gradient_rows,
    pick_rows,
    read_targets,
    take_loss,
)


def panels_share(job: Propagation, share: int, shares: int) -> None:
    """Take one thread's rows forward and back."""
    last = job.layers[job.depth - 1]
    errors, picked = job.errors + 2 * share * job.height, job.picked + share * width(job.values)
    first, end = portion(job.count, share, shares)
    for row in range(first, end):
        values = job.values + row * job.height
        pick_rows(job, picked, job.start + row, 1)
        gather(values, job.inputs, picked, 1)
        read_targets(job, values, picked, 1)
        _lay_across(values, values, job.inputs.columns)
        _forward(job, values, errors, job.start + row)

        z = values + last.above
        for j in range(last.outputs - 1, -1, -1):
            z[j] = filled(z, reals(z)[j])
        job.losses[row] = take_loss(job, values, errors, 1)
        _lay_across(values + last.turned, errors + last.above, last.outputs)
        _backward(job, values, errors)


@compiled
def _forward(job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], position: int) -> None:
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
        transposed_times(values + layer.above, layer.weights, layer.inputs + 1, layer.outputs, a)


@compiled
def _backward(job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes]) -> None:
    for index in range(job.depth - 1, 0, -1):
        layer = job.layers[index]
        delta, slope = values + job.layers[index - 1].turned, slopes + layer.below
        times(delta, layer.weights, layer.inputs, layer.outputs, values + layer.turned)
        for part in range(parts_of(delta, layer.inputs)):
            delta[part] = delta[part] * slope[part]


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
