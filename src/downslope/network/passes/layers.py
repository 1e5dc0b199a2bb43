"""A layer's three products. Where it is wide, each passes over the zeros if there are enough of them to repay that."""

from typing import NamedTuple

from downslope.kernels.products import matrices
from downslope.kernels.products.sparse import live_share, relative_time
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, call
from downslope.network.passes.propagation import Layer, Propagation


class Group(NamedTuple):
    """Some panels of one strand, which go through each layer together. They lie `height` apart."""

    values: Pointer[Lanes]
    start: int  # where its first row is in the slice
    rows: int
    errors: Pointer[Lanes]  # this and the rest belong to the thread
    spare: Pointer[Lanes]
    errands: Pointer[int]


@compiled
def weigh_inputs(job: Propagation, layer: Layer, group: Group) -> None:
    """z = Wᵀ a"""
    z, a, count = group.values + layer.above, group.values + layer.below, group.rows
    rows, columns, errands = layer.inputs + 1, layer.outputs, group.errands
    if layer.is_wide and relative_time(width(a), live_share(a, rows, count), columns, rows, count) < 1:
        call(job.sparse_transposed_times, z, layer.weights, rows, columns, a, job.height, count, group.spare, errands)
    else:
        turned = group.values + layer.turned
        matrices.transposed_times(z, layer.weights, rows, columns, a, job.height, count, turned, errands)


@compiled
def weigh_errors(job: Propagation, layer: Layer, group: Group, out: Pointer[Lanes]) -> None:
    """out = W δ"""
    delta, rows, columns, count = group.errors + layer.above, layer.inputs, layer.outputs, group.rows
    if layer.is_wide and relative_time(width(delta), live_share(delta, columns, count), rows, columns, count) < 1:
        call(job.sparse_times, out, layer.weights, rows, columns, delta, job.height, count, group.spare, group.errands)
    else:
        matrices.times(out, layer.weights, rows, columns, delta, job.height, count)


@compiled
def keep_errors(job: Propagation, layer: Layer, group: Group) -> None:
    """Leave δ as `sum_gradient` takes it."""
    delta, turned, lanes = group.errors + layer.above, group.values + layer.turned, width(group.values)
    for n in range(0, group.rows, lanes):
        at = n // lanes * job.height
        matrices.turn(turned + at, delta + at, layer.outputs, min(lanes, group.rows - n))
    if layer.is_wide and group.start == 0:
        layer.live = live_share(delta, layer.outputs, group.rows)


@compiled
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
