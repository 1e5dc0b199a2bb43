"""Updates all of a network's arrays as one, where that gives the same result.

Each array's loop first works out its rule's coefficients, which for a small network is much of the update.
"""

import numpy as np

from downslope.formula.symbols import GENERATORS
from downslope.kernels.runtime.pointers import address_of, aligned_zeros
from downslope.kernels.updates.job import SLOTS
from downslope.kernels.updates.updater import Part, Updater
from downslope.stepping.stepper import Stepper


def merge_if_alike(stepper: Stepper) -> None:
    """Give a new stepper an updater of one part. Its arrays must lie end to end, and so must their gradients.

    The parameters keep their names and shapes, but their slots become views, and they share a clock.
    """
    if not _are_alike(stepper.parts):
        return
    parameters = list(stepper.parameters.values())
    ends = np.cumsum([part.size for part in stepper.parts])
    whole = stepper.parts[0]._replace(size=int(ends[-1]))
    updater = Updater([whole], threads=1)
    updater.arrays[0, :SLOTS] = stepper.updater.arrays[0, :SLOTS]
    updater.job.clip_norm = stepper.updater.job.clip_norm
    updater.use_rates(stepper.updater.rates)
    for column, name in enumerate(list(parameters[0].slots), SLOTS):
        slot = aligned_zeros(whole.size, whole.storage)
        updater.arrays[0, column] = address_of(slot)
        for parameter, piece in zip(parameters, np.split(slot, ends[:-1]), strict=True):
            parameter.slots[name] = piece.reshape(parameter.weights.shape)
    for parameter in parameters:
        parameter.clock = updater.clocks[0]
    stepper.parts, stepper.updater = [whole], updater


def _are_alike(parts: list[Part]) -> bool:
    first = parts[0]
    is_elementwise = first.formula.shape is None
    has_noise = any(node.op in GENERATORS for node in first.formula.nodes)  # each array has its own seed for that
    are_equal = all(part._replace(size=first.size, seed=first.seed) == first for part in parts)
    return is_elementwise and are_equal and not has_noise
