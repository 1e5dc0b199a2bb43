"""The order of play: rounds of search for every contender, then reruns of each one's best setting."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import geometric_mean

from downslope.search.bench import Bench, Outcome, Trial
from downslope.search.journal import Journal
from downslope.search.splits import FOLDS
from downslope.search.tuning import Point, best_point, propose, round_sizes
from downslope.search.workers import RunAll


class Tournament:
    """Plays a bench's trials, and holds their outcomes.

    Attributes:
        outcomes: Of every trial, in the order in which they were planned.
        searches: For each label, the loss at each point tried, infinite if it diverged on any split.
        rerun_splits: The numbers of the splits that the reruns use, which the search never saw.
        resumed: How many outcomes came from the journal.
    """

    def __init__(self, bench: Bench, journal: Journal) -> None:
        self.bench, self._journal = bench, journal
        self.outcomes: dict[Trial, Outcome] = {}
        self.searches: dict[str, dict[Point, float]] = {label: {} for label in bench.contenders}
        self.rerun_splits = range(FOLDS, FOLDS + bench.plan.repeats)
        self.resumed = 0
        self._slowest: dict[str, float] = defaultdict(float)

    def play(self, run_all: RunAll, on_run: Callable[[], None]) -> None:
        """Run every trial that the journal lacks, calling `on_run` after each."""
        splits = range(self.bench.plan.search_splits)
        for size in round_sizes(self.bench.plan.settings):
            settings = [(label, point) for label, search in self.searches.items() for point in propose(search, size)]
            self._run([Trial(*setting, split) for setting in settings for split in splits], run_all, on_run)
            for label, point in settings:
                outcomes = [self.outcomes[Trial(label, point, split)] for split in splits]
                diverged = any(outcome.diverged for outcome in outcomes)
                self.searches[label][point] = math.inf if diverged else geometric_mean(run.loss for run in outcomes)
        finals = [trial for label in self.searches for trial in (*self.reruns(label), *self.untuned(label))]
        self._run(finals, run_all, on_run)

    def reruns(self, label: str) -> list[Trial]:
        """Return the trials of a contender's best setting on the fresh splits."""
        return [Trial(label, best_point(self.searches[label]), split) for split in self.rerun_splits]

    def untuned(self, label: str) -> list[Trial]:
        """Return the trials of a contender as it was given."""
        return [Trial(label, None, split) for split in self.rerun_splits[: self.bench.plan.untuned_repeats]]

    def _run(self, trials: Iterable[Trial], run_all: RunAll, on_run: Callable[[], None]) -> None:
        keys = {trial: self.bench.key(trial) for trial in trials}
        pending = [trial for trial, key in keys.items() if key not in self._journal.entries]
        self.resumed += len(keys) - len(pending)
        # One split at a time spares encoding it twice; slow contenders first spares a long wait at the end.
        pending.sort(key=lambda trial: (trial.split, -self._slowest[trial.label]))

        def record(trial: Trial, outcome: Outcome) -> None:
            self._journal.record(keys[trial], outcome)
            self._slowest[trial.label] = max(self._slowest[trial.label], outcome.seconds)
            on_run()

        run_all(pending, record)
        self.outcomes |= {trial: Outcome(*self._journal.entries[key]) for trial, key in keys.items()}
