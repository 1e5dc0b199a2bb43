"""The types learned from a training table, applied to any later one."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from downslope.tables.guesses import Origin, TableWarning
from downslope.tables.limits import check_width
from downslope.tables.names import match_names
from downslope.tables.schema.alignment import check_target_is_absent
from downslope.tables.schema.column import Column
from downslope.tables.schema.learning import learn_column
from downslope.tables.wording import listed


@dataclass(frozen=True)
class Schema:
    """The kind and format of each column that a model uses.

    Attributes:
        columns: The columns in use.
        left_out: Why each other column is not: "an id", "constant", "empty" or "free text".
        inputs: The names of all the training frame's columns, in order.
        width: The number of columns in the training file, if it had no header.
        target: The position of the target in that file, if known.
        encoding: That of the training file, unless it was Unicode. A few rows are too little to guess it from.
        spans: The least and greatest number in each column of a training file with no header.
    """

    columns: tuple[Column, ...]
    left_out: dict[Hashable, str] = field(default_factory=dict)
    inputs: tuple[Hashable, ...] = ()
    width: int | None = None
    target: int | None = None
    encoding: str | None = None
    spans: Sequence[list[float]] = ()

    @property
    def names(self) -> list[Hashable]:
        """The names of the columns in use."""
        return [column.name for column in self.columns]

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> Self:
        """Learn from training rows, which may hold numbers, text, dates, booleans, categories and gaps."""
        check_width(frame.shape[1])
        if frame.empty:
            raise ValueError(f"There is nothing to learn from: the table has the shape {frame.shape}.")
        names = [int(name) if isinstance(name, int | np.integer) else str(name) for name in frame.columns]
        if repeated := frame.columns[pd.Index(map(str, names)).duplicated()].tolist():
            raise ValueError(f"More than one column is named {listed(repeated)}. Give each its own name.")
        origin = Origin.of(frame)
        learned = [learn_column(name, series, origin) for name, (_, series) in zip(names, frame.items(), strict=True)]
        left_out = {column.name: flaw for column, flaw in learned if flaw}
        if len(left_out) == len(names):  # a model needs some input, however poor
            left_out = {}
        used = tuple(column for column, _ in learned if column.name not in left_out)
        return cls(used, left_out, tuple(names), origin.width, origin.target, origin.encoding, tuple(origin.spans))

    @classmethod
    def of_array(cls, width: int) -> Self:
        """Return the schema of a model that was trained on an array: numbers, by position."""
        return cls(tuple(Column(position, "number") for position in range(width)), inputs=tuple(range(width)))

    def apply(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns in use as float64, categories of normalised text, and `datetime64[us]`.

        Columns are matched by name, and others are ignored. A row comes out the same alone as among many.
        """
        origin, given = Origin.of(frame), [series for _, series in frame.items()]
        if origin.encoding and self.encoding not in (None, origin.encoding):
            message = f"The table was read as {origin.encoding}, and the training table as {self.encoding}."
            warnings.warn(f"{message} If its text is garbled, read it with that encoding.", TableWarning, stacklevel=2)
        one_short = origin.width == len(self.spans) - 1 and frame.columns.tolist() == list(range(len(self.spans) - 1))
        if one_short and self.target is not None and len(frame):
            check_target_is_absent(frame, self.spans, self.target, self.names)
        found = [given[position] for position in self.locate(frame.columns.tolist(), origin.width)]
        parts = [(c, series, origin.spelling(series.name)) for c, series in zip(self.columns, found, strict=True)]
        resaved = any({c.convention, s.convention} == {".", ","} and not s.assumed for c, _, s in parts)
        clean = {column.name: column.read(series, spelling, resaved) for column, series, spelling in parts}
        return pd.DataFrame(clean, index=frame.index, copy=False)

    def locate(self, present: Sequence[Hashable], width: int | None = None) -> list[int]:
        """Return where each column in use is among those `present`, which come from a file `width` wide."""
        numbered = all(isinstance(name, int) for name in present)
        by_position = all(isinstance(name, int) for name in self.inputs)
        if numbered and by_position and list(present) == list(range(len(present))):
            present = self._renumber(len(present), width)
        elif not numbered and not self.width and self.inputs == tuple(range(len(present))):
            present = self.inputs  # trained on an array
        found = match_names(self.names, present)
        if missing := [name for name in self.names if name not in found]:
            hint = f"Its columns are {listed(present, 12)}."
            if numbered and not by_position:
                hint = "It has no header, and the model finds its columns by name."
            elif by_position and not numbered:
                hint = "The model was trained with no header: if this table has none either, pass --no-header."
            noun = "column" if len(missing) == 1 else "columns"
            raise ValueError(f"The table lacks the {noun} {listed(missing, 12)}, which the model needs. {hint}")
        return [found[name] for name in self.names]

    def _renumber(self, count: int, width: int | None) -> Sequence[Hashable]:
        """Return the training positions of a new table's columns, which may lack the target."""
        if count == len(self.inputs) and set(self.inputs) != set(range(count)):
            return self.inputs
        if not width or not self.width or width >= self.width or count > width:
            return range(count)
        if self.target is not None and width == self.width - 1:
            return [position for position in range(self.width) if position != self.target][:count]
        # The absent columns must be the last ones: an unknown target is taken to be last only if that column is unused.
        last_unused = self.target is None and width == self.width - 1 and width not in self.inputs
        if self.inputs != tuple(range(len(self.inputs))) and not last_unused:
            raise ValueError(
                f"The table has {width} columns and no header, and the training table had {self.width}. "
                "Give it the same columns, with an empty one where there is no value."
            )
        return range(count)

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as plain JSON values."""
        columns = [
            {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(column).items()}
            for column in self.columns
        ]
        left_out = [list(item) for item in self.left_out.items()]
        lists = {"columns": columns, "left_out": left_out, "inputs": list(self.inputs), "spans": list(self.spans)}
        return vars(self) | lists

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Rebuild a schema from `to_dict`, refusing one that is incomplete or inconsistent."""
        try:
            columns = tuple(Column(**_with_tuples(item)) for item in content["columns"])
            inputs, width, target = tuple(content["inputs"]), content["width"], content["target"]
            spans = tuple(list(map(float, ends)) for ends in content.get("spans", ()))
            schema = cls(columns, dict(content["left_out"]), inputs, width, target, content.get("encoding"), spans)
            sound = (
                columns
                and all(isinstance(name, str | int) for name in inputs)
                and sorted(map(repr, [*schema.names, *schema.left_out])) == sorted(map(repr, set(inputs)))
                and isinstance(width, int | None)
                and isinstance(target, int | None)
                and all(len(ends) in (0, 2) for ends in spans)
                and (not spans or target in range(len(spans)))
                and isinstance(schema.encoding, str | None)
            )
            check_width(width or 0)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"The description of the columns is damaged ({error!r}).") from error
        if not sound:
            raise ValueError("The description of the columns is damaged: its names do not agree.")
        return schema


def _with_tuples(item: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in item.items()}
