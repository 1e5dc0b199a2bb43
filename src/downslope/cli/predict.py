"""`downslope predict`: a saved model's predictions for a table."""

import warnings
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import click

from downslope.cli.options import check_output, table_options
from downslope.cli.output import console, show_notes
from downslope.cli.scores import beside_constant

if TYPE_CHECKING:
    from downslope.estimators.model import Model
    from downslope.tables import Schema
    from downslope.tables.encoding.typed import Typed

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
_STRANGE = {
    "level": "a level that training never saw, which counts as the average level",
    "far": "a value far outside the training range",
    "gap": "a missing value where training had none",
}


@click.command()
@click.argument("model")
@click.option("--out", required=True, metavar="CSV", help="The file to write.")
@click.option("--carry", "--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id.")
@click.option("--interval", type=_SHARE, metavar="SHARE", help="Add a range that holds this share of true values.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="Of two classes, predict the second once its probability reaches this.",
)
@click.option("--target", metavar="COL", help="The column of true values to score against.  [default: as in training]")
@table_options
def command(
    model: str,
    table: str,
    out: str,
    carry: tuple[str, ...],
    interval: float | None,
    threshold: float | None,
    target: str | None,
    **corrections: Any,
) -> None:
    """Predict each row of TABLE with a saved MODEL, and score the predictions if TABLE has the target.

    The output has a row for each row, in order, with the column `prediction` and each class's probability.
    """
    check_output(out, model, table)
    from downslope.estimators.answers import Answers, check_request, target_column
    from downslope.estimators.model_file import read_model
    from downslope.tables import Schema, TableWarning, find_column, read_for, write_predictions
    from downslope.tables.encoding.typed import Typed
    from downslope.tables.task.targets import Classes

    fitted, _ = read_model(model)
    check_request(fitted, interval, threshold)
    schema = fitted.columns.schema or Schema.of_array(fitted.columns.count)
    frame, carried, notes = read_for(schema, table, carry, **corrections)
    truth = target_column(fitted, frame) if target is None else find_column(frame.columns, target)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TableWarning)
        inputs = schema.apply(frame) if fitted.columns.schema else _as_array(schema, frame, truth)
        rows = Typed.of(inputs)
        answers = Answers.of(fitted, rows, interval, threshold)
    write_predictions(out, answers.columns(), carried)

    show_notes([*notes, *(warning.message for warning in caught), *_strangers(fitted, schema, rows)], stderr=True)
    if threshold is not None and answers.decisions.ndim == 1:
        assert isinstance(fitted.target, Classes)
        console().print(
            f"Predicted {fitted.target.classes.tolist()[1]!r} where its probability is at least {threshold}."
        )
    if truth is not None:
        _show_scores(answers, frame, truth)
    console().print(f"Wrote {len(frame):,} {'prediction' if len(frame) == 1 else 'predictions'} to {out}.")


def _as_array(schema: "Schema", frame: Any, truth: Hashable) -> Any:
    if truth is not None and frame.shape[1] > len(schema.columns):
        frame = frame.drop(columns=[truth])
    if frame.shape[1] != len(schema.columns):
        raise ValueError(
            f"The model takes {len(schema.columns)} columns by position, and the table has {frame.shape[1]}."
        )
    return schema.apply(frame).to_numpy()


def _strangers(model: "Model", schema: "Schema", rows: "Typed") -> Iterator[str]:
    from downslope.tables.wording import counted, listed

    if model.extents is None:
        yield model.lacks("counts of the rows that are unlike its training rows")
        return
    for way, found in model.extents.strangers(rows).items():
        names = listed(schema.names[j] for j in found.columns)
        yield f"{counted(found.rows, 'row')} {'has' if found.rows == 1 else 'have'} {_STRANGE[way]}: see {names}."


def _show_scores(answers: Any, frame: Any, truth: Hashable) -> None:
    from downslope.tables.wording import counted

    try:
        marks = answers.marked(frame[[truth]])
    except ValueError as error:  # the predictions stand without a score
        show_notes([f"Not scored against {truth!r}: {error}"], stderr=True)
        return
    if marks.rows < len(frame):
        unscored = counted(len(frame) - marks.rows, "row")
        show_notes([f"Left out of the score: {unscored} with no {truth!r} that the model could predict."], stderr=True)
    if marks.rows:
        scores = beside_constant(marks.scores, marks.constant_scores)
        console().print(f"Against {truth!r} in {counted(marks.rows, 'row')}: {scores}.")
    if marks.covered is not None:
        console().print(f"The ranges hold {marks.covered:.1%} of those values.")
