"""One run of the user's function."""

import gc
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from downslope.comparison.contenders import Contender, Setting
from downslope.comparison.fingerprint import fingerprint
from downslope.comparison.report.source import keywords
from downslope.comparison.workload import Job, Outcome, scheduled_rule
from downslope.rules import Rule
from downslope.stepping.guard import NonFiniteError
from downslope.workloads.experiment.isolation import isolated, torch_defaults
from downslope.workloads.experiment.torch_class import TorchClass
from downslope.workloads.experiment.trial import Observed, Trial, Unseeded, as_number
from downslope.workloads.experiment.watch import Divergence, LoopError

Experiment = Callable[[Trial], Any]

_PENALTY = 1e-4
_STILL = 1e-12
_CURVE_POINTS = 50
_WORTH_A_COLLECTION = 10.0  # seconds: frameworks leave cycles that hold a model, and finding them takes a tenth of one
_LIBRARIES = ("numpy", "torch", "jax", "lightning", "pytorch_lightning", "transformers")


@dataclass(eq=False)
class ExperimentWorkload:
    """Calls an experiment with a trial for each job."""

    experiment: Experiment
    contenders: Mapping[str, Contender]
    length: int
    seed: int
    maximize: bool
    loss_name: str
    defaults: Mapping[str, Any] = field(default_factory=torch_defaults)

    @property
    def code(self) -> Sequence[Any]:
        return [
            self.experiment,
            *(each.rule.make for each in self.contenders.values() if isinstance(each.rule, TorchClass)),
        ]

    def setting(self, job: Job) -> Setting:
        # A short run needs a stronger penalty to show what a long one would do.
        return self.contenders[job.label].setting_at(
            job.point, job.length, _PENALTY * self.length / job.length, full=self.length
        )

    def steps(self, job: Job) -> int:
        return job.length

    def named_seed(self, seed: int) -> dict[str, int]:
        return {"seed": int(np.random.default_rng([self.seed, seed]).integers(2**31))}

    def expense(self, label: str, reruns: Sequence[Outcome]) -> float:
        return median(run.step_seconds for run in reruns)

    def key(self, job: Job) -> str:
        return fingerprint(self._digests[job.label], job[1:])

    @cached_property
    def _digests(self) -> dict[str, str]:
        shared = fingerprint(version("downslope"), self.experiment, self.seed, self.length, repr(self.defaults))
        return {label: fingerprint(shared, contender) for label, contender in self.contenders.items()}

    def run(self, job: Job) -> Outcome:
        rule = scheduled_rule(self, job)
        try:
            outcome = self._run(job, rule)
        except Unseeded:
            outcome = self._run(job, rule)
        if outcome.seconds > _WORTH_A_COLLECTION:
            gc.collect()
        return outcome

    def _run(self, job: Job, rule: Rule) -> Outcome:
        observed, seed = Observed([], []), self.named_seed(job.seed)["seed"]
        try:
            with isolated(seed, self.defaults):
                start = perf_counter()
                loss = self._loss(Trial(rule, job.length, seed, observed), observed)
                return _outcome(loss, perf_counter() - start, observed)
        except LoopError:
            raise
        except Exception as error:
            if observed.stepped and self._is_the_rates_fault(error, job, rule):
                return _outcome(None, perf_counter() - start, observed)
            run = f"{job.label} at a rate of {self.setting(job).lr:g}"
            error.add_note(f"In the run of {run}, for {job.length} steps, on seed {seed}.")
            _keep_traceback(error)
            raise
        finally:
            for watch in observed.watches:
                watch.release()

    def _loss(self, trial: Trial, observed: Observed) -> float | None:
        """Return what the experiment returned, or `None` if it diverged."""
        try:
            returned = self.experiment(trial)
        except (Divergence, NonFiniteError):
            return None
        except Exception:
            # A loss or a metric may refuse NaN before the weights have been looked at.
            if any(watch.has_diverged() for watch in observed.stepped):
                return None
            raise
        _require_steps(observed, trial.steps)
        loss = as_number(returned, "The experiment must return its validation loss as")
        return loss if math.isfinite(loss) else None

    def _is_the_rates_fault(self, error: Exception, job: Job, rule: Rule) -> bool:
        """An overflow or a singular matrix is a divergence, unless it also happens when the weights hardly move."""
        is_numerical = isinstance(error, OverflowError | FloatingPointError) or "LinAlgError" in type(error).__name__
        if not is_numerical or rule.lr == _STILL:
            return False
        return not self._run(job, rule.replace(lr=_STILL)).diverged


def _keep_traceback(error: Exception) -> None:
    """Keep the user's own frames as text, which unlike a traceback survives the way from another process."""
    own_frames = error.__traceback__
    while own_frames and own_frames.tb_frame.f_code.co_filename == __file__:
        own_frames = own_frames.tb_next
    vars(error)["experiment_traceback"] = "".join(traceback.format_exception(type(error), error, own_frames))


def _require_steps(observed: Observed, wanted: int) -> None:
    if not observed.watches:
        raise LoopError("The experiment never calls trial.optimizer(model), so its loop never steps our optimizer.")
    if not observed.stepped:
        raise LoopError("The loop never steps: call step() on the optimizer that trial.optimizer returns.")
    # Of several optimizers, as in a GAN, the busiest counts.
    busiest = max(observed.stepped, key=lambda watch: watch.steps)
    if (taken := busiest.steps) < wanted - busiest.excused:
        raise LoopError(
            f"The loop took {taken} steps, but trial.steps is {wanted} in this trial. Take exactly that many, "
            "whatever the length of an epoch, and do not stop early."
        )


def _outcome(loss: float | None, seconds: float, observed: Observed) -> Outcome:
    if not (watches := observed.stepped):
        return Outcome(None, True, seconds, 0.0)
    first = watches[0]
    versions = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return Outcome(
        loss=loss,
        diverged=loss is None,
        seconds=seconds,
        step_seconds=first.pace or seconds / first.steps,
        curve=[] if loss is None else _thinned(observed.reports),
        update_seconds=sum(median(watch.updates or [0.0]) for watch in watches),
        state_bytes=sum(watch.state_bytes() for watch in watches),
        details={
            "library": first.library,
            "device": first.device(),
            "given": first.given,
            "options": keywords(first.options),
            "overruled": any(watch.overruled for watch in watches),
            "own_decay": all(watch.own_decay for watch in watches),
            "versions": versions,
        },
    )


def _thinned(reports: list[tuple[int, float]]) -> list[list[float]]:
    """Return the mean step and loss of each of so many stretches."""
    if not any(step for step, _ in reports):
        return []
    starts = np.unique(np.linspace(0, len(reports), _CURVE_POINTS, endpoint=False).astype(int))
    sizes = np.diff(starts, append=len(reports))
    return (np.add.reduceat(np.array(reports) / np.repeat(sizes, sizes)[:, None], starts)).tolist()
