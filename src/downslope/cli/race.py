"""`downslope race`: optimizers' paths over a surface."""

from pathlib import Path

import click

from downslope.cli.shared import console, show_rows
from downslope.rules import Rule, named


@click.command()
@click.argument("surface")
@click.option(
    "--optimizer",
    "optimizers",
    multiple=True,
    metavar="NAME[=RATE]",
    help="A runner, such as lion or adam=0.1. May be repeated.  [default: the six classics]",
)
@click.option("--tune", is_flag=True, help="Give each runner that has no RATE its fastest rate.")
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
    optimizers: tuple[str, ...],
    tune: bool,
    start: tuple[float, float] | None,
    steps: int | None,
    out: Path,
) -> None:
    """Draw and animate optimizers' paths over SURFACE.

    SURFACE is ravine, saddle, plateau, local-minimum or rosenbrock.
    """
    from downslope.lessons import race

    result = race(surface, [*map(_entry, optimizers)] or None, start=start, steps=steps, tune=tune)
    console().print(result.surface.title, style="bold")
    console().print(f"{result.surface.lesson}\n" if result.surface.lesson else "")
    rows = [(label, r.rule.lr, r.outcome, f"{r.values[-1]:.3g}") for label, r in result.runners.items()]
    show_rows(["Optimizer", "Rate", f"Down to {result.surface.goal:g}", "Height"], rows, right=["Rate", "Height"])

    paths = [out]
    if out.is_dir() or not out.suffix:
        out.mkdir(parents=True, exist_ok=True)
        paths = [out / f"race-{surface}.{kind}" for kind in ("png", "gif")]
    for path in paths:
        result.save(path)
    console().print("Wrote", ", ".join(map(str, paths)))


def _entry(text: str) -> str | Rule:
    name, equals, rate = text.partition("=")
    return named(name).replace(lr=click.FLOAT(rate)) if equals else name
