"""A comparison's results in plain words, for the page, the terminal and the notebook alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Results = Mapping[str, Any]

METRICS = {"accuracy": "accuracy", "log_loss": "log loss", "rmse": "RMSE", "mae": "mean absolute error"}
BASELINES = {"constant": "a constant guess", "linear": "a linear model", "boosted": "boosted trees"}


class Verdict(NamedTuple):
    """What a comparison found: one line, then a few sentences each on the ranking, model and baselines."""

    headline: str
    ranking: str
    model: str
    baselines: str


def verdict(results: Results) -> Verdict:
    """Return the verdict on a study's `results`."""
    return Verdict(_headline(results), _ranking(results), _model(results), _baselines(results))


def number(value: float | None, digits: int = 4) -> str:
    """Return a few significant digits, without an exponent at any everyday size."""
    if value is None:
        return "–"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - int(np.floor(np.log10(abs(value)))))}f}"


def excess(ratio: float) -> str:
    """Return how much higher a loss is than another, from their ratio."""
    return (
        f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio - 1:+.{0 if abs(ratio - 1) >= 0.0995 else 1}%}".replace("-", "−")
    )


def score(value: float, metric: str) -> str:
    """Return a test score as it is usually written."""
    return f"{value:.1%}" if metric == "accuracy" else number(value)


def standing(row: Results, results: Results) -> str:
    """Return one word for a contender's place in the ranking."""
    if row["label"] not in results["tied"]:
        return "behind"
    return "tie" if len(results["tied"]) > 1 else "best"


def listing(names: Sequence[str]) -> str:
    """Join names as in a sentence."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _headline(results: Results) -> str:
    tied, field = results["tied"], len(results["ranking"])
    if field == 1:
        return f"Only {results['best']} was tried."
    if len(tied) == 1:
        return f"{results['best']} wins."
    if len(tied) <= 3:
        return f"{listing(tied)} tie{' for best' if len(tied) < field else ''}."
    return f"All {field} tie." if len(tied) == field else f"{len(tied)} of the {field} tie for best."


def _ranking(results: Results) -> str:
    best, *others = results["ranking"]
    loss = METRICS[results["loss"]]
    level = [row["label"] for row in others if row["label"] in results["tied"]]
    behind = sorted((row for row in others if row["label"] not in level), key=lambda row: row["ratio"])
    if others:
        text = f"With each tuned, {best['label']} has the lowest validation {loss}"
        text += f", but it cannot be told apart from {listing(level)}." if level else "."
    else:
        text = f"Once tuned, its validation {loss} is {number(best['loss'])}."
    if len(behind) == 1:
        text += f" {behind[0]['label']} is clearly behind ({excess(behind[0]['ratio'])})."
    elif behind:
        first, last = (f"{row['label']} ({excess(row['ratio'])})" for row in (behind[0], behind[-1]))
        text += f" The other {len(behind)} are clearly behind, from {first} to {last}."
    if unstable := [row["label"] for row in results["ranking"] if row["diverged"]]:
        text += f" There were reruns that diverged, for {listing(unstable)}."
    return text


def _model(results: Results) -> str:
    tuned = f"the settings found for {results['best']}"
    if results["model"]["lr"] < results["ranking"][0]["lr"]:
        tuned += " (at a lower rate)"
    if results["model"]["choice"] == "tuned":
        text = f"The model is the full estimator with {tuned}, which validated better than its defaults."
    elif "tuned" not in results["model"]["validation"]:
        text = f"The model is the default estimator, since it diverged with {tuned}."
    else:
        text = f"The model is the default estimator, which validated better than {tuned}."
    metric = "accuracy" if results["table"]["classes"] else "rmse"
    value, low, high = (score(part, metric) for part in results["test"]["model"][metric])
    return (
        f"{text} On {results['method']['test_rows']:,} untouched rows its {METRICS[metric]} is {value} "
        f"(95% interval {low} to {high})."
    )


def _baselines(results: Results) -> str:
    test, metric = results["test"], results["loss"]
    strongest = min(BASELINES, key=lambda name: test[name][metric][0])
    theirs, ours = test[strongest][metric][0], test["model"][metric][0]
    scores = f"{METRICS[metric]} {number(theirs)} against the model's {number(ours)}"
    doubt = "" if test[strongest]["clear"] else ", though a gap this small could be chance"
    if theirs <= ours:
        return f"A baseline wins: {BASELINES[strongest]}, with {scores}{doubt}."
    return f"The model beats every baseline. The nearest is {BASELINES[strongest]}, with {scores}{doubt}."
