"""The threads that train a network, and the memory that they work in."""

from typing import NamedTuple, Self

import numpy as np

from downslope.kernels.runtime.lanes import lane_count
from downslope.kernels.runtime.threads import threads_for
from downslope.kernels.updates.job import COST_PER_THREAD
from downslope.kernels.updates.updater import Updater
from downslope.network.pacing import Pacer, Turn
from downslope.network.passes.workspace import Workspace

_WORK_PER_THREAD = 120_000  # weights times rows; less than this does not repay sharing a step
_WEIGHTS_PER_THREAD = 20_000  # with so many, a thread is likely to help even if there is no panel for it
_UPDATE_ROWS = 32  # an update takes about as long as this many rows
_FIRST_TURN = 100_000_000  # weights times rows, before anything has been timed


class CrewSpec(NamedTuple):
    """What a crew is made for: a size of batch, and the threads that it may use."""

    batch_size: int
    choices: tuple[int, ...]  # the numbers of threads that are worth timing, in order
    likely: int  # to be the best of them

    @classmethod
    def of(cls, weights: np.ndarray, batch_size: int, threads: int | None) -> Self:
        # Trying costs little, so this errs on the side of too many.
        most = threads_for(threads, 2 * (batch_size + _UPDATE_ROWS) * weights.size // _WORK_PER_THREAD)
        if threads:
            return cls(batch_size, (most,), most)
        parts = max(-(-batch_size // lane_count(weights.dtype)), weights.size // _WEIGHTS_PER_THREAD)
        likely = max(1, min(batch_size * weights.size // _WORK_PER_THREAD, parts, most))
        powers_of_two = (2**power for power in range(most.bit_length()))
        return cls(batch_size, tuple(sorted({likely, most, *powers_of_two})), likely)


class Crew:
    """Gives a workspace and an updater the number of threads that the pacer asks for."""

    def __init__(self, spec: CrewSpec, workspace: Workspace, updater: Updater) -> None:
        self.spec, self.workspace, self._updater = spec, workspace, updater
        rows = min(8192, _FIRST_TURN // updater.job.cost)
        self.pacer = Pacer(spec.choices, Turn(spec.likely, slices=max(1, rows // workspace.job.capacity)))

    def use_threads(self, threads: int) -> None:
        job, updater = self.workspace.job, self._updater
        self.workspace.use_threads(threads)
        if job.strands == 2:  # no thread has any part of the gradient to itself, so a small one is not worth sharing
            job.joining_team.shares = min(threads, 1 + updater.job.cost // COST_PER_THREAD)
        if updater.job.team.shares != job.joining_team.shares:
            updater.use_team(job.joining_team)
