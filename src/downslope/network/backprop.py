"""The forward and backward passes, compiled.

Rows of data go through the network a panel at a time (see `kernels.lanes`). A layer's biases follow its weights
in memory as one more row, so each layer's input ends in a unit that is always 1, and biases need no code.

Threads first share out the panels, for the forward and backward passes, and then the rows of the weight
matrices, for the gradient. Neither cuts a sum in two, so the result is the same for any number of threads.
"""

import ctypes

from downslope.kernels.products.matrices import outer_sum, times, transposed_times, turn
from downslope.kernels.products.rows import Source, gather, scrambled, shuffle
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, total, uniform, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, address, reals, struct
from downslope.kernels.runtime.threads import Team, portion, together
from downslope.network.activations import activate
from downslope.network.losses import loss_and_errors, to_predictions


@struct
class Layer(ctypes.Structure):
    weights: Pointer[Real]  # (inputs + 1, outputs)
    gradient: Pointer[Real]
    inputs: int
    outputs: int
    below: int  # where its inputs start among a panel's units
    above: int  # and its outputs
    turned: int  # where a panel keeps the errors of its outputs, laid out by `turn`
    cost: int  # of one row of its gradient
    cost_before: int


@struct
class Propagation(ctypes.Structure):
    # The slice of the epoch in hand. A large batch is taken in slices, which fit the cache.
    start: int
    count: int
    batch_rows: int
    accumulate: int  # the rows of this batch in earlier slices, whose gradient is added to
    key: int  # seeds the epoch's shuffle and dropout
    order: Pointer[int]  # the epoch's order, if one is given
    # The network.
    layers: Pointer[Layer]
    depth: int
    activation: int
    loss: int
    dropout: float
    input_dropout: float
    cost: int
    # The data.
    inputs: Source
    targets: Source
    row_weights: Source
    rows: int
    subset: Pointer[int]  # the rows to use, if not all
    shuffled: int
    # Room to work in. A panel has `height` vectors: every unit's, then the targets', then the row weights.
    height: int
    capacity: int  # the rows in a slice
    values: Pointer[Lanes]  # for each panel in a slice; or for each thread, if there is no backward pass
    errors: Pointer[Lanes]  # for each thread: first each unit's slope, then the loss's derivative by its input
    picked: Pointer[int]  # for each thread, a panel's row numbers
    losses: Pointer[float]  # for each panel
    predictions: Pointer[Real]
    team: Team
    panels_share: int
    gradient_share: int


@compiled
def run_slice(job: Propagation, loss: float) -> float:
    """Run the slice in hand through the network, and return `loss` plus its rows' losses."""
    together(job.team, job.panels_share, job)
    if job.gradient_share:
        together(job.team, job.gradient_share, job)
    for panel in range(_panels(job)):
        loss += job.losses[panel]
    return loss


def panels_share(job: Propagation, share: int, shares: int) -> None:
    """Take one thread's panels forward, and then on to predictions, or to the loss and perhaps back."""
    lanes, last = width(job.values), job.layers[job.depth - 1]
    errors, rows = job.errors + share * job.height, job.picked + share * lanes
    first, end = portion(_panels(job), share, shares)
    for panel in range(first, end):
        values = job.values + (panel if job.gradient_share else share) * job.height
        start, count = job.start + panel * lanes, min(lanes, job.count - panel * lanes)
        _pick_rows(job, rows, start, count)
        gather(values, job.inputs, rows, count)
        _forward(job, values, errors, start, count)

        z = values + last.above
        if not job.targets.columns:
            to_predictions(job.loss, z, last.outputs)
            for lane in range(count):
                for j in range(last.outputs):
                    job.predictions[(start + lane) * last.outputs + j] = reals(z + j)[lane]
            job.losses[panel] = _zero_if_finite(values, job.inputs.columns, count) + _zero_if_finite(
                z, last.outputs, count
            )
            continue

        y, weight = z + last.outputs, errors + (job.height - 1)
        weight[0] = filled(z, 1)
        gather(y, job.targets, rows, count)
        gather(weight, job.row_weights, rows, count)
        loss = loss_and_errors(job.loss, z, y, last.outputs, errors + last.above, weight[0] / job.batch_rows)
        job.losses[panel] = total(loss * weight[0], count)
        if job.gradient_share:
            _backward(job, values, errors, count)


@compiled
def _forward(job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], start: int, count: int) -> None:
    """a ← f(Wᵀ a), layer by layer, keeping f's slopes. The last layer has no f."""
    for index in range(job.depth):
        layer = job.layers[index]
        a, slope = values + layer.below, slopes + layer.below
        if index:
            for i in range(layer.inputs):
                a[i], slope[i] = activate(job.activation, a[i])
        if rate := job.dropout if index else job.input_dropout:
            key = scrambled(job.key, -2 - index)
            for i in range(layer.inputs):
                kept = (rate <= uniform(a[i], key + i * 0x2545F491, start)) * (1 / (1 - rate))
                a[i], slope[i] = a[i] * kept, slope[i] * kept
        a[layer.inputs] = filled(a, 1)
        z, turned = values + layer.above, values + layer.turned
        transposed_times(z, layer.weights, layer.inputs + 1, layer.outputs, a, count, turned)


@compiled
def _backward(job: Propagation, values: Pointer[Lanes], slopes: Pointer[Lanes], count: int) -> None:
    """δ ← (W δ) ⊙ f′, from the last layer to the first. Each δ takes the place of its slopes."""
    product = slopes + job.height * job.team.shares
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
    low, high = portion(job.cost, share, shares)
    update_is_next = shares > 1 and job.accumulate + job.count == job.batch_rows
    for index in range(job.depth):
        layer = job.layers[index]
        first = min(max(low - layer.cost_before, 0) // layer.cost, layer.inputs + 1)
        end = min(max(high - layer.cost_before, 0) // layer.cost, layer.inputs + 1)
        a, delta = job.values + (layer.below + first), job.values + layer.turned
        out = layer.gradient + first * layer.outputs
        wanted = layer.weights + first * layer.outputs if update_is_next else out
        outer_sum(out, end - first, layer.outputs, a, delta, job.height, job.count, job.accumulate, wanted)


@compiled
def _zero_if_finite(panel: Pointer[Lanes], units: int, count: int) -> float:
    zero = filled(panel, 0)
    for i in range(units):
        zero = zero + 0 * panel[i]
    return total(zero, count)


@compiled
def _panels(job: Propagation) -> int:
    return -(-job.count // width(job.values))


@compiled
def _pick_rows(job: Propagation, rows: Pointer[int], start: int, count: int) -> None:
    if job.shuffled:
        shuffle(rows, start, count, job.rows, job.key)
    else:
        for lane in range(count):
            rows[lane] = job.order[start + lane] if address(job.order) else start + lane
    if address(job.subset):
        for lane in range(count):
            rows[lane] = job.subset[rows[lane]]
