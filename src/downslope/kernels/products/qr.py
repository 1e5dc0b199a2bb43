"""The orthogonal factor of `np.linalg.qr`, with LAPACK's signs, at any number of threads.

It is our own since SOAP spends much of its time here, and LAPACK's is several times slower on small matrices. Columns
are taken a panel at a time. A panel's own reflections are found one by one, and then act on the others as a block.
"""

import ctypes
import math

import numpy as np

from downslope.kernels.products.tiles import strip
from downslope.kernels.products.whole import Matrix, data_of, fill_panel, transpose
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import as_panel, filled, put, width
from downslope.kernels.runtime.pointers import Lanes, Place, Pointer, Real, reals, struct


@struct
class QRJob(ctypes.Structure):
    out: Matrix
    matrix: Matrix
    panels: Place  # one for each block of the result's columns
    reflections: Place  # for each, its vector v and then its factor τ
    overlaps: Place  # for each, the products of its vector with those of its block


def room_for(out: Matrix, lanes: int) -> list[int]:
    """How many numbers the job's panels, reflections and overlaps take."""
    blocks = -(-out.columns // lanes)
    return [blocks * lanes * out.rows, out.columns * (out.rows + 1), out.columns * lanes]


def reflect(job: QRJob, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """Find the Householder reflections that make a matrix triangular."""
    room, matrix = data_of(job.panels, bases, spare), data_of(job.matrix.place, bases, spare)
    reflections, overlaps = data_of(job.reflections, bases, spare), data_of(job.overlaps, bases, spare)
    panel, rows, columns = as_panel(room), job.out.rows, job.out.columns
    lanes = width(panel)
    for first in range(0, columns, lanes):
        count = min(lanes, columns - first)
        fill_panel(room, job.matrix, matrix, 0, rows, first, count)
        for earlier in range(0, first, lanes):
            _apply_block(job, bases, spare, panel, earlier, 0)
        for j in range(first, first + count):
            v = reflections + j * (rows + 1)
            _find_reflection(v, room + (j - first), lanes, j, rows)
            _apply_reflection(panel, v, j, rows)
        vectors, depth = reflections + (first * (rows + 1) + first), rows - first
        transpose(room, lanes, vectors, rows + 1, count, depth)
        strip(overlaps + first * lanes, lanes, count, count, vectors, rows + 1, 1, room, depth, 0)


def expand(job: QRJob, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """Apply the reflections, last first, to a range of the identity's columns."""
    rows, columns, out = job.out.rows, job.out.columns, data_of(job.out.place, bases, spare)
    panel = as_panel(data_of(job.panels, bases, spare) + start * rows)
    lanes = width(panel)
    for first in range(start, stop, lanes):
        count = min(lanes, columns - first)
        for i in range(rows):
            panel[i] = filled(panel, 0)
        for j in range(count):
            reals(panel + (first + j))[j] = 1
        for earlier in range(first, -1, -lanes):
            _apply_block(job, bases, spare, panel, earlier, 1)
        for i in range(rows):
            put(out + (i * columns + first), panel[i], count)


@compiled
def _apply_block(
    job: QRJob, bases: Pointer[int], spare: Pointer[Real], panel: Pointer[Lanes], first: int, backwards: int
) -> None:
    """Each reflection adds a multiple of its vector, which the overlaps correct for what those before it added."""
    lanes, stride, depth = width(panel), job.out.rows + 1, job.out.rows - first
    count, multiples = min(lanes, job.out.columns - first), as_panel(spare)
    vectors = data_of(job.reflections, bases, spare) + (first * stride + first)
    overlaps = data_of(job.overlaps, bases, spare) + first * lanes
    strip(spare, lanes, count, lanes, vectors, stride, 1, reals(panel + first), depth, 0)
    for turn in range(count):
        j = count - 1 - turn if backwards else turn
        multiple = multiples[j] * -vectors[j * stride + depth]
        multiples[j] = multiple
        for later in range(0, j) if backwards else range(j + 1, count):
            multiples[later] = multiples[later] + overlaps[j * lanes + later] * multiple
    strip(reals(panel + first), lanes, depth, lanes, vectors, 1, stride, spare, count, 1)


@compiled
def _find_reflection(v: Pointer[Real], x: Pointer[Real], stride: int, first: int, rows: int) -> None:
    """Find I - τ v vᵀ that clears a column below row `first`. τ goes in v[rows]."""
    head, squares = np.float64(x[first * stride]), 0.0
    for i in range(first + 1, rows):
        squares += np.float64(x[i * stride]) ** 2
    target = -math.copysign(math.sqrt(head**2 + squares), head)
    for i in range(first):
        v[i] = 0
    v[first], v[rows] = 1, 0 if squares == 0 else (target - head) / target
    scale = 0 if squares == 0 else 1 / (head - target)
    for i in range(first + 1, rows):
        v[i] = x[i * stride] * scale


@compiled
def _apply_reflection(panel: Pointer[Lanes], v: Pointer[Real], first: int, rows: int) -> None:
    a = b = c = d = filled(panel, 0)  # four sums hide the latency of adding
    rest = rows - (rows - first) % 4
    for i in range(first, rest, 4):
        a, b = a + v[i] * panel[i], b + v[i + 1] * panel[i + 1]
        c, d = c + v[i + 2] * panel[i + 2], d + v[i + 3] * panel[i + 3]
    for i in range(rest, rows):
        a = a + v[i] * panel[i]
    along = ((a + b) + (c + d)) * v[rows]
    for i in range(first, rows):
        panel[i] = panel[i] - v[i] * along
