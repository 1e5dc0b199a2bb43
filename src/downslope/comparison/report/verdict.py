"""A comparison's decision and ranking in sentences."""

from collections.abc import Callable
from typing import NamedTuple

from downslope.comparison.report.wording import METRICS, duration, excess, good_rates, listing, number, tolerance
from downslope.comparison.results import Results, Unsettled

_NAMED = 3


class Verdict(NamedTuple):
    """What a comparison found: one sentence, a few on the ranking, and then a few under each of some titles."""

    headline: str
    ranking: str
    cards: dict[str, str]

    def __str__(self) -> str:
        return "\n".join([self.headline, self.ranking, *self.cards.values()])


def verdict_on(results: Results, remedy: Callable[[Unsettled], str], **cards: str) -> Verdict:
    """Return the verdict. `remedy` words what would settle a tie, and `cards` are the workload's own."""
    cards = {"What it saves": _saving(results), "How sure is this?": _evidence(results, remedy)} | cards
    return Verdict(_headline(results), _ranking(results), {title: text for title, text in cards.items() if text})


def _headline(results: Results) -> str:
    """Return what to use and why, in one sentence."""
    choice, tied = results.row(results.decided.choice), results.tied
    if results.decided.reason == "only":
        return f"Use {choice.label} at a rate of {choice.lr:g}."
    if results.decided.reason == "won":
        return f"Use {choice.label}: it wins."
    others = [label for label in tied if label != choice.label]
    rivals = listing(others) if len(others) <= 2 else f"{len(others)} others"
    merit = {
        "cheapest": "is the cheapest to run",
        "forgiving": "is the most forgiving of its rate",
        "steadiest": "diverged least",
        "lowest": f"has the best {METRICS[results.loss]}",
    }
    return f"Use {choice.label}: it ties with {rivals}, and {merit[results.decided.reason]}."


def _ranking(results: Results) -> str:
    """Return who is ahead and by how much."""
    best, *others = results.ranking
    loss = f"{METRICS[results.loss]}, {number(best.loss)}"
    sentences = [
        f"With each tuned, {best.label} has the best {loss}."
        if others
        else f"Once tuned, its {METRICS[results.loss]} is {number(best.loss)}."
    ]
    if equal := [row.label for row in others if row.tied and row.equal]:
        verb = "is" if len(equal) == 1 else "are"
        sentences.append(
            f"{listing(equal)} {verb} equal to it within {tolerance(results.method.margin, results.unit)}."
        )
    behind = sorted((row for row in others if not (row.tied or row.failed)), key=lambda row: row.ratio)
    gaps = [f"{row.label} ({excess(row.ratio, results.unit)})" for row in behind]
    if len(gaps) > _NAMED:
        sentences.append(f"Another {len(gaps)} are clearly behind, from {gaps[0]} to {gaps[-1]}.")
    elif gaps:
        sentences.append(f"{listing(gaps)} {'is' if len(gaps) == 1 else 'are'} clearly behind.")
    if failed := [row.label for row in others if row.failed]:
        sentences.append(f"{listing(failed)} diverged in every rerun.")
    if unstable := [row.label for row in results.ranking if row.diverged and not row.failed]:
        sentences.append(f"Some reruns diverged for {listing(unstable)}, and count as worse than any that finished.")
    choice = results.row(results.decided.choice)
    if choice.lr_low is not None and results.decided.reason in ("only", "forgiving"):
        sentences.append(f"{choice.label} does nearly as well at any rate from {good_rates(choice)}.")
    return " ".join(sentences)


def _evidence(results: Results, remedy: Callable[[Unsettled], str]) -> str:
    """Return which ties are for lack of evidence, with the workload's `remedy`, and why any lies below a loser."""
    others = results.ranking[1:]
    sentences = []
    if unsettled := [row.label for row in others if row.tied and not row.equal]:
        sentences.append(f"There is not enough evidence to tell {results.best} from {listing(unsettled)}.")
    if doubt := results.decided.doubt:
        sentences.append(remedy(doubt))
    if misplaced := low_ties(results):
        loser = next(row.label for row in others if not row.tied)
        subject = f"{listing(misplaced)} {'ties' if len(misplaced) == 1 else 'tie'}"
        sentences.append(
            f"{subject} though listed below {loser}, which is behind, because a difference that varies more from "
            "rerun to rerun takes more evidence."
        )
    return " ".join(sentences)


def low_ties(results: Results) -> list[str]:
    """Return the labels that tie, though a contender with a better loss is behind."""
    ties = [row.tied for row in results.ranking]
    return [row.label for place, row in enumerate(results.ranking) if row.tied and not all(ties[:place])]


def _saving(results: Results) -> str:
    """Return how much shorter the choice's run can be than AdamW's, if it beats AdamW."""
    choice, found = results.decided.choice, results.decided.saving
    if found is None:
        return ""
    theirs = f"{found.full_steps:,} steps ({duration(found.full_seconds)})"
    ours = f"{found.steps:,} steps ({duration(found.seconds)})"
    text = f"With its whole schedule, {choice} matches in {ours} what tuned {found.over} reaches in {theirs}"
    if found.steps >= found.full_steps:
        return f"{text}: no shorter run did."
    speed = found.full_seconds / found.seconds
    time = f"{speed:.1f} times sooner" if speed > 1.05 else "but no sooner, since its steps cost more"
    return f"{text}: {found.full_steps / found.steps:.1f} times fewer steps, {time}."
