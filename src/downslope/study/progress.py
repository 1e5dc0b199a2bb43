"""How far a comparison has got, and how long it still needs."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from downslope.search.tournament import Tournament


class Progress(NamedTuple):
    """A comparison's stage, its runs so far out of `total`, and the seconds left once they can be guessed."""

    stage: str
    done: int
    total: int
    resumed: int
    seconds_left: float | None


class Clock:
    """Tells a listener of each finished run."""

    def __init__(self, tournament: Tournament, listener: Callable[[Progress], object] | None) -> None:
        self._tournament, self._listener = tournament, listener
        bench = tournament.bench
        self._total = bench.plan.runs * len(bench.contenders)
        self._searching = bench.plan.tuning_runs * len(bench.contenders)
        self._final_seconds = 0.1 * len(bench.data.test.train) ** 0.5  # a rough fit to the model's and baselines' time
        self._runs, self._start = 0, perf_counter()

    def tick(self) -> None:
        """Count a run."""
        self._runs += 1
        if self._runs == 1:
            self._start = perf_counter()  # the first may have waited for the compiler
        self.tell()

    def tell(self) -> None:
        """Report the present state."""
        resumed = self._tournament.resumed
        done = resumed + self._runs
        stage = "Tuning" if done < self._searching else "Rerunning" if done < self._total else "Fitting the model"
        pace = (perf_counter() - self._start) / (self._runs - 1) if self._runs > 5 else None
        left = pace and pace * (self._total - done) + self._final_seconds
        if self._listener:
            self._listener(Progress(stage, done, self._total, resumed, left))
