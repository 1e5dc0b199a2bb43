"""Growing and reading symmetric decision trees, compiled.

Every node of a level asks one question, so a row's leaf is just its answers read as a binary number, and a whole
panel finds its leaves with no branch. In choosing a question, the vectors run across the cuts being tried.
"""

import ctypes

from llvmlite import ir

from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, total, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, primitive, reals, struct
from downslope.kernels.runtime.vector_ir import INT, INT32, Value
from downslope.network.passes.losses import curvature, to_predictions

DEPTH = 6
LEAVES = 1 << DEPTH


@struct
class TreeArrays(ctypes.Structure):
    count: int
    outputs: int
    features: Pointer[int]  # (count, DEPTH)
    cuts: Pointer[Real]  # (count, DEPTH)
    values: Pointer[Real]  # (count, outputs, LEAVES)


@struct
class Growth(ctypes.Structure):
    trees: TreeArrays  # to fill in
    loss: int
    rate: float
    prior: float  # added to the weight on each side of a cut
    least_curvature: float  # added to each leaf's
    # The rows, in panels. Those that fill up the last one have no weight.
    panels: int
    inputs: int
    X: Pointer[Lanes]
    y: Pointer[Lanes]
    weights: Pointer[Lanes]
    logits: Pointer[Lanes]
    # What each tree may ask: `tried` features, each with a vector of cuts.
    tried: int
    features: Pointer[int]
    cuts: Pointer[Lanes]
    directions: Pointer[Real]  # for each tree, the mix of the outputs' residuals that its questions separate
    # Room to work in.
    residuals: Pointer[Lanes]  # like `logits`, as are the next
    curvatures: Pointer[Lanes]
    mixed: Pointer[Lanes]  # one for each panel, as are the next
    leaves: Pointer[Lanes]
    nodes: Pointer[int]  # for each row, and then room to list as many
    sums: Pointer[Lanes]  # for each node: its residual and weight in all, and then above each tried feature's cuts
    spare: Pointer[Lanes]


@compiled
def add_trees(trees: TreeArrays, panel: Pointer[Lanes], logits: Pointer[Lanes]) -> None:
    """Add every tree's outputs for a panel of features to `logits`."""
    for tree in range(trees.count):
        _add_values(trees, tree, _leaves(trees, tree, panel), logits)


def sweep_trees(trees: TreeArrays, X: Pointer[Lanes], panels: int, inputs: int, logits: Pointer[Lanes]) -> int:
    """`add_trees` for several panels."""
    for panel in range(panels):
        add_trees(trees, X + panel * inputs, logits + panel * trees.outputs)
    return 0


def grow_trees(job: Growth) -> int:
    """Fit each tree in turn to what the earlier ones leave, and add it to the training rows' logits."""
    for tree in range(job.trees.count):
        _find_residuals(job, job.directions + tree * job.trees.outputs)
        _choose_questions(job, tree)
        _fit_leaves(job, tree)
    return 0


@primitive(lambda numbers, places: places)
def _looked_up(b: ir.IRBuilder, numbers: Value, places: Value) -> Value:
    """Return `numbers[place]` for the whole number in each lane."""
    whole, result = b.fptosi(places, ir.VectorType(INT32, places.type.count)), ir.Constant(places.type, ir.Undefined)
    for lane in map(INT32, range(places.type.count)):
        place = b.zext(b.extract_element(whole, lane), INT)
        result = b.insert_element(result, b.load(b.gep(numbers, [place])), lane)
    return result


@compiled
def _leaves(trees: TreeArrays, tree: int, panel: Pointer[Lanes]) -> Lanes:
    leaf = filled(panel, 0)
    for level in range(tree * DEPTH, (tree + 1) * DEPTH):
        leaf = leaf + leaf + (trees.cuts[level] < panel[trees.features[level]])
    return leaf


@compiled
def _add_values(trees: TreeArrays, tree: int, leaves: Lanes, logits: Pointer[Lanes]) -> None:
    for output in range(trees.outputs):
        values = trees.values + (tree * trees.outputs + output) * LEAVES
        logits[output] = logits[output] + _looked_up(values, leaves)


@compiled
def _find_residuals(job: Growth, direction: Pointer[Real]) -> None:
    outputs, predictions = job.trees.outputs, job.spare
    for panel in range(job.panels):
        first, weight, mixed = panel * outputs, job.weights[panel], filled(predictions, 0)
        for j in range(outputs):
            predictions[j] = job.logits[first + j]
        to_predictions(job.loss, predictions, outputs)
        for j in range(outputs):
            job.residuals[first + j] = weight * (job.y[first + j] - predictions[j])
            job.curvatures[first + j] = weight * curvature(job.loss, predictions[j], job.y[first + j])
            mixed = mixed + direction[j] * job.residuals[first + j]
        job.mixed[panel] = mixed


@compiled
def _choose_questions(job: Growth, tree: int) -> None:
    """Level by level, take the cut that explains most. Only the rows on its smaller side need summing again."""
    lanes, size = width(job.X), 2 * (job.tried + 1)
    features, cuts = job.features + tree * job.tried, job.cuts + tree * job.tried
    for i in range(size * LEAVES // 2):
        job.sums[i] = filled(job.X, 0)
    for row in range(job.panels * lanes):
        job.nodes[row] = 0
        _count_row(job, row, features, cuts)
    for level in range(DEPTH):
        nodes = 1 << level
        best = _best_cut(job, nodes)
        feature, cut = features[best // lanes], reals(cuts)[best]
        job.trees.features[tree * DEPTH + level], job.trees.cuts[tree * DEPTH + level] = feature, cut
        if level < DEPTH - 1:
            _divide_nodes(job, nodes, feature, cut, features, cuts)
            for i in range(nodes * size):
                job.sums[i] = job.sums[i] - job.sums[nodes * size + i]


@compiled
def _count_row(job: Growth, row: int, features: Pointer[int], cuts: Pointer[Lanes]) -> None:
    lanes, tried = width(job.X), job.tried
    values = reals(job.X + row // lanes * job.inputs) + row % lanes
    residual, weight = reals(job.mixed)[row], reals(job.weights)[row]
    sums = job.sums + job.nodes[row] * 2 * (tried + 1)
    sums[0], sums[1] = sums[0] + residual, sums[1] + weight
    for k in range(tried):
        above, at = cuts[k] < values[features[k] * lanes], 2 * (k + 1)
        sums[at], sums[at + 1] = sums[at] + above * residual, sums[at + 1] + above * weight


@compiled
def _best_cut(job: Growth, nodes: int) -> int:
    """Return the place among all the tree's cuts of the one with the most Σ residual² / weight over its sides."""
    lanes, best, most = width(job.X), 0, -1.0
    for k in range(job.tried):
        gain, at = filled(job.X, 0), 2 * (k + 1)
        for node in range(nodes):
            sums = job.sums + node * 2 * (job.tried + 1)
            above, below = sums[at], sums[0] - sums[at]
            gain = gain + above * above / (sums[at + 1] + job.prior)
            gain = gain + below * below / (sums[1] - sums[at + 1] + job.prior)
        job.spare[0] = gain
        for lane in range(lanes):
            if reals(job.spare)[lane] > most:
                best, most = k * lanes + lane, reals(job.spare)[lane]
    return best


@compiled
def _divide_nodes(
    job: Growth, nodes: int, feature: int, cut: Real, features: Pointer[int], cuts: Pointer[Lanes]
) -> None:
    """Move the rows on the smaller side of a cut to new nodes, and count them there."""
    lanes, above = width(job.X), filled(job.X, 0)
    for panel in range(job.panels):
        job.leaves[panel] = cut < job.X[panel * job.inputs + feature]
        above = above + job.leaves[panel]
    smaller = 1 if 2 * total(above, lanes) < job.panels * lanes else 0
    # Listing the rows first saves a branch that could not be predicted.
    moved, count = job.nodes + job.panels * lanes, 0
    for row in range(job.panels * lanes):
        moved[count] = row
        count += reals(job.leaves)[row] == smaller
    for i in range(count):
        job.nodes[moved[i]] += nodes
        _count_row(job, moved[i], features, cuts)


@compiled
def _fit_leaves(job: Growth, tree: int) -> None:
    """Give each leaf a short Newton step."""
    trees, lanes, curvatures = job.trees, width(job.X), reals(job.spare)
    for panel in range(job.panels):
        job.leaves[panel] = _leaves(trees, tree, job.X + panel * job.inputs)
    for output in range(trees.outputs):
        values = trees.values + (tree * trees.outputs + output) * LEAVES
        for leaf in range(LEAVES):
            values[leaf], curvatures[leaf] = 0, job.least_curvature
        for panel in range(job.panels):
            at = panel * trees.outputs + output
            for lane in range(lanes):
                leaf = int(reals(job.leaves + panel)[lane])
                values[leaf] += reals(job.residuals + at)[lane]
                curvatures[leaf] += reals(job.curvatures + at)[lane]
        for leaf in range(LEAVES):
            values[leaf] *= job.rate / curvatures[leaf]
    for panel in range(job.panels):
        _add_values(trees, tree, job.leaves[panel], job.logits + panel * trees.outputs)
