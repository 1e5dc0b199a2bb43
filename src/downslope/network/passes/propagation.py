"""What the compiled passes are given, and the steps that `backprop` and `rowwise` both take."""

import ctypes

from downslope.kernels.products.rows import Source, scrambled
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import total, uniform
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, struct
from downslope.kernels.runtime.threads import Team
from downslope.network.passes.losses import loss_and_errors

# Whether a unit is dropped for a row is a hash of a key, which goes up by these from one row or unit to the next.
ROW_STEP, UNIT_STEP = 0x61C88647, 0x2545F491


@struct
class Layer(ctypes.Structure):
    weights: Pointer[Real]  # (inputs + 1, outputs)
    gradient: Pointer[Real]
    odd_gradient: Pointer[Real]  # from the odd panels, if there are two strands
    inputs: int
    outputs: int
    below: int  # where its inputs start among a panel's units
    above: int  # and its outputs
    turned: int  # where a panel keeps the errors of its outputs, laid out by `turn`
    is_wide: int  # enough that passing over zeros may pay
    live: float  # if so, about how much of its outputs' errors is not zero, in the slice in hand
    full_cost: int  # of one row of its gradient
    cost: int  # and what is left of that after passing over zeros
    cost_before: int


@struct
class Propagation(ctypes.Structure):
    # The slice of the epoch in hand. A large batch is taken in slices, which fit the cache.
    start: int
    count: int
    batch_rows: int
    accumulate: int  # the rows of this batch in earlier slices, whose gradient is added to
    key: int  # seeds the epoch's shuffle and dropout
    stage: int  # of `unitwise`
    order: Pointer[int]  # the epoch's order, if one is given
    # The network.
    layers: Pointer[Layer]
    depth: int
    activation: int
    loss: int
    dropout: float
    input_dropout: float
    cost: int
    parameter_count: int
    # The data.
    inputs: Source
    targets: Source
    row_weights: Source
    rows: int
    subset: Pointer[int]  # the rows to use, if not all
    shuffled: int
    # Room to work in. A panel has `height` vectors: every unit's, the row weights, the targets, the turned errors.
    height: int
    targets_at: int  # where the row weights are, with the targets after them
    panel_rows: int  # one for each lane; or just one, for `rowwise`
    capacity: int  # the rows in a slice
    strands: int  # 2 if the even and the odd panels each have their own sum for the gradient, or else 1
    group: int  # the most panels that go through a layer together
    values: Pointer[Lanes]  # for each panel in a slice; or for each thread's group, if there is no backward pass
    errors: Pointer[Lanes]  # for each thread's group (in `rowwise`, each row): slopes, then errors; and products
    spare: Pointer[Lanes]  # for each thread's sparse products
    spare_apart: int
    lists: Pointer[int]  # for each thread: the numbers of some rows, and then errands
    lists_apart: int
    errands_at: int
    tiles: int  # in a panel's forward pass, at least
    losses: Pointer[float]  # for each panel, strand by strand
    losses_apart: int
    predictions: Pointer[Real]
    team: Team
    joining_team: Team
    panels_share: int
    gradient_share: int
    joining_share: int
    stage_share: int  # if not 0, it takes the place of `panels_share`
    # These are compiled only for a network that has a wide layer.
    sparse_transposed_times: int
    sparse_times: int
    sparse_outer_sum: int


@compiled
def loss_of(job: Propagation, panel: int) -> Pointer[float]:
    odd = job.strands - 1
    return job.losses + ((panel & odd) * job.losses_apart + (panel >> odd))


@compiled
def own_memory(job: Propagation, share: int) -> tuple[Pointer[Lanes], Pointer[Lanes], Pointer[int], Pointer[int]]:
    """One thread's errors, spare room, row numbers and errands."""
    errors, lists = job.errors + 2 * share * job.group * job.height, job.lists + share * job.lists_apart
    return errors, job.spare + share * job.spare_apart, lists, lists + job.errands_at


@compiled
def take_loss(job: Propagation, values: Pointer[Lanes], errors: Pointer[Lanes], count: int) -> float:
    """Return the sum of a panel's weighted losses, and write the errors of its outputs."""
    last, weight = job.layers[job.depth - 1], values + job.targets_at
    z, y, scale = values + last.above, weight + 1, weight[0] / job.batch_rows
    return total(loss_and_errors(job.loss, z, y, last.outputs, errors + last.above, scale) * weight[0], count)


@compiled
def dropout_of(job: Propagation, layer: int, position: int) -> tuple[float, int]:
    """The share of a layer's inputs to drop, and the key of its first input for the row at this place in the epoch."""
    rate = job.dropout if layer else job.input_dropout
    return rate, scrambled(job.key, -2 - layer) + position * ROW_STEP


@compiled
def dropout_factors(like: Pointer[Lanes], rate: float, key: int, step: int) -> Lanes:
    """Zero where a unit is dropped, and elsewhere what keeps the mean. The keys go up by `step` from lane to lane."""
    return (rate <= uniform(like, key, step)) * (1 / (1 - rate))
