"""The order of play: rounds of search, a playoff among each contender's best settings, and reruns of the winner."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean, geometric_mean

from downslope.search.bench import Bench, Outcome, Trial
from downslope.search.journal import Journal
from downslope.search.tuning import Point, finalists, propose, ranked, round_sizes
from downslope.search.workers import RunAll
from downslope.tables.task.splits import FOLDS


class Tournament:
    """Plays a bench's trials, and holds their outcomes.

    Attributes:
        outcomes: Of every trial, in the order in which they were planned.
        searches: For each label, the loss at each point tried, infinite if it diverged on any split.
        chosen: For each label, the point that won its playoff.
        rerun_splits: The numbers of the splits that the reruns use, which the search never saw.
        overlap: Their held-out rows over their training rows.
        resumed: How many outcomes came from the journal.
    """

    def __init__(self, bench: Bench, journal: Journal) -> None:
        self.bench, self._journal = bench, journal
        self.outcomes: dict[Trial, Outcome] = {}
        self.searches: dict[str, dict[Point, float]] = {label: {} for label in bench.contenders}
        self.chosen: dict[str, Point] = {}
        self.rerun_splits = range(FOLDS, FOLDS + bench.plan.repeats)
        splits = (bench.data.validation_split(number, bench.plan.rows) for number in self.rerun_splits)
        self.overlap = fmean(len(held) / len(train) for train, held in splits)
        self.resumed = 0
        self._slowest: dict[str, float] = defaultdict(float)

    def play(self, run_all: RunAll, on_run: Callable[[], None]) -> None:
        """Run every trial that the journal lacks, calling `on_run` after each."""
        plan, run = self.bench.plan, partial(self._run, run_all=run_all, on_run=on_run)
        for size in round_sizes(plan.settings):
            proposed = {label: propose(search, size) for label, search in self.searches.items()}
            for label, losses in self._try(proposed, plan.search_splits, run).items():
                self.searches[label] |= losses
        shortlists = {label: finalists(search) for label, search in self.searches.items()}
        playoffs = self._try(shortlists, plan.playoff_splits, run)
        self.chosen = {label: ranked(losses)[0] for label, losses in playoffs.items()}
        run([trial for label in self.chosen for trial in (*self.reruns(label), *self.untuned(label))])

    def reruns(self, label: str) -> list[Trial]:
        """Return the trials of a contender's chosen setting on the fresh splits."""
        return [Trial(label, self.chosen[label], split) for split in self.rerun_splits]

    def untuned(self, label: str) -> list[Trial]:
        """Return the trials of a contender as it was given."""
        return [Trial(label, None, split) for split in self.rerun_splits[: self.bench.plan.untuned_repeats]]

    def _try(
        self, points: dict[str, list[Point]], splits: int, run: Callable[[list[Trial]], None]
    ) -> dict[str, dict[Point, float]]:
        """Return the loss at each label's points, over the first few splits."""
        run([Trial(label, point, split) for label in points for point in points[label] for split in range(splits)])

        def loss(label: str, point: Point) -> float:
            runs = [self.outcomes[Trial(label, point, split)] for split in range(splits)]
            return math.inf if any(run.diverged for run in runs) else geometric_mean(run.loss for run in runs)

        return {label: {point: loss(label, point) for point in points[label]} for label in points}

    def _run(self, trials: Iterable[Trial], run_all: RunAll, on_run: Callable[[], None]) -> None:
        keys = {trial: self.bench.key(trial) for trial in trials if trial not in self.outcomes}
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
