"""Several networks' outputs for the same rows, with their first layers looked up, compiled.

Of a number's many ramps all but one are flat, and of a category's many inputs only one is set. So a first layer's
outputs are a sum of a few rows of a table, each times a factor. Those terms are found once for all the networks.
"""

import ctypes
from typing import Any

import numpy as np

from downslope.kernels.products.matrices import transposed_times, turn
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import filled, gathered, maximum, where, width
from downslope.kernels.runtime.pointers import Lanes, Pointer, Real, reals, struct
from downslope.network.passes.activations import activate
from downslope.network.trees.boosting import TreeArrays, add_trees

TableRow: Any = np.int32

BLOCK_PANELS = 16  # these go through one table after another, so that each stays in the cache


@struct
class Head(ctypes.Structure):
    """What reads some of a table's units: a network's later layers, and then any trees."""

    first_unit: int
    depth: int
    sizes: Pointer[int]  # from its first layer's outputs on
    parameters: Pointer[Real]  # from its second layer on
    activation: int
    trees: TreeArrays


@struct
class LookupTable(ctypes.Structure):
    rows: Pointer[Lanes]  # the first is the biases
    vectors: int  # in a row
    first_head: int
    end_head: int


@struct
class Lookup(ctypes.Structure):
    tables: Pointer[LookupTable]
    table_count: int
    heads: Pointer[Head]
    outputs: int
    # A table has a row for each plain input, then for each knot of each ramped number, then for each level.
    plains: int
    rampeds: int
    categories: int
    first_ramps: Pointer[int]  # for each ramped number, and one more
    starts: Pointer[Real]
    slopes: Pointer[Real]  # of a ramp that rises to 1
    # The data, with each column's values together.
    count: int
    plain: Pointer[Real]
    ramped: Pointer[Real]
    levels: Pointer[TableRow]
    results: Pointer[Real]  # (heads, count, outputs)
    # Room to work in: the terms of a block, and four panels of `height` vectors.
    places: Pointer[TableRow]
    factors: Pointer[Lanes]
    height: int
    panels: Pointer[Lanes]
    errands: Pointer[int]  # an empty list


def look_up(job: Lookup) -> int:
    """Write each head's outputs for every row."""
    lanes, terms = width(job.panels), _terms(job)
    sums, units = job.panels, job.panels + job.height
    for block in range(0, job.count, BLOCK_PANELS * lanes):
        end = min(block + BLOCK_PANELS * lanes, job.count)
        for start in range(block, end, lanes):
            at = (start - block) // lanes * terms
            _find_terms(job, start, min(lanes, end - start), job.places + at * lanes, job.factors + at)
        for index in range(job.table_count):
            table = job.tables[index]
            for start in range(block, end, lanes):
                at, count = (start - block) // lanes * terms, min(lanes, end - start)
                for lane in range(count):
                    _add_rows(
                        table, job.places + (at * lanes + lane), reals(job.factors + at) + lane, terms, sums + lane
                    )
                turn(units, sums, 0, table.vectors * lanes, lanes)
                for head in range(table.first_head, table.end_head):
                    _finish(job, head, units, start, count)
    return 0


@compiled
def _terms(job: Lookup) -> int:
    return job.plains + 2 * job.rampeds + job.categories


@compiled
def _find_terms(job: Lookup, start: int, count: int, places: Pointer[TableRow], factors: Pointer[Lanes]) -> None:
    lanes = width(factors)
    for j in range(job.plains):
        factors[j] = gathered(factors, job.plain + (j * job.count + start), count)
        for lane in range(count):
            places[j * lanes + lane] = 1 + j
    for j in range(job.rampeds):
        term, first = job.plains + 2 * j, job.first_ramps[j]
        x = gathered(factors, job.ramped + (j * job.count + start), count)
        passed, foot, slope = filled(factors, 0), filled(factors, job.starts[first]), filled(factors, job.slopes[first])
        for ramp in range(first + 1, job.first_ramps[j + 1]):
            on = job.starts[ramp] <= x
            passed, foot, slope = passed + on, where(on, job.starts[ramp], foot), where(on, job.slopes[ramp], slope)
        factors[term] = passed
        for lane in range(count):
            knot = 1 + job.plains + first + j + int(reals(factors + term)[lane])
            places[term * lanes + lane], places[(term + 1) * lanes + lane] = knot, knot + 1
        to_go = maximum(1 - maximum((x - foot) * slope, 0), 0)
        factors[term], factors[term + 1] = to_go, 1 - to_go
    for j in range(job.categories):
        term = job.plains + 2 * job.rampeds + j
        factors[term] = filled(factors, 1)
        for lane in range(count):
            places[term * lanes + lane] = job.levels[j * job.count + start + lane]


@compiled
def _add_rows(
    table: LookupTable, places: Pointer[TableRow], factors: Pointer[Real], terms: int, sums: Pointer[Lanes]
) -> None:
    """Sum one row's terms, laid out as `turn` lays out a panel. Four sums at a time fill the registers."""
    lanes, vectors, biases = width(sums), table.vectors, table.rows
    in_fours = vectors - vectors % 4
    for v in range(0, in_fours, 4):
        a, b, c, d = biases[v], biases[v + 1], biases[v + 2], biases[v + 3]
        for term in range(0, terms * lanes, lanes):
            row, factor = table.rows + (places[term] * vectors + v), factors[term]
            a, b, c, d = a + factor * row[0], b + factor * row[1], c + factor * row[2], d + factor * row[3]
        sums[v * lanes], sums[(v + 1) * lanes], sums[(v + 2) * lanes], sums[(v + 3) * lanes] = a, b, c, d
    for v in range(in_fours, vectors):
        a = biases[v]
        for term in range(0, terms * lanes, lanes):
            a = a + factors[term] * table.rows[places[term] * vectors + v]
        sums[v * lanes] = a


@compiled
def _finish(job: Lookup, index: int, units: Pointer[Lanes], start: int, count: int) -> None:
    """Take a panel of first-layer outputs through one head."""
    head, a, later = job.heads[index], job.panels + 2 * job.height, job.panels + 3 * job.height
    z, parameters = units + head.first_unit, head.parameters
    for layer in range(head.depth):
        inputs, outputs = head.sizes[layer], head.sizes[layer + 1]
        activate(head.activation, a, later, z, inputs)  # the slopes are not wanted, and are overwritten
        a[inputs] = filled(a, 1)
        transposed_times(later, parameters, inputs + 1, outputs, outputs, a, count, later, job.errands)
        z, parameters = later, parameters + (inputs + 1) * outputs
    if head.trees.count:
        for j in range(job.outputs):
            a[j] = filled(a, 0)
        add_trees(head.trees, z, a)
        z = a
    results = job.results + (index * job.count + start) * job.outputs
    for lane in range(count):
        for j in range(job.outputs):
            results[lane * job.outputs + j] = reals(z + j)[lane]
