"""An experiment's verdict and page."""

from functools import partial
from statistics import fmean

from downslope.comparison.report.verdict import Verdict, verdict_on
from downslope.comparison.report.wording import about, number
from downslope.comparison.results import Unsettled
from downslope.workloads.experiment.results import ExperimentResults

_OWN_DECAY = "Every group sets its own weight decay, so that was not tuned. Leave it out of those that should be."
_OVERRULED = (
    "The loop's own scheduler was overruled, since the schedule is inside the optimizer. Take it out when you paste "
    'the code; under transformers\' Trainer, pass lr_scheduler_type="constant".'
)


def verdict(results: ExperimentResults) -> Verdict:
    """Return the verdict on the optimizers, and on the loop if it is not repeatable."""
    loop = results.experiment
    cautions = [unrepeatable(loop.unrepeated), _OVERRULED * loop.overruled, _OWN_DECAY * loop.own_decay]
    return verdict_on(results, partial(_remedy, results), Beware=" ".join(filter(None, cautions)))


def page(results: ExperimentResults) -> str:
    """Return the report."""
    from downslope.comparison.report.page import render

    return render(results, __package__, "experiment.html", "step", verdict=verdict(results))


def unrepeatable(losses: list[float | None] | None) -> str:
    """Return what to say if one run gave two losses."""
    if not losses:
        return ""
    first, second = (number(loss, 7) if loss is not None else "NaN" for loss in losses)
    return (
        f"The loop is not repeatable: one run, made twice on the same seed, gave {first} and {second}. The intervals "
        "allow for that noise, but another comparison will not give the same figures. Seed any generator of your own "
        "from trial.seed, and make the model inside the experiment."
    )


def _remedy(results: ExperimentResults, doubt: Unsettled) -> str:
    factor, reruns = doubt.runs or 1, fmean(row.reruns for row in results.ranking if row.tied)
    return (
        f"A budget of about {about(factor * reruns)} repeats, with tuning at "
        f"{about(factor * (results.method.tuning or 1))}, should settle {doubt.label}."
    )
