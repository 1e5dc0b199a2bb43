"""A layer's three products. Where it is wide, each passes over the zeros if there are enough of them to repay that."""

from typing import NamedTuple

from downslope.kernels.products import matrices
from downslope.kernels.products.sparse import live_share, relative_time
from downslope.kernels.runtime.compiling import inlined
from downslope.kernels.runtime.lanes import width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, call
from downslope.network.passes.propagation import Layer, Propagation


class Group(NamedTuple):
    """Some panels of one strand, which go through each layer together. They lie `height` apart."""

    values: Pointer[Lanes]
    start: int  # where its first row is in the slice
    rows: int
    errors: Pointer[Lanes]
    spare: Pointer[Lanes]  # this and the errands belong to the thread
    errands: Pointer[int]


@inlined
def panels_in(group: Group) -> int:
    return (group.rows + width(group.values) - 1) // width(group.values)


@inlined
def locate(job: Propagation, group: Group, panel: int) -> tuple[int, int]:
    """How far on from the first one of a group's panels lies, and how many rows it has."""
    lanes = width(group.values)
    return panel * job.height, min(lanes, group.rows - panel * lanes)


@inlined
def weigh_inputs(job: Propagation, layer: Layer, group: Group, first: int, end: int) -> None:
    """z = Wᵀ a, for a range of the layer's outputs."""
    z, a, count = group.values + (layer.above + first), group.values + layer.below, group.rows
    weights, rows, columns, errands = layer.weights + first, layer.inputs + 1, end - first, group.errands
    if layer.is_wide and relative_time(width(a), live_share(a, rows, count), columns, rows, count) < 1:
        code = job.sparse_transposed_times
        call(code, z, weights, rows, columns, layer.outputs, a, job.height, count, group.spare, errands)
        return
    for panel in range(panels_in(group)):
        at, used = locate(job, group, panel)
        turned = group.values + (at + layer.turned + first)
        matrices.transposed_times(z + at, weights, rows, columns, layer.outputs, a + at, used, turned, errands)


@inlined
def weigh_errors(job: Propagation, layer: Layer, group: Group, first: int, end: int, out: Pointer[Lanes]) -> None:
    """out = W δ, for a range of the layer's inputs."""
    delta, rows, columns, count = group.errors + layer.above, end - first, layer.outputs, group.rows
    weights = layer.weights + first * columns
    if layer.is_wide and relative_time(width(delta), live_share(delta, columns, count), rows, columns, count) < 1:
        call(job.sparse_times, out, weights, rows, columns, delta, job.height, count, group.spare, group.errands)
        return
    for panel in range(panels_in(group)):
        at, used = locate(job, group, panel)
        matrices.times(out + at, weights, rows, columns, delta + at, used)


@inlined
def keep_errors(job: Propagation, layer: Layer, group: Group, first: int, end: int) -> None:
    """Leave δ as `sum_gradient` takes it, for a range of the layer's outputs."""
    delta, turned = group.errors + layer.above, group.values + layer.turned
    for panel in range(panels_in(group)):
        at, used = locate(job, group, panel)
        matrices.turn(turned + at, delta + at, first, end, used)
    if layer.is_wide and group.start == 0 and first == 0:
        layer.live = live_share(delta, end, group.rows)


@inlined
def sum_gradient(
    job: Propagation, layer: Layer, strand: Group, out: Pointer[Real], first: int, end: int, wanted_next: Pointer[Real]
) -> None:
    """out = Σ a δᵀ over a whole strand, for some rows of the gradient."""
    rows, columns, count, accumulate = end - first, layer.outputs, strand.rows, job.accumulate
    a, delta = strand.values + (layer.below + first), strand.values + layer.turned
    if layer.is_wide and rows and count and relative_time(width(a), layer.live, rows, count, columns) < 1:
        code, spare = job.sparse_outer_sum, strand.spare
        call(code, out, rows, columns, a, delta, job.height, count, accumulate, wanted_next, spare, strand.errands)
    else:
        matrices.outer_sum(out, rows, columns, a, delta, job.height, count, accumulate, wanted_next)
