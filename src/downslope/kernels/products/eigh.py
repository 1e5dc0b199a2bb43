"""The eigenvectors of `np.linalg.eigh`, from LAPACK."""

import ctypes
import math

import numpy as np

from downslope.kernels.products import lapack
from downslope.kernels.products.whole import Matrix, data_of, transpose
from downslope.kernels.runtime.pointers import Place, Pointer, Real, address_of, struct


@struct
class EighJob(ctypes.Structure):
    out: Matrix
    matrix: Matrix
    room: Place
    library: Pointer[lapack.Library]
    routine: int


def room_for(side: int) -> int:
    return side * side + lapack.syevd_room(side)


def job_for(out: Matrix, matrix: Matrix, room: Place, precision: np.dtype) -> EighJob:
    return EighJob(out, matrix, room, address_of(lapack.library()), lapack.syevd_for(precision))


def decompose(job: EighJob, bases: Pointer[int], spare: Pointer[Real], start: int, stop: int) -> None:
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
