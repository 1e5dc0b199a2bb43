"""What `downslope compare` prints when it ends."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from downslope.cli import output

if TYPE_CHECKING:
    from downslope.comparison.results import Results
    from downslope.study import Study


def show(study: "Study", folder: Path, told: Sequence[object]) -> None:
    """Print any notes on a table after those `told`, then the verdict, the ranking, and what to do next."""
    if study.model is not None:
        output.show_notes(study.results["table"]["notes"][len(told) :])
    console = output.console()
    headline, *sentences = map(output.printable, study.verdict.split("\n"))
    console.print(f"\n{headline}", style="bold")
    console.print("\n".join(sentences) + "\n")
    _show_ranking(study.findings)
    if study.model is None:
        console.print(f"{study.code}\n", soft_wrap=True)
    console.print(f"Report:  {folder / 'report.html'}", soft_wrap=True)
    if study.model is not None:
        predict = output.shell_line("downslope", "predict", folder / "model.npz", "new.csv", "--out", "predictions.csv")
        console.print(f"Predict: {predict}", soft_wrap=True)


def _show_ranking(results: "Results") -> None:
    from downslope.comparison.report.wording import METRICS, duration, excess, good_rates, number, standing

    header = ["", "", METRICS[results.loss], "difference (95%)", "rate", "good rates", "a run"]
    rows = []
    for row in results.ranking:
        difference = f"{excess(row.ratio_low, results.unit)} to {excess(row.ratio_high, results.unit)}"
        loss, difference = ("diverged", "") if row.failed else (number(row.loss), difference)
        place = row.label, standing(row, results), loss, "" if row.label == results.best else difference
        rows.append((*place, f"{row.lr:g}", good_rates(row), duration(row.seconds)))
    output.show_rows(header, rows, right=header[2:])


def show_traceback_in(file: str, error: BaseException | None) -> None:
    """Print an error's traceback from where it enters the user's file, if it does."""
    frames = error and error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename) != Path(file).expanduser().resolve():
        frames = frames.tb_next
    if error and frames:
        click.echo("".join(traceback.format_exception(type(error), error, frames)), err=True, nl=False)
