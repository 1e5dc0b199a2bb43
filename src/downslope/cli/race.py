"""`downslope race`: optimizers' paths over a surface."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from downslope.cli import naming
from downslope.cli.output import console, show_rows

if TYPE_CHECKING:
    from downslope.lessons.racing import Entry


@click.command()
@click.argument("surface")
@click.option(
    "--optimizers",
    "--optimizer",
    multiple=True,
    callback=naming.items,
    metavar="LIST",
    help="Such as 'lion,adam=0.1,momentum(momentum=0.5),my_rules.py:MyRule'.  [default: the six classics]",
)
@click.option("--tune", is_flag=True, help="Give each runner that names no rate its fastest rate.")
@click.option("--start", type=(float, float), metavar="X Y", help="Where to begin.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="The most that each may take.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="downslope-lessons",
    show_default=True,
    help="A folder for a picture and an animation, or one .png, .svg, .pdf or .gif file.",
)
def command(
    surface: str,
    optimizers: list[str] | None,
    tune: bool,
    start: tuple[float, float] | None,
    steps: int | None,
    out: Path,
) -> None:
    """Draw and animate optimizers' paths over SURFACE.

    SURFACE is ravine, saddle, plateau, local-minimum or rosenbrock.
    """
    from downslope.lessons import race
    from downslope.lessons.runners import caveat

    result = race(surface, None if optimizers is None else map(_entry, optimizers), start=start, steps=steps, tune=tune)
    console().print(result.surface.title, style="bold")
    console().print(f"{result.surface.lesson}\n" if result.surface.lesson else "")
    rows = [(label, r.rule.lr, r.outcome, f"{r.values[-1]:.3g}") for label, r in result.runners.items()]
    show_rows(["Optimizer", "Rate", f"Down to {result.surface.goal:g}", "Height"], rows, right=["Rate", "Height"])
    if warning := caveat(result.runners.values()):
        console().print(f"{warning}\n")

    paths = [out]
    if out.is_dir() or not out.suffix:
        out.mkdir(parents=True, exist_ok=True)
        paths = [out / f"race-{surface}.{kind}" for kind in ("png", "gif")]
    for path in paths:
        result.save(path)
    console().print("Wrote", ", ".join(map(str, paths)))


def _entry(text: str) -> "Entry":
    from downslope.lessons.racing import OpenRate

    mention = naming.read(text)
    return mention.rule() if mention.gives_rate else OpenRate(mention.rule(), mention.settings)
