"""A table's verdict and page."""

from functools import partial

from downslope.comparison.report.verdict import Verdict, verdict_on
from downslope.comparison.report.wording import METRICS, about, number
from downslope.comparison.results import Unsettled
from downslope.workloads.table.results import TableResults

BASELINES = {"constant": "a constant guess", "linear": "a linear model", "boosted": "boosted trees"}
_DISAGREEMENT = 1.5


def verdict(results: TableResults) -> Verdict:
    """Return the verdict on the optimizers, the model and the baselines."""
    cards = {"The model": _model(results), "Is a network worth it?": _baselines(results)}
    return verdict_on(results, partial(_remedy, results), **cards)


def page(results: TableResults) -> str:
    """Return the report."""
    from downslope.comparison.report.page import render
    from downslope.workloads.table import figures

    charts = figures.draw(results.errors)
    context = {"verdict": verdict(results), "error_charts": charts, "baselines": BASELINES, "written": _written}
    return render(results, __package__, "table.html", "epoch", **context)


def _written(score: float, metric: str) -> str:
    return f"{score:.1%}" if metric == "accuracy" else number(score)


def _remedy(results: TableResults, doubt: Unsettled) -> str:
    method = results.method
    if doubt.rows and doubt.rows * method.search_rows > method.development_rows:
        rows = about(doubt.rows * method.search_rows * results.table.rows / method.development_rows)
        return f"No budget would settle the tie with {doubt.label}: that needs a table of about {rows} rows."
    budget = about(max(2, method.budget * (doubt.runs or doubt.rows or 1)))
    return f"A budget of about {budget} seconds should settle {doubt.label}."


def _model(results: TableResults) -> str:
    model, choice = results.model, results.row(results.decided.choice)
    tuned = f"the settings found for {choice.label}" + (" (at a lower rate)" if model.lr < choice.lr else "")
    if model.choice == "tuned":
        text = f"The model is the full estimator with {tuned}, which validated better than its defaults."
    elif "tuned" not in model.validation:
        text = f"The model is the default estimator, since it diverged with {tuned}."
    else:
        text = f"The model is the default estimator, which validated better than {tuned}."
    metric = "accuracy" if results.table.classes else "rmse"
    value, low, high = (_written(part, metric) for part in results.test["model"][metric])
    text += (
        f" On {results.method.test_rows:,} untouched rows its {METRICS[metric]} is {value} "
        f"(95% interval {low} to {high})."
    )
    refitted = " It then learned from those latest rows too." if model.refitted else ""
    return text + _disagreement(results) + refitted


def _disagreement(results: TableResults) -> str:
    """The validated model had fewer rows, so it may do worse; but then the small networks bear that out."""
    tested, validated = results.test["model"][results.loss][0], results.model.validation[results.model.choice]
    nearest = min(validated, results.ranking[0].loss, key=lambda loss: abs(loss - tested))
    are_close = max(tested, nearest) <= _DISAGREEMENT * min(tested, nearest)
    are_both_tiny = tested < nearest < 1e-2 * _guess(results)
    if are_close or are_both_tiny:
        return ""
    cause = "the rows change with time" if results.method.split == "time" else "a few rows may decide each"
    return (
        f" The test {METRICS[results.loss]}, {number(tested)}, disagrees widely with the {number(validated)} "
        f"in validation: {cause}, so plan for the higher one."
    )


def _guess(results: TableResults) -> float:
    return results.test["constant"][results.loss][0]


def _baselines(results: TableResults) -> str:
    test, metric = results.test, results.loss
    strongest = min(BASELINES, key=lambda name: test[name][metric][0])
    theirs, ours = test[strongest][metric][0], test["model"][metric][0]
    scores = f"{METRICS[metric]} {number(theirs)} against the model's {number(ours)}"
    doubt = "" if test[strongest]["clear"] else ", though a difference this small could be chance"
    if theirs <= ours:
        return f"A baseline wins: {BASELINES[strongest]}, with {scores}{doubt}."
    return f"The model beats every baseline. The nearest is {BASELINES[strongest]}, with {scores}{doubt}."
