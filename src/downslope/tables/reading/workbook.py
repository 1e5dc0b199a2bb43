"""A workbook's sheet to a grid of cells."""

import io
import re
import zipfile
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from downslope.notes import Fix
from downslope.tables.cells.series import cell_text
from downslope.tables.guesses import Corrections, Log
from downslope.tables.names import name_key
from downslope.tables.reading.grid import Grid
from downslope.tables.reading.outlines import OdsOutlines, Outline, Place, excel_outline
from downslope.tables.wording import listed

_ODS_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d?)M(\d\d?(?:\.\d+)?)S")
# Day 0 of Excel's two calendars. The first counts a 29 February 1900 that never was.
_DAY_ZERO = {1900: datetime(1899, 12, 31), 1904: datetime(1904, 1, 1)}
_AFTER_FALSE_LEAP_DAY = datetime(1900, 3, 1)


def read_sheet(data: bytes, corrections: Corrections, log: Log) -> Grid:
    """Return the sheet that was asked for, or else the largest visible one."""
    archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None  # xls is not zipped
    ods = OdsOutlines(archive) if archive and "content.xml" in archive.namelist() else {}
    for name, outline in ods.items():  # opening an ods file loads every sheet
        outline.check(name)
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names, wanted = book.sheet_names, _wanted_sheets(book, corrections.sheet)
    if archive:
        for name in wanted:
            excel_outline(archive, names.index(name)).check(name)

    sheets = [book.get_sheet_by_name(name, load_merged_cells=not ods) for name in wanted]
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    log.guess("sheet", sheet.name + (f", of {listed(names)}" if len(names) > 1 else ""), "sheet")
    if sheet.end is None:
        raise ValueError(f"the sheet {sheet.name!r} is empty.")
    if others := [other.name for other in sheets if other.height and other is not sheet]:
        log.note("left out", f"Read the sheet {sheet.name!r}, not {listed(others)}.", fix=Fix("For another", "sheet"))

    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    if not archive:  # an xls sheet is small enough to load before it is measured
        filled = sum(len(row) - row.count("") for row in rows)
        Outline(len(rows), len(rows[0]), filled).check(sheet.name)
    for first, last in ods[sheet.name].merged if ods else sheet.merged_cell_ranges:
        _spread(rows, first, last)
    columns = [_with_durations(cells, bool(ods)) for cells in zip(*rows, strict=True)]
    text = {str(i): pa.array(map(cell_text, cells), pa.large_string()) for i, cells in enumerate(columns)}
    return Grid(pa.table(text), values=columns)


def _wanted_sheets(book: CalamineWorkbook, asked: str | int | None) -> list[str]:
    names = book.sheet_names
    if asked is None:
        return [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible] or names
    known = {str(position): name for position, name in enumerate(names)} | {name_key(name): name for name in names}
    if name_key(asked) not in known:
        raise ValueError(f"it has no sheet {asked!r}. Its sheets are {listed(names, 20)}.")
    return [known[name_key(asked)]]


def _spread(rows: list[list[Any]], first: Place, last: Place) -> None:
    """Copy a merged cell to the cells that it covers, but leave a title across its row as one cell."""
    (top, left), (bottom, right) = first, last
    if top >= len(rows) or left >= len(rows[top]):
        return
    is_title = sum(cell != "" for cell in rows[top]) <= right - left
    covered = slice(left, left + 1 if is_title else right + 1)
    for row in rows[top : bottom + 1]:
        row[covered] = [rows[top][left]] * len(row[covered])


def _with_durations(cells: Sequence[Any], ods: bool) -> Sequence[Any]:
    """Return a column with all its times as durations, if any lasts a day.

    calamine gives those of ods as text, and those in the format h:mm:ss as dates at the start of the calendar.
    """
    if ods:
        cells = list(map(_from_ods, cells))
    types = set(map(type, cells))
    zero = _day_zero(cells) if not ods and types & {time, datetime} else None
    return [_as_duration(cell, zero) for cell in cells] if zero or timedelta in types else cells


def _from_ods(cell: Any) -> Any:
    if not (isinstance(cell, str) and (match := _ODS_DURATION.fullmatch(cell))):
        return cell
    sign, hours, minutes, seconds = match.groups()
    length = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return -length if sign else length


def _day_zero(cells: Sequence[Any]) -> datetime | None:
    """Return the start of a calendar, if a column's dates begin in its first weeks and end in its first years."""
    days = [cell.toordinal() for cell in cells if isinstance(cell, date)]
    has_hours = any(isinstance(cell, time) for cell in cells)
    for year, zero in _DAY_ZERO.items() if days else ():
        first, last = date.fromordinal(min(days)), date.fromordinal(max(days))
        if first.year == year and (has_hours or first.month == 1) and last.year < year + 4:
            return zero
    return None


def _as_duration(cell: Any, zero: datetime | None) -> Any:
    if isinstance(cell, time):
        return datetime.combine(date.min, cell) - datetime.min
    if not (zero and isinstance(cell, date)):
        return cell
    moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    return moment - zero + timedelta(days=zero < _AFTER_FALSE_LEAP_DAY <= moment)
