"""The orthogonal factors of `np.linalg.qr` and `np.linalg.eigh`, with LAPACK's signs, at any number of threads.

QR is our own, since SOAP spends much of its time there and LAPACK's is several times slower on small matrices.
"""

import ctypes
import math

import numpy as np

from downslope.kernels.products import lapack
from downslope.kernels.products.whole import Matrix, data_of, fill_panel, transpose
from downslope.kernels.runtime.compiling import compiled
from downslope.kernels.runtime.lanes import as_panel, filled, width
from downslope.kernels.runtime.pointers import Lanes, Place, Pointer, Real, address_of, reals, struct


@struct
class QRJob(ctypes.Structure):
    """`room` holds a panel for each block of the result's columns, and then each reflection's vector and factor."""

    out: Matrix
    matrix: Matrix
    room: Place


def qr_room(out: Matrix, lanes: int) -> int:
    return -(-out.columns // lanes) * lanes * out.rows + out.columns * (out.rows + 1)


def reflect(job: QRJob, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """Find the Householder reflections that make a matrix triangular, for a panel of its columns at a time."""
    room, matrix = data_of(job.room, bases, spare), data_of(job.matrix.place, bases, spare)
    panel, rows, columns = as_panel(room), job.out.rows, job.out.columns
    lanes, reflections = width(panel), _reflections(job, room)
    for first in range(0, columns, lanes):
        end = min(first + lanes, columns)
        fill_panel(room, job.matrix, matrix, 0, rows, first, end - first)
        for j in range(end):
            v = reflections + j * (rows + 1)
            if j >= first:
                _find_reflection(v, room + (j - first), lanes, j, rows)
            _apply_reflection(panel, v, j, rows)


def expand(job: QRJob, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """Apply the reflections, last first, to a range of the identity's columns."""
    room, out = data_of(job.room, bases, spare), data_of(job.out.place, bases, spare)
    rows, columns, lanes = job.out.rows, job.out.columns, width(as_panel(room))
    reflections = _reflections(job, room)
    for first in range(start, stop, lanes):
        panel, end = as_panel(room + start * rows), min(first + lanes, columns)
        for i in range(rows):
            panel[i] = filled(panel, 0)
        for j in range(first, end):
            reals(panel + j)[j - first] = 1
        for j in range(end - 1, -1, -1):
            _apply_reflection(panel, reflections + j * (rows + 1), j, rows)
        for i in range(rows):
            for j in range(first, end):
                out[i * columns + j] = reals(panel + i)[j - first]


@compiled
def _reflections(job: QRJob, room: Pointer[Real]) -> Pointer[Real]:
    lanes = width(as_panel(room))
    return room + -(-job.out.columns // lanes) * lanes * job.out.rows


@compiled
def _find_reflection(v: Pointer[Real], x: Pointer[Real], stride: int, first: int, rows: int) -> None:
    """Find I - τ v vᵀ that clears a column below row `first`. τ goes in v[rows]."""
    head, squares = np.float64(x[first * stride]), 0.0
    for i in range(first + 1, rows):
        squares += np.float64(x[i * stride]) ** 2
    target = -math.copysign(math.sqrt(head**2 + squares), head)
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


@struct
class EighJob(ctypes.Structure):
    out: Matrix
    matrix: Matrix
    room: Place
    library: Pointer[lapack.Library]
    routine: int


def eigh_room(side: int) -> int:
    return side * side + lapack.syevd_room(side)


def eigh_of(out: Matrix, matrix: Matrix, room: Place, precision: np.dtype) -> EighJob:
    return EighJob(out, matrix, room, address_of(lapack.library()), lapack.syevd_for(precision))


def eigh(job: EighJob, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
    """The eigenvectors, in columns, of the symmetric matrix with this lower triangle. NaN if there are none."""
    room, matrix = data_of(job.room, bases, spare), data_of(job.matrix.place, bases, spare)
    out, side, finite = data_of(job.out.place, bases, spare), job.out.rows, True
    for j in range(side):
        for i in range(j, side):
            room[j * side + i] = matrix[i * job.matrix.row_stride + j * job.matrix.column_stride]
            finite &= math.isfinite(room[j * side + i])
    if finite and lapack.syevd(job.library[0], job.routine, room, side, room + side * side):
        transpose(out, side, room, side, side, side)
    else:
        for i in range(side * side):
            out[i] = math.nan
