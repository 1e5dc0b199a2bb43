"""The types learned from a training table, applied to any later one."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from downslope.notes import Fix, refusal, warn
from downslope.tables.cells.column_types import Typist, typed
from downslope.tables.cells.labels import Labels
from downslope.tables.cells.numbers import numbers_among
from downslope.tables.cells.series import TEXT, plain
from downslope.tables.guesses import Log, Origin
from downslope.tables.limits import check_width
from downslope.tables.names import match_names
from downslope.tables.schema.alignment import SAME_COLUMNS, check_target_is_absent
from downslope.tables.schema.column import Column
from downslope.tables.schema.learning import learn_column
from downslope.tables.threads import map_on_threads, readers_for
from downslope.tables.wording import listed

_FOR_WANT_OF_ROWS = ("constant", "text that never recurs")
_BLANK = ("constant", "empty")


@dataclass(frozen=True)
class Schema:
    """The kind and format of each column that a model uses."""

    columns: tuple[Column, ...]
    left_out: dict[Hashable, str] = field(default_factory=dict)  # why each other column is not used
    inputs: tuple[Hashable, ...] = ()  # the names of all the training frame's columns, in order
    # Of the training file, as in `Origin`. A few new rows are too little to guess these from.
    width: int | None = None
    target: int | None = None
    encoding: str | None = None
    spans: Sequence[list[float]] = ()
    subheader: Sequence[str] | None = None
    sections: bool = False

    @property
    def names(self) -> list[Hashable]:
        """The names of the columns in use."""
        return [column.name for column in self.columns]

    @classmethod
    def learn(cls, frame: pd.DataFrame, log: Log | None = None, keep_constant: bool = False) -> Self:
        """Learn from training rows, and `log` what is left out or merged.

        With `keep_constant`, more rows are to come, so no column is left out for its sameness or variety in these.
        """
        check_width(frame.shape[1])
        if frame.empty:
            raise ValueError(f"There is nothing to learn from: the table has the shape {frame.shape}.")
        names = [int(name) if isinstance(name, int | np.integer) else str(name) for name in frame.columns]
        if repeated := frame.columns[pd.Index(map(str, names)).duplicated()].tolist():
            raise ValueError(f"More than one column is named {listed(repeated)}. Give each its own name.")
        log = log or Log()
        frame = typed(frame.set_axis(names, axis=1), log)
        log.refuse("ambiguous")
        origin = Origin.of(frame)
        columns = dict(frame.items())
        learned = map_on_threads(lambda name: learn_column(name, columns[name], origin), names, readers_for(len(frame)))
        excused = _FOR_WANT_OF_ROWS if keep_constant else ()
        flaws = {column.name: flaw for column, flaw in learned if flaw and flaw not in excused}
        if len(flaws) == len(names):
            for name in (name for name in names if flaws[name] not in _BLANK):
                text = f"There is nothing to learn from: every column is left out, such as {name!r} as {flaws[name]}."
                raise refusal(text, Fix("To use it", "kinds", {name: "category"}))
            flaws = {}  # a few rows may be all alike, and a model needs some input
        used = tuple(column for column, _ in learned if column.name not in flaws)
        _note_losses([column for column, _ in learned], flaws, origin, log)
        return cls(
            columns=used,
            left_out=flaws,
            inputs=tuple(names),
            width=origin.width,
            target=origin.target,
            encoding=origin.encoding,
            spans=tuple(origin.spans),
            subheader=tuple(origin.subheader),
            sections=origin.sections,
        )

    @classmethod
    def of_array(cls, width: int) -> Self:
        """Return the schema of a model that was trained on an array: numbers, by position."""
        return cls(tuple(Column(position, "number") for position in range(width)), inputs=tuple(range(width)))

    def apply(self, frame: pd.DataFrame, log: Log | None = None) -> pd.DataFrame:
        """Return what `read` does, as a frame of float64, categories and `datetime64[us]`."""
        clean = dict(zip(self.names, self.read(frame, log), strict=True))
        for name in (column.name for column in self.columns if column.kind == "category"):
            codes, levels = clean[name]
            order = sorted(range(len(levels)), key=levels.__getitem__)
            ranks = np.append(np.argsort(order), -1)
            in_order = pd.Index([levels[place] for place in order], TEXT)
            clean[name] = pd.Categorical.from_codes(ranks[codes], in_order, validate=False)
        return pd.DataFrame(clean, index=frame.index, copy=False)

    def read(self, frame: pd.DataFrame, log: Log | None = None) -> list[np.ndarray | Labels]:
        """Return the clean values of each column in use. Notes go to the `log`, or else become warnings.

        Columns are matched by name, and others are ignored. A row comes out the same alone as among many.
        """
        origin, given, notes = Origin.of(frame), [series for _, series in frame.items()], log or Log()
        if origin.encoding and self.encoding not in (None, origin.encoding):
            text = f"The table was read as {origin.encoding}, and the training table as {self.encoding}."
            notes.note("encoding", text, fix=Fix("If its text is garbled", "encoding", self.encoding))
        if self.target is not None and origin.width == len(self.spans) - 1:
            check_target_is_absent(frame, self.spans, self.target, self.names, notes)
        found = [given[position] for position in self.locate(frame.columns.tolist(), origin.width)]
        spellings = [origin.spelling(series.name) for series in found]
        cells = {column.name: plain(series) for column, series in zip(self.columns, found, strict=True)}

        if unparsed := [column for column in self.columns if column.must_parse(cells[column.name])]:
            known = {str(column.name): column.spelling() for column in unparsed}
            origin = replace(origin, spellings=known, missing=(*origin.missing, *unparsed[0].gap_words))
            cells |= Typist(origin, notes).type_columns([cells[column.name].rename(column.name) for column in unparsed])
            notes.refuse("ambiguous")
            spellings = [known.get(str(name), spelling) for name, spelling in zip(cells, spellings, strict=True)]
        pairs = list(zip(self.columns, spellings, strict=True))
        resaved = any(column.is_contradicted_by(spelling) for column, spelling in pairs)
        clean = [column.read(cells[column.name], spelling, notes, resaved) for column, spelling in pairs]
        notes.refuse("unreadable")
        if log is None:
            warn(notes.notes)
        return clean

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
            text = f"The table lacks the column{'s' * (len(missing) > 1)} {listed(missing, 12)}, which the model needs."
            if by_position and not numbered:
                raise refusal(f"{text} The model was trained with no header.", Fix("If it has none", "header", False))
            found_as = "It has no header." if numbered and not by_position else f"It has {listed(present, 12)}."
            raise ValueError(f"{text} {found_as}")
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
            raise ValueError(f"The table has no header, and {width} columns of {self.width}, so {SAME_COLUMNS}")
        return range(count)

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as plain JSON values."""
        return asdict(self) | {"left_out": list(self.left_out.items())}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Rebuild a schema from `to_dict`, refusing one that is incomplete or inconsistent."""
        try:
            columns = tuple(Column(**_with_tuples(item)) for item in content["columns"])
            schema = replace(cls(**_with_tuples(content)), columns=columns, left_out=dict(content["left_out"]))
            sound = (
                columns
                and all(isinstance(name, str | int) for name in schema.inputs)
                and sorted(map(repr, [*schema.names, *schema.left_out])) == sorted(map(repr, set(schema.inputs)))
                and all(isinstance(number, int | None) for number in (schema.width, schema.target))
                and all(len(list(map(float, ends))) in (0, 2) for ends in schema.spans)
                and (not schema.spans or schema.target in range(len(schema.spans)))
                and all(isinstance(text, str) for text in (schema.encoding or "", *(schema.subheader or ())))
            )
            check_width(schema.width or 0)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"The description of the columns is damaged ({error!r}).") from error
        if not sound:
            raise ValueError("The description of the columns is damaged: its names do not agree.")
        return schema


def _note_losses(columns: list[Column], flaws: Mapping[Hashable, str], origin: Origin, log: Log) -> None:
    for flaw in dict.fromkeys(flaws.values()):
        left_out = [column for column in columns if flaws.get(column.name) == flaw]
        names = [column.name for column in left_out]
        fix = None if flaw in _BLANK else Fix("To use one", "kinds", {names[0]: left_out[0].kind})
        log.note("left out", f"Left out as {flaw}: {listed(names, 10)}.", *names, fix=fix)
    for code in sorted({code for column in columns for code in column.stand_ins} - {*numbers_among(origin.missing)}):
        names = [column.name for column in columns if code in column.stand_ins]
        fix = Fix("If it is a value", "not_missing", f"{code:.15g}")
        log.note("stand-in", f"{fix.value} stands in for a missing value in {listed(names)}.", *names, fix=fix)


def _with_tuples(item: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in item.items()}
