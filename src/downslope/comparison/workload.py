"""All that a comparison knows of what is being trained: it can be run with a rule and a seed, and gives a loss."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from downslope.comparison.contenders import Contender, Setting
from downslope.comparison.search.axes import Point
from downslope.rules import Rule
from downslope.rules.scheduling import scheduled


class Job(NamedTuple):
    """One run to be made.

    Attributes:
        label: The contender.
        point: Its place in the search, or `None` for the contender as it was given.
        seed: Counts from 0. Jobs with one seed have the same rows, starting weights and batch order.
        length: In the workload's own unit, steps or epochs. A short run has its whole schedule.
        again: Marks the second run of a job that is made twice, to see whether it repeats.
    """

    label: str
    point: Point | None
    seed: int
    length: int
    again: bool = False


class Outcome(NamedTuple):
    """What a run gave, as JSON values.

    Attributes:
        loss: In the user's units. A run that diverged may have none.
        seconds: For the whole run.
        step_seconds: For one step of it, once it was under way.
        curve: The learning curve, as pairs of a step or epoch and a loss.
        blocks: If the loss is a mean over held-out rows, how much each fixed block of rows raised its logarithm.
        update_seconds: What the optimizer takes of each step, if that can be timed apart.
        state_bytes: The size of the optimizer's state.
        details: Whatever else the workload wants for its report.
    """

    loss: float | None
    diverged: bool
    seconds: float
    step_seconds: float
    curve: Sequence[Sequence[float]] = ()
    blocks: Sequence[float] = ()
    update_seconds: float | None = None
    state_bytes: int | None = None
    details: Mapping[str, Any] = {}


class Effort(NamedTuple):
    """What each contender may spend, in full runs.

    Attributes:
        tuning: On its search.
        repeats: On reruns, on average. Those that are plainly out leave theirs to those in doubt.
        least_repeats: The reruns that each has before any is left out.
        most_repeats: The most that any one has.
        round_repeats: How many more are made between two looks at the ranking.
        untuned: On the contender as it was given.
        checks_repeatability: Whether a short run is made twice, to see that a seed decides its result.
    """

    tuning: float
    repeats: int
    least_repeats: int
    most_repeats: int
    round_repeats: int = 1
    untuned: int = 0
    checks_repeatability: bool = False

    def unless_given(self, tuning: float | None, repeats: int | None) -> "Effort":
        """Return this effort with whatever the user has asked for. `repeats` is then exact."""
        effort = self._replace(tuning=float(tuning or self.tuning))
        if repeats is None:
            return effort
        return effort._replace(repeats=repeats, least_repeats=repeats, most_repeats=repeats)


class Workload(Protocol):
    """Something to train. It is sent once to each worker, which is then given only jobs.

    Attributes:
        length: Of a full run.
        seed: The comparison's own, from which each job's is drawn.
        loss_name: See `Results.loss`.
        maximize: Whether what a run gives is a score, and higher is better.
    """

    contenders: Mapping[str, Contender]
    length: int
    seed: int
    loss_name: str
    maximize: bool

    @property
    def code(self) -> Sequence[Any]:
        """The user's own functions and classes in it, besides the rules."""

    def run(self, job: Job) -> Outcome:
        """Train once."""

    def key(self, job: Job) -> str:
        """Return a digest of all that the job's outcome depends on."""

    def setting(self, job: Job) -> Setting:
        """Return what the job trains with."""

    def named_seed(self, seed: int) -> dict[str, int]:
        """Return a job's seed as the user knows it, under its column's name."""

    def steps(self, job: Job) -> int:
        """Return the number of updates that the job makes."""

    def expense(self, label: str, reruns: Sequence[Outcome]) -> float:
        """Return what one of a contender's runs costs, in any unit."""


def scheduled_rule(workload: Workload, job: Job) -> Rule:
    """Return a job's rule with its schedule."""
    return scheduled(workload.setting(job).rule, workload.steps(job), workload.contenders[job.label].schedule)
