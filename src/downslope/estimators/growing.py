"""Making room in a model for what a later batch has and the earlier ones lacked."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from downslope.estimators.inputs import Columns
from downslope.estimators.model import Model
from downslope.tables import Schema
from downslope.tables.encoding.typed import Typed


def with_filled(columns: Columns, X: Any, flaws: tuple[str, ...] = ("empty",)) -> Columns:
    """Return the columns, and after them those that were left out as empty but have values in this frame."""
    schema = columns.schema
    if schema is None or not isinstance(X, pd.DataFrame):
        return columns
    waiting = [name for name, flaw in schema.left_out.items() if flaw in flaws and name in X]
    filled = [name for name in waiting if X[name].notna().any()]
    added = tuple(Schema.learn(X[[name]]).columns[0] for name in filled)
    left_out = {name: flaw for name, flaw in schema.left_out.items() if name not in filled}
    return replace(columns, schema=replace(schema, columns=schema.columns + added, left_out=left_out))


def grown(model: Model, columns: Columns, table: Typed) -> Model:
    """Return the model with inputs for all that a table has."""
    encoder, earlier = model.encoder.widened(table)
    members = model.members
    if not np.array_equal(earlier, np.arange(model.encoder.width)):
        members = [member.widened(earlier) for member in members]
    return replace(model, columns=columns, encoder=encoder, members=members)
