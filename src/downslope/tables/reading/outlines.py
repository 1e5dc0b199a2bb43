"""How far a sheet reaches, found without loading it: calamine makes room for every cell up to the farthest."""

import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from downslope.tables.limits import check_size

Place = tuple[int, int]  # a row and a column, from 0

_MOST_EMPTY_CELLS = 10**7
_CELL_BYTES = 32
_XLSX_CELL = re.compile(rb'c [^>]*?r="([A-Z]+)(\d+)"[^>/]*>\s*<(?!/)')
_XLSB_ROW, _XLSB_CELLS = 0, range(2, 12)  # kinds of record, in [MS-XLSB] 2.3.2


@dataclass
class Outline:
    """The rows and columns up to a sheet's farthest filled cells, and how many are filled."""

    height: int = 0
    width: int = 0
    filled: int = 0
    merged: list[tuple[Place, Place]] = field(default_factory=list)  # only of ods, where calamine cannot see them

    def check(self, name: str) -> None:
        """Refuse a sheet that is too large, or nearly all empty."""
        cells = self.height * self.width
        if cells > max(_MOST_EMPTY_CELLS, 100 * self.filled):
            raise ValueError(
                f"the sheet {name!r} reaches row {self.height:,} and column {self.width:,} with only {self.filled:,} "
                f"cells filled, and the limit is {_MOST_EMPTY_CELLS:,} empty ones. "
                "Clear the cells that lie outside the table."
            )
        check_size(_CELL_BYTES * cells)


def excel_outline(archive: zipfile.ZipFile, position: int) -> Outline:
    """Measure a sheet of xlsx or xlsb, whose writers number the parts in the order of the sheets."""
    for suffix, measure in (("xml", _of_xlsx), ("bin", _of_xlsb)):
        if (part := f"xl/worksheets/sheet{position + 1}.{suffix}") in archive.namelist():
            return measure(archive.read(part))
    return Outline()


def _of_xlsx(xml: bytes) -> Outline:
    cells = _XLSX_CELL.findall(xml)
    if not cells:
        return Outline()
    letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
    width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))
    return Outline(int(cells[-1][1]), width, len(cells))


def _of_xlsb(data: bytes) -> Outline:
    outline, row = Outline(), 0
    for kind, start in _records(data):
        if kind == _XLSB_ROW:
            [row] = struct.unpack_from("<I", data, start)
        elif kind in _XLSB_CELLS:
            [column] = struct.unpack_from("<I", data, start)
            outline.height, outline.width = row + 1, max(outline.width, column + 1)
            outline.filled += 1
    return outline


def _records(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield each record's kind, and where its content starts."""
    position = 0
    while position < len(data):
        kind, position = _varint(data, position)
        size, position = _varint(data, position)
        yield kind, position
        position += size


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Return a number that has seven bits in each byte, and the position after it."""
    number = 0
    for count, byte in enumerate(data[start : start + 4]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, start + count + 1
    raise EOFError("a sheet ends within a record")


class OdsOutlines(dict[str, Outline]):
    """The outline of each sheet of an ods file, in which one element may stand for a run of equal rows or cells."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._sheet, self._rows, self._column = Outline(), range(0), 0
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        parser.Parse(archive.read("content.xml"), True)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("table:table-cell", "table:covered-table-cell"):
            self._add_cells(attributes)
        elif tag == "table:table-row":
            top, count = self._rows.stop, int(attributes.get("table:number-rows-repeated", 1))
            self._rows, self._column = range(top, top + count), 0
        elif tag == "table:table":
            self._sheet = self[attributes.get("table:name", "")] = Outline()
            self._rows = range(0)

    def _add_cells(self, attributes: dict[str, str]) -> None:
        sheet, top, left = self._sheet, self._rows.start, self._column
        count = int(attributes.get("table:number-columns-repeated", 1))
        self._column += count
        if "office:value-type" not in attributes:
            return
        sheet.height, sheet.width = self._rows.stop, max(sheet.width, self._column)
        sheet.filled += count * len(self._rows)
        down = int(attributes.get("table:number-rows-spanned", 1))
        across = int(attributes.get("table:number-columns-spanned", 1))
        if down * across > 1:
            sheet.merged.append(((top, left), (top + down - 1, left + across - 1)))
