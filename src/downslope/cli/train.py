"""`downslope train`: one model from a table, with no comparison."""

import warnings
from typing import TYPE_CHECKING, Any

import click

from downslope.cli.options import check_output, table_options, target_options
from downslope.cli.output import console, shell_line, show_problem, show_rows
from downslope.cli.scores import beside_constant

if TYPE_CHECKING:
    from downslope.estimators.model import Model

_SHOWN_COLUMNS = 6


@click.command()
@target_options
@click.option("--out", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--optimizer", metavar="NAME", help="A rule's name, such as adam.  [default: the estimator's]")
@click.option(
    "--loss",
    type=click.Choice(["squared_error", "poisson"]),
    help="For a quantity: poisson suits counts, prices and claims.  [default: chosen on validation rows]",
)
@click.option("--allow-negative", is_flag=True, help="Predict below zero, though the target never is in TABLE.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", show_default=True)
@table_options
def command(
    table: str,
    target: str | None,
    drop: tuple[str, ...],
    task: str | None,
    out: str,
    optimizer: str | None,
    loss: str | None,
    allow_negative: bool,
    seed: int,
    **corrections: Any,
) -> None:
    """Train one model on TABLE, with no comparison."""
    check_output(out, table)
    from downslope.estimators import MLPClassifier, MLPRegressor
    from downslope.tables import TableWarning, prepare

    problem = prepare(table, target, drop, task, **corrections)
    show_problem(problem)
    model: MLPClassifier | MLPRegressor
    if problem.task == "regression":
        model = MLPRegressor(random_state=seed, loss=loss or "auto", allow_negative=allow_negative)
    elif loss or allow_negative:
        raise ValueError("--loss and --allow-negative are for a quantity. For one, pass --task regression.")
    else:
        model = MLPClassifier(random_state=seed)
    if optimizer:
        model.set_params(solver=optimizer)
    already_shown = warnings.catch_warnings(action="ignore", category=TableWarning)
    with console(stderr=True).status(f"Training on {len(problem.y):,} rows"), already_shown:
        model.fit(problem.X, problem.y)
    model.save(out)
    _show_findings(model.model_)
    console().print(f"Saved the model to {out}. To predict:")
    console().print(" ", shell_line("downslope", "predict", out, "NEW_TABLE", "--out", "predictions.csv"))


def _show_findings(model: "Model") -> None:
    from downslope.tables.wording import listed

    review, schema = model.review, model.columns.schema
    assert schema is not None
    if model.target.loss == "poisson":
        console().print("Trained with the Poisson loss, which suits counts, prices and claims.")
    if followed := [schema.names[line.column] for line in model.target.trend.lines]:
        console().print(f"Past the training range, predictions follow the trend along {listed(followed)}.")
    if review.importances is None:
        console().print("The table has too few rows to validate on, so there is no score.")
        return
    console().print(f"On validation rows: {beside_constant(review.scores, review.constant_scores)}.")
    console().print("These rows guided training; compare gives a test score.\n")
    ranked = sorted(zip(schema.inputs, review.importances, strict=True), key=lambda pair: -pair[1])
    if shown := [(name, f"{share:.0%}") for name, share in ranked[:_SHOWN_COLUMNS] if share >= 0.005]:
        show_rows(["Columns that matter most", "Importance"], shown, right=["Importance"])
