"""What the compiled passes are given, and the steps that `backprop` and `rowwise` both take."""

import ctypes

from downslope.kernels.products.errands import LEFT, spread_errands
from downslope.kernels.products.rows import Source, add_errands, gather, scrambled, shuffle
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, total, uniform
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, address, struct
from downslope.kernels.runtime.threads import Team, portion, relay, together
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
    values: Pointer[Lanes]  # for each panel in a slice; or for each thread, if there is no backward pass
    errors: Pointer[Lanes]  # for each thread (in `rowwise`, each row): slopes, which become errors, and a spare panel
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


@compiled
def run_slice(job: Propagation, loss: float) -> float:
    """Run the slice in hand through the network, and return `loss` plus its rows' losses."""
    if job.panel_rows == 1:
        relay(job.team, job.panels_share, job)
    else:
        together(job.team, job.panels_share, job)
    if job.gradient_share and not has_whole_strands(job):
        together(job.team, job.gradient_share, job)
    if job.strands == 2 and job.batch_rows > job.panel_rows and ends_batch(job):
        together(job.joining_team, job.joining_share, job)
    for panel in range(panel_count(job)):
        loss += loss_of(job, panel)[0]
    return loss


@compiled
def has_whole_strands(job: Propagation) -> bool:
    """Whether each thread has a strand to itself, and so need not wait for any other before its gradient."""
    return job.strands == 2 and job.team.shares <= 2


@compiled
def ends_batch(job: Propagation) -> bool:
    return job.accumulate + job.count == job.batch_rows


@compiled
def loss_of(job: Propagation, panel: int) -> Pointer[float]:
    odd = job.strands - 1
    return job.losses + ((panel & odd) * job.losses_apart + (panel >> odd))


@compiled
def panel_count(job: Propagation) -> int:
    return -(-job.count // job.panel_rows)


@compiled
def own_memory(job: Propagation, share: int) -> tuple[Pointer[Lanes], Pointer[int], Pointer[int]]:
    """One thread's errors, row numbers and errands."""
    lists = job.lists + share * job.lists_apart
    return job.errors + 2 * share * job.height, lists, lists + job.errands_at


@compiled
def pick_rows(job: Propagation, rows: Pointer[int], start: int, count: int) -> None:
    """Write the numbers of the rows that come at this place in the epoch."""
    if job.shuffled:
        shuffle(rows, start, count, job.rows, job.key)
    else:
        for lane in range(count):
            rows[lane] = job.order[start + lane] if address(job.order) else start + lane
    if address(job.subset):
        for lane in range(count):
            rows[lane] = job.subset[rows[lane]]


@compiled
def look_ahead(job: Propagation, rows: Pointer[int], errands: Pointer[int], start: int, count: int, trips: int) -> None:
    """Pick a thread's next rows, which may be in the next slice, and make errands of them: they lie scattered."""
    count = max(0, min(count, job.rows - start))
    pick_rows(job, rows, start, count)
    errands[LEFT] = 0
    add_errands(errands, job.inputs, rows, count)
    add_errands(errands, job.targets, rows, count)
    add_errands(errands, job.row_weights, rows, count)
    spread_errands(errands, trips)


@compiled
def read_targets(job: Propagation, values: Pointer[Lanes], rows: Pointer[int], count: int) -> None:
    """Put these rows' targets and weights in a panel."""
    weight = values + job.targets_at
    weight[0] = filled(values, 1)
    gather(weight, job.row_weights, rows, count)
    gather(weight + 1, job.targets, rows, count)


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


@compiled
def gradient_rows(job: Propagation, layer: Layer, strand: int, share: int, shares: int) -> tuple[int, int]:
    """The start and end of one thread's rows of a layer's gradient."""
    if shares == 1:
        return 0, layer.inputs + 1
    low, high = portion(job.strands * job.cost, share, shares)
    before = strand * job.cost + layer.cost_before
    first = min(max(low - before, 0) // layer.cost, layer.inputs + 1)
    return first, min(max(high - before, 0) // layer.cost, layer.inputs + 1)
