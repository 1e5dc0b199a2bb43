"""Making room in a model for what a later batch has and the earlier ones lacked."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from downslope.estimators.columns import Columns
from downslope.estimators.model import Model
from downslope.tables import Schema, as_frame
from downslope.tables.encoding.typed import Typed
from downslope.tables.encoding.widening import widened
from downslope.tables.names import match_names


def with_filled(columns: Columns, X: Any) -> Columns:
    """Return the columns, and after them those that were left out as empty but have values in this frame."""
    schema, X = columns.schema, as_frame(X)
    if schema is None or "empty" not in schema.left_out.values() or not isinstance(X, pd.DataFrame):
        return columns
    places = match_names(schema.inputs, X.columns.tolist())
    batch = X.iloc[:, list(places.values())].set_axis(list(places), axis=1)
    filled = [name for name in batch if schema.left_out.get(name) == "empty" and batch[name].notna().any()]
    if not filled:
        return columns
    later = Schema.learn(batch, keep_constant=True)
    added = {column.name: column for column in later.columns if column.name in filled}
    left_out = {name: flaw for name, flaw in schema.left_out.items() if name not in added}
    return replace(columns, schema=replace(schema, columns=(*schema.columns, *added.values()), left_out=left_out))


def grown(model: Model, columns: Columns, table: Typed) -> Model:
    """Return the model with inputs for all that a table has."""
    encoder, earlier = widened(model.encoder, table)
    members = model.members
    if not np.array_equal(earlier, np.arange(model.encoder.width)):
        members = [member.widened(earlier) for member in members]
    return replace(model, columns=columns, encoder=encoder, members=members)


def without_trees(model: Model) -> Model:
    """Return the model with its networks alone, since trees cannot follow a stream. The main ones take their share."""
    if model.trees is None:
        return model
    gains = {"main": model.trees.weight}
    members = [replace(member, weight=member.weight + gains.get(member.recipe, 0)) for member in model.members]
    return replace(model, members=members, trees=None)
