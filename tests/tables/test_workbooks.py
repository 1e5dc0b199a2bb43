"""Each format of workbook gives the same table. LibreOffice saved those in `workbooks/`; it cannot save xlsb."""

import io
import struct
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from downslope.tables import read, read_table
from downslope.tables.reading import workbook

SAVED = Path(__file__).with_name("workbooks")
DAYS = [0.25, 1.0, 1.25, 2.5, 0.5, 61.5]


@pytest.mark.parametrize("name", ["shifts.xls", "shifts.ods"])
def test_older_and_open_formats_keep_their_types_and_merged_cells(name):
    assert read(SAVED / name).frame.to_dict("list") == {
        "site": ["hill"] * 3 + ["dune"] * 3,
        "clock": list(map(timedelta, DAYS)),
        "elapsed": list(map(timedelta, DAYS)),
        "day": [datetime(2024, 1, i + 1, 6 * (i % 2)) for i in range(6)],
        "share": [0.125 * i for i in range(6)],
        "code": [f"00{i}" for i in range(6)],
        "pay": pytest.approx([1.234 + i for i in range(6)]),
    }


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
@pytest.mark.parametrize("days", [DAYS, [1.25, 2.0, 3.5], [0.5, 45.25, 400.0]])
def test_durations_in_a_clocks_format_are_not_dates(tmp_path, epoch, days):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.append(["n", "worked"])
    for row, length in enumerate(days, 2):
        book.active.append([row, length])
        book.active.cell(row, 2).number_format = "h:mm:ss"
    book.save(tmp_path / "table.xlsx")
    assert read_table(tmp_path / "table.xlsx")["worked"].tolist() == list(map(timedelta, days))


@pytest.mark.parametrize(
    "dates",
    [
        [date(1900, 1, 5), date(1900, 6, 1)],
        [datetime(1900, 1, 1, 6), datetime(2024, 1, 1, 6)],
        [datetime(1904, 7, 1, 9), datetime(1904, 7, 2, 15)],
    ],
)
def test_early_dates_stay_dates(save_sheet, dates):
    read_back = read_table(save_sheet([["n", "day"], *enumerate(dates)]))["day"].tolist()
    assert read_back == [day if isinstance(day, datetime) else datetime.combine(day, time()) for day in dates]


def xlsb(cells):
    """Return a workbook with numbers and text at these rows and columns, after [MS-XLSB]."""

    def record(kind, content=b""):
        return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(content)]) + content

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    rows = b""
    for (row, column), value in cells.items():
        kind, content = (6, text(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
        rows += record(0, struct.pack("<I13x", row)) + record(kind, struct.pack("<I4x", column) + content)
    listed = record(143) + record(156, bytes(8) + text("rId1") + text("Data")) + record(144)
    link = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{}</Relationships>'
    links = links.format('<Relationship Id="rId1" Type="' + link + '/{}" Target="{}"/>')
    parts = {
        "[Content_Types].xml": "<Types/>",
        "_rels/.rels": links.format("officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": links.format("worksheet", "worksheets/sheet1.bin"),
        "xl/workbook.bin": record(131) + listed + record(132),
        "xl/worksheets/sheet1.bin": record(129)
        + record(148, bytes(16))
        + record(145)
        + rows
        + record(146)
        + record(130),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


CELLS = {(0, 0): "shop", (0, 1): "price", (1, 0): "North", (1, 1): 1.234, (2, 0): "South", (2, 1): 7}


def test_xlsb_is_read(save):
    assert read_table(save(xlsb(CELLS))).to_dict("list") == {"shop": ["North", "South"], "price": [1.234, 7]}


def test_a_sparse_xlsb_sheet_is_refused(save):
    with pytest.raises(ValueError, match="reaches row 65,000 and column 256 with only 7 cells"):
        read_table(save(xlsb(CELLS | {(64_999, 255): "x"})))


@pytest.mark.parametrize("name", ["far.xls", "far.ods"])
def test_sparse_sheets_of_other_formats_are_refused(name, monkeypatch):
    if name == "far.ods":
        monkeypatch.delattr(workbook, "CalamineWorkbook")  # which would load it
    with pytest.raises(ValueError, match="reaches row 65,000 and column 256 with only 5 cells"):
        read_table(SAVED / name)
