"""A workbook's sheet to a grid of cells."""

import io
import re
import zipfile
from contextlib import suppress
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from downslope.notes import Fix
from downslope.tables.cells.series import cell_text
from downslope.tables.guesses import Corrections, Log
from downslope.tables.limits import check_size
from downslope.tables.names import name_key
from downslope.tables.reading.layout import Grid
from downslope.tables.wording import listed

_FILLED_CELL = re.compile(rb'c [^>]*?r="([A-Z]+)(\d+)"[^>/]*>\s*<(?!/)')
_MOST_EMPTY_CELLS = 10**7


def read_sheet(data: bytes, corrections: Corrections, log: Log) -> Grid:
    """Return the sheet that was asked for, or else the largest visible one."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names = book.sheet_names
    if corrections.sheet is None:
        wanted = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible] or names
    else:
        known = {str(position): name for position, name in enumerate(names)} | {name_key(n): n for n in names}
        if name_key(corrections.sheet) not in known:
            raise ValueError(f"it has no sheet {corrections.sheet!r}. Its sheets are {listed(names, 20)}.")
        wanted = [known[name_key(corrections.sheet)]]
    for name in wanted:
        # Only xlsx has such parts, and its writers number them in the order of the sheets.
        with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(io.BytesIO(data)) as archive:
            _check_extent(name, archive.read(f"xl/worksheets/sheet{names.index(name) + 1}.xml"))
    merges = b"opendocument" not in data[:200]  # calamine cannot see those of ods
    sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in wanted]
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    log.guess("sheet", sheet.name + (f", of {listed(names)}" if len(names) > 1 else ""), "--sheet")
    if not sheet.height:
        raise ValueError(f"the sheet {sheet.name!r} is empty.")
    if others := [other.name for other in sheets if other.height and other is not sheet]:
        log.note("left out", f"Read the sheet {sheet.name!r}, not {listed(others)}.", fix=Fix("For another", "sheet"))

    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for first, last in sheet.merged_cell_ranges if merges else ():
        _spread(rows, first, last)
    columns = list(zip(*rows, strict=True))
    text = {str(i): pa.array(map(cell_text, cells), pa.large_string()) for i, cells in enumerate(columns)}
    return Grid(pa.table(text), values=columns)


def _check_extent(name: str, xml: bytes) -> None:
    """Refuse a sheet by its farthest cells, since calamine makes room for all those before them."""
    cells = _FILLED_CELL.findall(xml) or [(b"A", b"1")]
    letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
    width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
    height = int(cells[-1][1])
    if width * height > max(_MOST_EMPTY_CELLS, 100 * len(cells)):
        raise ValueError(
            f"the sheet {name!r} reaches row {height:,} and column {letters.decode()} with only {len(cells):,} cells "
            f"filled, and the limit is {_MOST_EMPTY_CELLS:,} empty ones. Clear the cells that lie outside the table."
        )
    check_size(32 * width * height)  # the bytes of each cell


def _spread(rows: list[list[Any]], first: tuple[int, int], last: tuple[int, int]) -> None:
    """Copy a merged cell to the cells that it covers, but leave a title across its row as one cell."""
    (top, left), (bottom, right) = first, last
    if top >= len(rows) or left >= len(rows[top]):
        return
    is_title = sum(cell != "" for cell in rows[top]) <= right - left
    covered = slice(left, left + 1 if is_title else right + 1)
    for row in rows[top : bottom + 1]:
        row[covered] = [rows[top][left]] * len(row[covered])
