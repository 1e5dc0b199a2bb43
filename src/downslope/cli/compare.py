"""`downslope compare`: the main job."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from downslope.cli import findings, naming
from downslope.cli.options import check_output, table_options, target_options
from downslope.cli.output import show_problem
from downslope.rules import Rule

if TYPE_CHECKING:
    from downslope.study import Study

JOURNAL, LOCK = ".unfinished.jsonl", ".in-use"
DEMO = "demo"

_FUNCTION = re.compile(r".+\.py(:\w+)?|[\w.]+:\w+")
_FOR_EXPERIMENTS = ("steps", "maximize")
_FOR_BOTH = ("optimizers", "schedules", "search", "tuning", "repeats", "seed", "n_jobs", "scheduler")

_list_option = partial(click.option, multiple=True, callback=naming.items, metavar="LIST")


@click.command("compare")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="The length of an experiment's full run.")
@click.option("--maximize", is_flag=True, help="The experiment returns a score, and higher is better.")
@target_options
@click.option("--out", default="downslope-results", show_default=True, metavar="DIR", help="The folder to write.")
@_list_option(
    "--optimizers",
    help="Such as 'sgd,momentum(momentum=0.99),my_rules.py:MyRule,torch.optim.Rprop'.  [default: ten rules]",
)
@_list_option("--search", help="The settings to tune, such as 'lr,momentum=(0.5, 0.99)'.  [default: lr,weight_decay]")
@click.option("--tuning", type=click.FloatRange(1), metavar="RUNS", help="The cost of each search, in full runs.")
@click.option("--repeats", type=click.IntRange(2), metavar="N", help="Reruns of each.  [default: more for the close]")
@_list_option("--schedules", help="Such as constant,cosine,linear.")
@_list_option("--batch-sizes", help="For a table, such as 1,32,full.")
@click.option("--group", metavar="COL", help="Keep rows that share this column's value on one side of every split.")
@click.option("--time", metavar="COL", help="Hold out rows that come later by this column.")
@click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="About how long a table's runs take on two cores.  [default: up to 4.5 for each contender]",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Decides the result.  [default: 0]")
@click.option("--jobs", "n_jobs", type=int, default=-1, metavar="N", help="Runs at once.  [default: one a core or GPU]")
@click.option("--scheduler", metavar="ADDRESS", help="Do the runs on this Dask cluster.")
@table_options
def command(table: str, out: str, **options: Any) -> None:
    """Tune optimizers on your training loop or on a table, rank them, and say which to use.

    TABLE is an experiment such as train.py:experiment, a table's file, or a built-in example: demo is an experiment,
    and digits and moons are tables. If it is interrupted, the same command resumes.
    """
    is_experiment = table == DEMO or bool(_FUNCTION.fullmatch(table))
    _refuse_flags(is_experiment)
    common = {name: options.pop(name) for name in _FOR_BOTH}
    common["optimizers"] = _contenders(common["optimizers"], is_experiment)
    common["search"] = _search(common["search"])
    steps, maximize = (options.pop(name) for name in _FOR_EXPERIMENTS)
    arguments = _experiment(table, steps, maximize) if is_experiment else _table(table, **options)

    with _folder(Path(out), table) as folder:
        study = _compare(**arguments, **common, journal=folder / JOURNAL)
        study.save(folder)
    findings.show(study, folder, told=[] if is_experiment else arguments["X"].problem.notes)


def _refuse_flags(is_experiment: bool) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        name = str(option.name)
        if name in ("table", "out", *_FOR_BOTH) or context.get_parameter_source(name) is ParameterSource.DEFAULT:
            continue
        if (name in _FOR_EXPERIMENTS) != is_experiment:
            owner = "a table" if is_experiment else "an experiment, named as in train.py:experiment"
            raise ValueError(f"{option.opts[0]} applies only to {owner}.")


def _contenders(items: list[str] | None, is_experiment: bool) -> dict[str, Rule] | None:
    contenders: dict[str, Rule] = {}
    rule: Rule
    for mention in map(naming.read, items or ()):
        if is_experiment and callable(mention.found) and not mention.is_rule:
            from downslope.workloads.experiment.torch_class import TorchClass

            theirs = TorchClass.of(partial(mention.found, **mention.settings))
            label, rule = theirs.name + mention.written_settings, theirs
        else:
            label, rule = mention.label, mention.rule()
        if label in contenders:
            raise ValueError(f"{label} is in the field twice. Name it once.")
        contenders[label] = rule
    return contenders or None


def _search(items: list[str] | None) -> list[str] | dict[str, Any] | None:
    """Read names, each perhaps with `=(low, high)` or `=[choices]`."""
    if items is None or not any("=" in item for item in items):
        return items
    search = {}
    for item in items:
        name, _, values = item.partition("=")
        try:
            search[name.strip()] = ast.literal_eval(values.strip()) if values else None
        except (SyntaxError, ValueError):
            raise ValueError("Cannot read --search. Write it as in 'eps=(1e-9, 1e-3),amsgrad=[True, False]'.") from None
    return search


def _experiment(name: str, steps: int | None, maximize: bool) -> dict[str, Any]:
    if name == DEMO:
        from downslope.workloads.experiment.demo import STEPS, demo

        return {"X": demo, "steps": steps or STEPS, "maximize": maximize}
    if steps is None:
        raise ValueError("Give --steps: the number that the experiment's optimizer takes in a full run.")
    try:
        experiment = naming.load(name)
    except ValueError as error:
        findings.show_traceback_in(name.rpartition(":")[0], error.__cause__)
        raise
    if not callable(experiment):
        raise ValueError(f"{name} is not a function. An experiment takes a trial, and returns a validation loss.")
    return {"X": experiment, "steps": steps, "maximize": maximize}


def _table(
    table: str,
    target: str | None,
    drop: tuple[str, ...],
    task: str | None,
    batch_sizes: list[str] | None,
    group: str | None,
    time: str | None,
    budget: float | None,
    **corrections: Any,
) -> dict[str, Any]:
    from downslope.tables import find_column, prepare, read
    from downslope.workloads.table.arguments import posed

    source = read(table, **corrections)
    frame = source.frame
    groups = frame[find_column(frame.columns, group)] if group else None
    times = frame[find_column(frame.columns, time)] if time else None
    problem = prepare(source, target, (*drop, group) if group else drop, task)
    ready = posed(problem, None, None, groups, times)
    show_problem(ready.problem)
    sizes: Any = batch_sizes and [int(size) if size.isdecimal() else size for size in batch_sizes]
    return {"X": ready, "batch_sizes": sizes, "budget": budget}


def _compare(**arguments: Any) -> "Study":
    """Show the progress, and for an error in the user's code their own traceback."""
    from downslope.comparison.report.display import displayed
    from downslope.study import compare

    try:
        with displayed() as progress, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=__name__)  # ours are in the notes and the verdict
            return compare(**arguments, progress=progress)
    except Exception as error:
        if not hasattr(error, "experiment_traceback"):
            raise
        click.echo(error.experiment_traceback, err=True, nl=False)
        raise SystemExit(1) from error


@contextmanager
def _folder(folder: Path, source: str) -> Iterator[Path]:
    """Make the output folder, and keep other commands out. If the work stops, leave only runs that can be resumed."""
    from filelock import FileLock, Timeout

    from downslope.study import FILES

    if folder.exists() and not folder.is_dir():
        raise ValueError(f"Cannot write to {folder}: it is a file. Give --out a folder.")
    new, journal, lock = not folder.exists(), folder / JOURNAL, FileLock(folder / LOCK, timeout=0)
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        check_output(folder / name, source)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"Another comparison is writing to {folder}. Wait for it, or choose another --out.") from None
    try:
        yield folder
        journal.unlink()
    finally:
        if journal.exists() and journal.stat().st_size:
            click.echo("The finished runs are kept: the same command resumes from them.", err=True)
        else:
            journal.unlink(missing_ok=True)
        lock.release()
        (folder / LOCK).unlink(missing_ok=True)
        if new and not any(folder.iterdir()):
            folder.rmdir()
