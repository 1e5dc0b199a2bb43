"""The order of play: a search for each contender, then reruns for as long as it is in doubt."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from downslope.comparison.journal import Journal
from downslope.comparison.judging.scale import Scale
from downslope.comparison.judging.standings import Luck, Reruns, Standings
from downslope.comparison.search.tuning import Tuner, short_length
from downslope.comparison.workload import Effort, Job, Outcome, Workload

RunAll = Callable[[Sequence[Job]], Iterator[tuple[Job, Outcome]]]  # yields each job as it finishes
Stage = Literal["search", "playoff", "check", "withdrawn", "rerun", "untuned", "saving"]

_RETREATS = 2
FIRST_RERUN = 1000  # the search never sees this seed, or any after it


class Tournament:
    """Plays a workload's jobs, and holds their outcomes.

    Attributes:
        jobs: Every job so far, in the order in which they were planned.
        outcomes: Of those that have finished.
        resumed: How many outcomes came from the journal.
        on_run: Called after each run that is made.
    """

    def __init__(self, workload: Workload, effort: Effort, run_all: RunAll, journal: Journal | None = None) -> None:
        self.workload, self.effort, self._run_all, self._journal = workload, effort, run_all, journal
        # Only one contender's run is repeated, but all pay for it, so that their searches stay equal.
        budget = effort.tuning - effort.checks_repeatability * short_length(workload.length) / workload.length
        self.tuners = {
            label: Tuner(label, contender.axes, workload.length, budget)
            for label, contender in workload.contenders.items()
        }
        self._repeats = dict.fromkeys(workload.contenders, 0)
        self._retreats: Counter[str] = Counter()
        self.jobs: list[Job] = []
        self.outcomes: dict[Job, Outcome] = {}
        self.resumed = 0
        self.on_run: Callable[[Job], None] = lambda job: None

    def play(self) -> Standings:
        """Tune and rerun every contender."""
        self.tune()
        if self.effort.checks_repeatability:
            self._repeat_a_run()
        standings = self._rerun()
        if all(run.loss is None for label in self.tuners for run in self.run(self.reruns(label))):
            raise ValueError("Every full run on a fresh seed diverged or gave NaN. Look for the cause in the loop.")
        self.run(job for label in self.tuners for job in self.untuned(label))
        return standings

    def tune(self) -> None:
        """Advance all the searches together. Each sees only its own losses, so none is cut short by another's."""
        searches = {label: tuner.search() for label, tuner in self.tuners.items()}
        asked = {label: next(search, []) for label, search in searches.items()}
        while any(asked.values()):
            self.run(job for jobs in asked.values() for job in jobs)
            for label, jobs in asked.items():
                asked[label] = []
                with suppress(StopIteration):
                    asked[label] = searches[label].send([self.badness(job) for job in jobs])

    def _repeat_a_run(self) -> None:
        finished = [job for job in self.jobs if not self.outcomes[job].diverged]
        if finished:
            self.run([min(finished, key=lambda job: (job.length, self.badness(job)))._replace(again=True)])

    def _rerun(self) -> Standings:
        effort, running = self.effort, list(self.tuners)
        left, count, more = effort.repeats * len(running), 0, effort.least_repeats
        while True:
            count, left = count + more, left - more * len(running)
            self._repeats |= dict.fromkeys(running, count)
            self._rerun_safely(running)
            standings = self._standings()
            running = [label for label in running if not standings.is_plainly_out(label)]
            in_doubt = len(running) > 1 and not all(map(standings.is_equal, running))
            more = effort.round_repeats
            # Even a plain result gets the usual number, so that the winner's loss is as well known as ever.
            wanted = effort.most_repeats if in_doubt else effort.repeats
            if count + more > wanted or more * len(running) > left:
                return standings

    def _rerun_safely(self, labels: list[str]) -> None:
        """A rate that held on the search's seeds may not on others. That is no fault of the rule, so it is lowered."""
        while labels:
            self.run(job for label in labels for job in self.reruns(label))
            losses = {label: list(map(self.badness, self.reruns(label))) for label in labels}
            labels = [label for label in labels if self._retreats[label] < _RETREATS]
            labels = [label for label in labels if self.tuners[label].retreat(losses[label])]
            self._retreats.update(labels)

    def _standings(self) -> Standings:
        scale = self._scale()
        reruns = {label: Reruns.of(self.run(self.reruns(label)), scale) for label in self.tuners}
        lucks = {label: Luck.of(list(map(scale.costs_of, tuner.rate_lines()))) for label, tuner in self.tuners.items()}
        return Standings(reruns, lucks, scale)

    def _scale(self) -> Scale:
        """Return the scale that suits the search and the reruns so far."""
        stages = {job: self.stage(job) for job in self.outcomes}
        outcomes = [self.outcomes[job] for job, stage in stages.items() if stage in ("search", "playoff", "rerun")]
        if all(outcome.loss is None for outcome in outcomes):
            raise ValueError(
                "Every run diverged or gave NaN, even at the lowest rates. Look for the cause in the loss or the data."
            )
        reruns = [self.outcomes[job] for job, stage in stages.items() if stage == "rerun"]
        return Scale.of(outcomes, reruns, self.workload.maximize)

    def badness(self, job: Job) -> float:
        """Return a finished job's loss as a search sees it: lower is better, and infinite if it diverged."""
        outcome = self.outcomes[job]
        if outcome.diverged or outcome.loss is None:
            return math.inf
        return -outcome.loss if self.workload.maximize else outcome.loss

    def reruns(self, label: str) -> list[Job]:
        """Return the jobs of a contender's chosen setting on fresh seeds."""
        seeds = range(FIRST_RERUN, FIRST_RERUN + self._repeats[label])
        return [Job(label, self.tuners[label].point, seed, self.workload.length) for seed in seeds]

    def timed(self, label: str) -> list[Outcome]:
        """Return the reruns to take times from: those made beside everyone's, on a machine that was equally busy."""
        runs = self.run(self.reruns(label)[: self.effort.least_repeats])
        return [run for run in runs if not run.diverged] or runs

    def untuned(self, label: str) -> list[Job]:
        """Return the jobs of a contender as it was given."""
        return [job._replace(point=None) for job in self.reruns(label)[: self.effort.untuned]]

    def stage(self, job: Job) -> Stage:
        if job.again:
            return "check"
        if job.point is None:
            return "untuned"
        if job.seed < FIRST_RERUN:
            return "playoff" if job.seed else "search"
        if job.point != self.tuners[job.label].point:
            return "withdrawn"
        return "rerun" if job.length == self.workload.length else "saving"

    def run(self, jobs: Iterable[Job]) -> list[Outcome]:
        """Return the jobs' outcomes, running those that have not been run and that the journal lacks."""
        jobs = list(jobs)
        new = [job for job in dict.fromkeys(jobs) if job not in self.outcomes]
        self.jobs += new
        keys = {}
        if self._journal:
            keys = {job: self.workload.key(job) for job in new}
            known = {job: self._journal.outcomes[key] for job, key in keys.items() if key in self._journal.outcomes}
            self.outcomes |= known
            self.resumed += len(known)
        # One seed at a time spares preparing its data twice; long runs first spares a wait at the end.
        pending = [job for job in new if job not in self.outcomes]
        pending.sort(key=lambda job: (job.seed, -job.length))
        for job, outcome in self._run_all(pending):
            if self._journal:
                self._journal.record(keys[job], outcome)
            self.outcomes[job] = outcome
            self.on_run(job)
        return [self.outcomes[job] for job in jobs]
