"""Finding the table in a grid: its header and its columns' names, and the titles and blank rows around it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from downslope.notes import Fix, refusal
from downslope.tables.guesses import Corrections, Log
from downslope.tables.reading.grid import SAMPLE_ROWS, Selection, set_apart
from downslope.tables.reading.remarks import NO_DIVIDERS, cut_remarks
from downslope.tables.reading.rows import Row, Sample, find_header, is_value, is_word, joined
from downslope.tables.schema.schema import Schema
from downslope.tables.wording import counted, listed

_AROUND_NAMES = '\ufeff"'  # joined files keep their byte-order marks
_FEW_ROWS = 6  # in which a row of text cannot be told from a header


class Layout:
    """Where the table lies in a grid. For a `trained` model, which answers row for row, no row is guessed away."""

    positions: dict[Hashable, int]  # of each column in the grid, by name
    subheader: Sequence[str] = ()  # the cells of the header's rows below its first
    dividers = NO_DIVIDERS

    def __init__(self, cells: pa.Table, corrections: Corrections, log: Log, trained: Schema | None) -> None:
        self._corrections, self._log, self._trained = corrections, log, trained
        self.table = table = Selection(cells, corrections.skip or 0, log, strict=bool(trained))
        blank = table.blank(table.rows)
        table.remove(blank)
        if not len(table.rows):
            raise ValueError("it has no rows.")
        head = table.sample(table.rows[:SAMPLE_ROWS])
        header = find_header(head, corrections, trained.names if trained else ())
        self.has_header = header is not None
        short_header = header and not table.columns[-1][int(table.rows[header.start])].is_valid
        top = self._cut_header(head, header) if header else self._cut_titles(head)
        if corrections.footer:
            table.rows = table.rows[: -corrections.footer]
        elif corrections.footer is None and len(table.rows):
            self.dividers = cut_remarks(table, head, expects_titles=not trained or trained.sections)
        if not len(table.rows):
            raise refusal("it has a header but no rows.", Fix("If that line is a row", "header", False))
        self.positions = self._named(joined(head.rows[header]), bool(short_header)) if header else self._numbered()
        self._note_short_rows()
        if trained:
            self._keep_empty_rows(blank[blank >= top])

    def _cut_titles(self, head: Sample) -> int:
        """Leave out the remarks above a table with no header, and return the row where it starts."""
        table = self.table
        self._log.guess("header", "none, so columns go by position from 0", "header", True)
        remarks = map(head.is_remark, head.rows, set_apart(table.rows[:SAMPLE_ROWS])[1:])
        titles = len(list(takewhile(bool, remarks))) if self._corrections.skip is None else 0
        table.leave_out(table.rows[:titles], "a title", Fix("If it is data", "skip", 0))
        return table.rows[0] if titles else 0

    def _cut_header(self, head: Sample, header: slice) -> int:
        """Leave out the header with its titles, units and repeats, and return the row where the data start."""
        table, given = self.table, self._corrections.header
        rows, names = table.rows, joined(head.rows[header])
        is_subheader = partial(head.is_subheader, known=self._trained.subheader if self._trained else None)
        below = [] if given else head.rows[header.stop : -1]
        end = header.stop + len(list(takewhile(is_subheader, below)))
        self._log.guess("header", f"row {listed((rows[header] + 1).tolist())}", "header", False)
        could_be_data = all(map(is_value, names)) or (len(rows) <= _FEW_ROWS and not head.values)
        if could_be_data and not (given or self._trained):
            text = f"Row {rows[header.start] + 1} is taken for the header, though it could be data: {listed(names)}."
            self._log.note("header", text, fix=Fix("If it is", "header", False))
        table.leave_out(rows[: header.start], "a title", Fix("To say where the table starts", "skip"))
        table.leave_out(rows[header.stop : end], "units or more header", Fix("If it is data", "header", True))
        table.remove(rows[header])
        for row in head.rows[header.start : end]:
            self._cut_repeats(row, names_values=any(is_word(row[i]) for i in head.values))
        self.subheader = sorted({cell for row in head.rows[header.start + 1 : end] for cell in row if cell})
        return rows[end - 1]

    def _cut_repeats(self, header: Row, names_values: bool) -> None:
        """Leave out the headers of joined files, and refuse them if their columns differ in order."""
        table, names = self.table, _as_names(header)
        known = pa.array(names, pa.large_string())

        def are_names(_: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
            return pc.is_in(pc.utf8_lower(pc.utf8_trim(cells, _AROUND_NAMES)), known)

        rows = table.where(table.rows, are_names)
        found = list(map(_as_names, table.cells(rows))) if len(rows) else []
        for row, cells in zip(rows, found, strict=True):
            if names_values and cells != names and sorted(cells) == sorted(names):
                text = f"row {row + 1} repeats the header in another order, so the columns below it do not line up."
                raise ValueError(f"{text} Save each part as a file of its own.")
        table.leave_out(rows[[cells == names for cells in found]], "the header repeated")

    def _keep_empty_rows(self, blank: np.ndarray) -> None:
        """Put back the blank rows that have cells, but not those between sections, or a run of them at the end."""
        table, blank = self.table, np.setdiff1d(blank, self.dividers.spacers)
        if len(table.columns) > 1:
            blank = blank[table.reaches(1, blank)]
        first_column, after = table.columns[0], table.rows[-1] + 1
        one_follows = after == len(first_column) - 1 and first_column[-1].is_valid
        kept = blank[blank < after + one_follows]
        if len(kept):
            text = f"Kept {counted(len(kept), 'row')} with only empty cells (row {listed((kept + 1).tolist())})."
            self._log.note("empty rows", text)
            table.rows = np.union1d(table.rows, kept)

    def _numbered(self) -> dict[Hashable, int]:
        """Number the columns, without the empty ones that spreadsheets leave at the end."""
        table, width = self.table, len(self.table.columns)
        while not self._trained and len(table.rows) >= 10 and not table.count_filled(width - 1):
            width -= 1
        return {position: position for position in range(width)}

    def _named(self, header: Row, is_short: bool) -> dict[Hashable, int]:
        """Name the columns as pandas would, without those that have neither a name nor a cell."""
        table = self.table
        if is_short and all(header[:-1]) and table.count_filled(-1) > len(table.rows) / 2:
            header = ["", *header[:-1]]  # R writes no name above its row names
            self._log.note("header", "The header is one cell short, so the first column is taken to have no name.")
        named: dict[Hashable, int] = {}
        given, copies = set(header), Counter[str]()
        for position, cell in enumerate(header):
            if cell or table.count_filled(position):
                name = base = " ".join(cell.split()) or f"Unnamed: {position}"
                while name in named or (name != base and name in given):
                    copies[base] += 1
                    name = f"{base}.{copies[base]}"
                named[name] = position
        return named

    def _note_short_rows(self) -> None:
        last = self.table.column(max(self.positions.values()))
        if last.null_count:
            short = (self.table.rows[last.is_null().to_numpy()] + 1).tolist()
            where = f"Too few cells in {counted(len(short), 'row')} (row {listed(short)}), so the last ones are blank."
            self._log.note("short rows", f"{where} Check that none is missing in between, and the file is whole.")


def _as_names(row: Row) -> Row:
    return [cell.strip(_AROUND_NAMES).lower() for cell in row]
