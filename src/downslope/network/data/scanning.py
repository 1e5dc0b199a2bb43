"""Looks through a large array for NaN and infinity in one pass, on several threads."""

import ctypes
from typing import Any

import numpy as np

from downslope.kernels.runtime.compiling import entry_point, machine_code, summing
from downslope.kernels.runtime.pointers import Pointer, Real, address_of, struct
from downslope.kernels.runtime.threads import Team, portion, team_for, together

_NUMBERS_PER_THREAD = 1 << 18
_NUMBERS_PER_CALL = 1 << 24  # after this many, Python gets a turn to notice Ctrl-C


@struct
class _Scan(ctypes.Structure):
    team: Team
    scan_share: int
    numbers: Pointer[Real]
    count: int
    found: int


def is_surely_finite(array: np.ndarray, precision: np.dtype, threads: int | None) -> bool:
    """False if any number is not, and also for an array that this is not the quick way to check."""
    useful = array.size // _NUMBERS_PER_THREAD
    if not useful and array.itemsize <= precision.itemsize:
        return bool(np.isfinite(array).all())
    if not useful or array.dtype != precision or not array.flags.forc:
        return False
    scan, numbers = _Scan(team_for(threads, useful), machine_code(_scan_share, precision)), array.ravel("K")
    for start in range(0, len(numbers), _NUMBERS_PER_CALL):
        piece = numbers[start : start + _NUMBERS_PER_CALL]
        scan.numbers, scan.count = address_of(piece), len(piece)
        entry_point(_scan, precision)(address_of(scan))
    return not scan.found


def _scan(scan: _Scan) -> int:
    together(scan.team, scan.scan_share, scan)
    return 0


def _scan_share(scan: _Scan, share: int, shares: int) -> None:
    first, end = portion(scan.count, share, shares)
    if first < end and _sum_of_differences(scan.numbers + first, end - first) != 0:
        scan.found = 1


@summing
def _sum_of_differences(numbers: Pointer[Real], count: int) -> Any:
    """x - x is zero for a finite x, and otherwise NaN."""
    total = numbers[0] - numbers[0]
    for i in range(count):
        total += numbers[i] - numbers[i]
    return total
