"""`downslope course`: the deeplearning.ai experiment, recomputed and then tuned."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from downslope.cli.output import console, show_rows

if TYPE_CHECKING:
    from downslope.lessons.course import Course


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="downslope-lessons",
    show_default=True,
    help="The folder for the pictures.",
)
@click.option("--costs", is_flag=True, help="Also list every published cost beside ours.")
def command(out: Path, costs: bool) -> None:
    """Recompute deeplearning.ai's optimizer lesson.

    Trains the course's network on two moons, checks each published cost, and then tunes each rate.
    """
    from downslope.lessons.course import recompute
    from downslope.lessons.course_pictures import save_pictures

    out.mkdir(parents=True, exist_ok=True)
    with console(stderr=True).status("Training"):
        course = recompute()
    _show_checks(course)
    if costs:
        _show_costs(course)
    _explain_momentum(course)
    _show_tuning(course)
    console().print("Wrote", ", ".join(map(str, save_pictures(course, out))))
    if not all(check.agrees for check in course.checks):
        raise ArithmeticError("Some figures differ from the published ones: see the first table.")


def _show_checks(course: "Course") -> None:
    from downslope.lessons.course import POINTS, PRINT_EVERY

    console().print("The course: a 2-5-2-1 network on 300 points, in batches of 64\n", style="bold")
    header = ["Edition", "Run", "Epochs", "Accuracy", "Published", "Costs within"]
    rows = [
        (
            check.printout.edition,
            check.printout.run,
            f"{PRINT_EVERY * len(check.costs):,}",
            f"{check.correct / POINTS:.1%}",
            f"{check.printout.correct / POINTS:.1%}",
            f"{check.difference:.1e}",
        )
        for check in course.checks
    ]
    show_rows(header, rows, right=header[2:])


def _show_costs(course: "Course") -> None:
    from downslope.lessons.course import PRINT_EVERY

    header = ["Edition", "Run", "Epoch", "Cost", "Published"]
    rows = [
        (printout.edition, printout.run, PRINT_EVERY * index, f"{ours:.6f}", f"{published:.6f}")
        for printout, costs, _ in course.checks
        for index, (ours, published) in enumerate(zip(costs, printout.costs, strict=True))
    ]
    show_rows(header, rows, right=header[2:])


def _explain_momentum(course: "Course") -> None:
    from downslope.lessons.course import RATE

    apart = abs(course.runs["GD"].costs - course.runs["Momentum"].costs).max()
    console().print("Why plain descent and momentum coincide\n", style="bold")
    console().print(
        f"Their costs differ by {apart:.1g} at most. The course's momentum steps by an average of about ten "
        "recent gradients, v = 0.9 v + 0.1 g, so on a steady slope its step is as long as plain descent's. It gains "
        f"only where steps zigzag, and at a rate of {RATE:g} they are far too short for that. The usual form, "
        "v = 0.9 v + g, adds the gradients up, and would go ten times as far.\n"
    )


def _show_tuning(course: "Course") -> None:
    from downslope.lessons.course import RATE, SEARCH_RATES, SEARCH_STARTS

    console().print("What the course leaves out: each optimizer at its own best rate\n", style="bold")
    header = ["Optimizer", f"At {RATE:g}", "Best rate", "Tuned", "On fresh points"]
    rows = [
        (name, f"{course.runs[name].accuracy:.1%}", run.rule.lr, f"{run.accuracy:.1%}", f"{run.fresh_accuracy:.1%}")
        for name, run in course.tuned.items()
    ]
    show_rows(header, rows, right=header[1:])
    before, after = (
        100 * (max(scores) - min(scores))
        for scores in ([runs[name].accuracy for name in course.tuned] for runs in (course.runs, course.tuned))
    )
    console().print(
        f"Tuning takes the spread in accuracy from {before:.1f} points to {after:.1f}. Each rate is the best of "
        f"{len(SEARCH_RATES)}, judged from {len(SEARCH_STARTS)} other sets of starting weights.\n"
    )
