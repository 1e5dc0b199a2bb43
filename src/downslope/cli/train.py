"""`downslope train`: one model from a table, with no comparison."""

from typing import Any

import click

from downslope.cli.shared import (
    check_output,
    console,
    shell_line,
    show_problem,
    table_options,
    target_options,
)


@click.command()
@target_options
@click.option("--out", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--optimizer", metavar="NAME", help="A rule's name, such as adam.  [default: the estimator's]")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", show_default=True)
@table_options
def command(
    table: str,
    target: str | None,
    drop: tuple[str, ...],
    task: str | None,
    out: str,
    optimizer: str | None,
    seed: int,
    **corrections: Any,
) -> None:
    """Train one model on TABLE, with no comparison."""
    check_output(out, table)
    from downslope.estimators import MLPClassifier, MLPRegressor
    from downslope.tables import prepare

    problem = prepare(table, target, drop, task, **corrections)
    show_problem(problem)
    estimator = MLPClassifier if problem.task == "classification" else MLPRegressor
    model = estimator(random_state=seed)
    if optimizer:
        model.set_params(solver=optimizer)
    with console(stderr=True).status(f"Training on {len(problem.y):,} rows"):
        model.fit(problem.X, problem.y)
    model.save(out)
    if scores := ", ".join(f"{name} {value:,.5g}" for name, value in model.held_out_scores_.items()):
        console().print(f"On validation rows: {scores}. These rows guided training; compare gives a test score.")
    console().print(f"Saved the model to {out}. To predict:")
    console().print(" ", shell_line("downslope", "predict", out, "NEW_TABLE", "--out", "predictions.csv"))
