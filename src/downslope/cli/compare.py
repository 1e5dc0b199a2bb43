"""`downslope compare`: the main job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from downslope.cli import naming, shared

if TYPE_CHECKING:
    from downslope.study import Progress, Study

JOURNAL = ".unfinished.jsonl"


@click.command("compare")
@shared.target_options
@click.option("--out", default="downslope-results", show_default=True, metavar="DIR", help="The folder to write.")
@click.option(
    "--optimizers",
    multiple=True,
    callback=naming.items,
    metavar="LIST",
    help="Such as 'sgd,adam,momentum(momentum=0.99),my_rules.py:MyRule'.  [default: nine classic and modern rules]",
)
@click.option(
    "--schedules", multiple=True, callback=naming.items, metavar="LIST", help="Such as constant,cosine,linear."
)
@click.option("--batch-sizes", multiple=True, callback=naming.items, metavar="LIST", help="Such as 1,32,full.")
@click.option("--group", metavar="COL", help="Keep rows that share this column's value on one side of every split.")
@click.option("--time", metavar="COL", help="Hold out rows that come later by this column.")
@click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="About how long the runs take on two cores.  [default: up to 4.5 for each contender]",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Decides the result.  [default: 0]")
@click.option("--jobs", type=int, default=-1, metavar="N", help="The number of cores to use.  [default: all]")
@click.option("--scheduler", metavar="ADDRESS", help="Do the runs on this Dask cluster.")
@shared.table_options
def command(
    table: str,
    target: str | None,
    drop: tuple[str, ...],
    task: str | None,
    out: str,
    optimizers: list[str] | None,
    schedules: list[str] | None,
    batch_sizes: list[str] | None,
    group: str | None,
    time: str | None,
    budget: float | None,
    seed: int,
    jobs: int,
    scheduler: str | None,
    **corrections: Any,
) -> None:
    """Tune optimizers on a table, rank them, and write a report and a model.

    TABLE is a file, or a built-in example such as digits or moons. If it is interrupted, the same command resumes.
    """
    from downslope.study import FILES, compare
    from downslope.study.posing import split_by_time
    from downslope.tables import find_column, prepare, read

    rules = None if optimizers is None else {mention.label: mention.rule() for mention in map(naming.read, optimizers)}
    sizes: Any = batch_sizes and [int(size) if size.isdecimal() else size for size in batch_sizes]
    source = read(table, **corrections)
    groups, times = (name and source.frame[find_column(source.frame.columns, name)] for name in (group, time))
    problem = prepare(source, target, drop if group is None else (*drop, group), task)
    shared.show_problem(problem if time is None else split_by_time(problem))

    with _folder(Path(out)) as folder:
        for name in FILES:
            shared.check_output(folder / name, table)
        with _progress_bar() as progress:
            study = compare(
                problem,
                optimizers=rules,
                schedules=schedules,
                batch_sizes=sizes,
                groups=groups,
                time=times,
                budget=budget,
                seed=seed,
                n_jobs=jobs,
                scheduler=scheduler,
                journal=folder / JOURNAL,
                progress=progress,
            )
        study.save(folder)
        (folder / JOURNAL).unlink()
    shared.show_notes(note for note in study.results["table"]["notes"] if note not in problem.to_dict()["notes"])
    _show(study, folder)


@contextmanager
def _folder(folder: Path) -> Iterator[Path]:
    """Make the output folder. If the work stops, leave in it only runs that can be resumed."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"Cannot write to {folder}: it is a file. Give --out a folder.")
    new, journal = not folder.exists(), folder / JOURNAL
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    except BaseException:
        if journal.exists() and journal.stat().st_size:
            click.echo("The finished runs are kept: the same command resumes from them.", err=True)
        else:
            journal.unlink(missing_ok=True)
            if new:
                folder.rmdir()
        raise


@contextmanager
def _progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """Show a bar in a terminal; in a log, a line every ten seconds."""
    from rich import progress as rich

    console = shared.console(stderr=True)
    columns = rich.SpinnerColumn(), rich.BarColumn(), rich.TextColumn("{task.description}")
    with rich.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, logged = bar.add_task("Preparing", total=None), -float("inf")

        def show(state: "Progress") -> None:
            nonlocal logged
            text = f"{state.stage}: {state.done} of {state.total} runs"
            text += f" ({state.resumed} resumed)" if state.resumed else ""
            if state.seconds_left is not None:
                minutes, seconds = divmod(round(state.seconds_left), 60)
                text += f", about {minutes}:{seconds:02} left"
            bar.update(task, description=text, completed=state.done, total=state.total + 1)
            due = state.seconds_left is not None and monotonic() > logged + 10
            if bar.disable and (due or (state.done == state.total and state.resumed)):
                logged = monotonic()
                console.print(text)

        yield show


def _show(study: "Study", folder: Path) -> None:
    from downslope.comparison.report.wording import METRICS, excess, number, standing, verdict

    results, console = study.results, shared.console()
    headline, *sentences = verdict(results)
    console.print(f"\n{headline}", style="bold")
    console.print("\n".join(sentences) + "\n")
    header = ["", "", METRICS[results["loss"]], "gap (95%)", "untuned", "rate", "seconds"]
    rows = [
        (
            row["label"],
            standing(row, results),
            number(row["loss"]),
            f"{excess(row['ratio_low'])} to {excess(row['ratio_high'])}" if place else "",
            number(row["untuned"]),
            f"{row['lr']:g}",
            number(row["seconds"], 2),
        )
        for place, row in enumerate(results["ranking"])
    ]
    shared.show_rows(header, rows, right=header[2:])
    predict = shared.shell_line("downslope", "predict", folder / "model.npz", "new.csv", "--out", "predictions.csv")
    console.print(f"Report:  {folder / 'report.html'}\nPredict: {predict}", soft_wrap=True)
