"""`downslope predict`: a saved model's predictions for a table."""

import warnings
from typing import Any

import click

from downslope.cli.shared import check_output, console, show_notes, table_options


@click.command()
@click.argument("model")
@click.option("--out", required=True, metavar="CSV", help="The file to write.")
@click.option("--carry", "--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id.")
@table_options
def command(model: str, table: str, out: str, carry: tuple[str, ...], **corrections: Any) -> None:
    """Predict each row of TABLE with a saved MODEL.

    The output has a row for each row, in order, with the column `prediction` and each class's probability.
    """
    check_output(out, model, table)
    from downslope.estimators import load
    from downslope.tables import Schema, TableWarning, read_for, write_predictions

    estimator = load(model)
    schema = estimator.schema_ or Schema.of_array(estimator.n_features_in_)
    inputs, carried, notes = read_for(schema, table, carry, **corrections)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TableWarning)
        results = _results(estimator, inputs if estimator.schema_ else _as_array(schema, inputs))
    write_predictions(out, results, carried)
    show_notes([*notes, *(warning.message for warning in caught)], stderr=True)
    console().print(f"Wrote {len(inputs):,} {'prediction' if len(inputs) == 1 else 'predictions'} to {out}.")


def _as_array(schema: Any, inputs: Any) -> Any:
    if inputs.shape[1] != len(schema.columns):
        raise ValueError(
            f"The model takes {len(schema.columns)} columns by position, and the table has {inputs.shape[1]}."
        )
    return schema.apply(inputs).to_numpy()


def _results(estimator: Any, inputs: Any) -> dict[str, Any]:
    """Return the output's columns. A model of several outputs or labels has a prediction for each."""
    if not hasattr(estimator, "classes_"):
        return _by_output(estimator.predict(inputs))
    classes, probabilities = estimator.classes_, estimator.predict_proba(inputs)
    labels = estimator.model_.target.decode(probabilities)  # `predict` would run the networks again
    return _by_output(labels) | {f"probability_{label}": p for label, p in zip(classes, probabilities.T, strict=True)}


def _by_output(predictions: Any) -> dict[str, Any]:
    if predictions.ndim == 1:
        return {"prediction": predictions}
    return {f"prediction_{i}": values for i, values in enumerate(predictions.T)}
