"""How far a comparison has got, who leads, and how long it still needs."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import NamedTuple

from downslope.comparison.tournament import Tournament
from downslope.comparison.workload import Job

_STAGES = {"search": "Tuning", "playoff": "Tuning", "saving": "Measuring the saving"}
_SCAN_RUNS = 6  # about how many short runs a search makes for the price of one full run and a bit


class Progress(NamedTuple):
    """A comparison's state.

    Attributes:
        done: The runs so far, of about `total`. `resumed` of them came from the journal.
        seconds_left: A guess, from the first run on.
        ranking: Labels and losses, best first: of the reruns, or until those begin of the search's best runs.
    """

    stage: str
    done: int
    total: int
    resumed: int
    seconds_left: float | None
    ranking: tuple[tuple[str, float], ...] = ()


Listener = Callable[[Progress], object]


class Clock:
    """Tells a listener of each finished run.

    Args:
        workers: How many runs are made at once.
        closing_seconds: For what follows the runs.
    """

    def __init__(self, tournament: Tournament, listener: Listener, workers: int, closing_seconds: float = 0) -> None:
        self._tournament, self._listener = tournament, listener
        self._workers, self._closing_seconds = workers, closing_seconds
        effort, workload = tournament.effort, tournament.workload
        full_runs = effort.tuning + effort.repeats + effort.untuned
        self._work = full_runs * len(workload.contenders) * workload.length
        self._runs = math.floor(full_runs - 2 + _SCAN_RUNS) * len(workload.contenders)
        self._made: list[Job] = []
        self._start = perf_counter()
        self._listener(Progress("Tuning", 0, self._runs, 0, None))

    def tick(self, job: Job) -> None:
        """Count a run."""
        self._made.append(job)
        if len(self._made) <= self._workers:
            self._start = perf_counter()  # each worker's first may have waited for imports and the compiler
        tournament, done = self._tournament, len(self._tournament.outcomes)
        left = max(self._work - sum(job.length for job in tournament.outcomes), 0)
        stage = _STAGES.get(tournament.stage(job), "Rerunning")
        seconds = left * self._pace() + self._closing_seconds
        self._listener(Progress(stage, done, max(self._runs, done + 1), tournament.resumed, seconds, self._ranking()))

    def finish(self, stage: str) -> None:
        """Say that the runs are over."""
        done, resumed = len(self._tournament.outcomes), self._tournament.resumed
        self._listener(Progress(stage, done, done, resumed, self._closing_seconds, self._ranking()))

    def _pace(self) -> float:
        """Return the seconds for each unit of length: by the clock, or at first by the runs' own steps."""
        timed = sum(job.length for job in self._made[self._workers :])
        if timed > 0.15 * self._work:
            return (perf_counter() - self._start) / timed
        workload, outcomes = self._tournament.workload, self._tournament.outcomes
        paces = [outcomes[job].step_seconds * workload.steps(job) / job.length for job in self._made]
        return median(paces) / self._workers

    def _ranking(self) -> tuple[tuple[str, float], ...]:
        """Compare like with like: the latest seed, and the longest runs, that every contender seen so far has had."""
        tournament = self._tournament
        runs: dict[str, dict[tuple[int, str], list[float]]] = defaultdict(dict)
        for job in tournament.outcomes:
            if (stage := tournament.stage(job)) in ("search", "playoff", "rerun"):
                turn = runs[job.label].setdefault((job.seed, stage), [])
                turn.append(tournament.badness(job))
        shared = sorted(set.intersection(*map(set, runs.values()))) if runs else []
        turns = [turn for turn in shared if turn[1] == "rerun"] or shared[-1:]
        if not turns:
            return ()
        badness = {label: median(min(own[turn]) for turn in turns) for label, own in runs.items()}
        sign = -1 if tournament.workload.maximize else 1
        return tuple((label, sign * badness[label]) for label in sorted(badness, key=badness.__getitem__))
