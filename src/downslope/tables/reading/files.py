"""Opening a file of any supported format."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from downslope.tables.guesses import Corrections, Log
from downslope.tables.limits import MAX_BYTES, check_width
from downslope.tables.names import name_key
from downslope.tables.reading.delimited import split_cells, to_utf8
from downslope.tables.wording import listed

_DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, compression="zstd"),
}
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    CalamineError,
    pa.ArrowException,
)
_TOO_LARGE = f"it holds more than {MAX_BYTES // 2**30} GiB, which is the limit. Split it, or take a sample."


@dataclass
class Grid:
    """Every cell of a text file or a sheet, as text."""

    cells: pa.Table
    separator: str | None = None
    encoding: str | None = None


def open_file(path: Path, corrections: Corrections, log: Log, encoding: str | None = None) -> Grid | pd.DataFrame:
    """Return a file's cells, or its frame if the format has names and types. The content tells the format."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(_TOO_LARGE)
    data = path.read_bytes()
    try:
        data = _unpack(data)
        if data.startswith((_ZIP, _OLD_EXCEL)):
            return Grid(_read_sheet(data, corrections, log))
        if data.startswith(_PARQUET):
            return _read_parquet(data)
    except (*_DAMAGE, RuntimeError) as error:
        raise ValueError(f"it is damaged, locked or cut short ({error}). Save it again.") from error
    if not data or data.isspace():
        raise ValueError("it is empty.")
    data, encoding = to_utf8(data, corrections, encoding)
    log.guess("encoding", encoding, "--encoding")
    if re.match(rb'\s*(<[?!]|<html|<table|\[?\s*\{\s*")', data, re.IGNORECASE):
        raise ValueError("it holds HTML, XML or JSON. Save the table as CSV, a workbook or Parquet.")
    return Grid(*split_cells(data or b"\n", corrections, log), encoding)


def _unpack(data: bytes) -> bytes:
    for magic, decompressor in _DECOMPRESSORS.items():
        if data.startswith(magic):
            return _read_to_limit(decompressor(io.BytesIO(data)))
    if not data.startswith(_ZIP):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(_TOO_LARGE)
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX|\.DS_Store", name)]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            return data  # a workbook
        if len(names) != 1:
            raise ValueError(f"it holds several files ({listed(names)}). Unpack it, and name the table.")
        return archive.read(names[0])


def _read_to_limit(stream: io.BufferedIOBase) -> bytes:
    with stream, io.BytesIO() as content:
        while chunk := stream.read(2**24):
            if content.tell() + len(chunk) > MAX_BYTES:
                raise ValueError(_TOO_LARGE)
            content.write(chunk)
        return content.getvalue()


def _read_parquet(data: bytes) -> pd.DataFrame:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    check_width(file.metadata.num_columns)
    frame = file.read().to_pandas(date_as_object=False)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def _read_sheet(data: bytes, corrections: Corrections, log: Log) -> pa.Table:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names, load = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
    if corrections.sheet is None:
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheet = max(map(load, visible or names), key=lambda s: s.height * s.width)
    else:
        known = {str(position): name for position, name in enumerate(names)}
        known |= {name_key(name): name for name in names}
        if name_key(corrections.sheet) not in known:
            raise ValueError(f"it has no sheet {corrections.sheet!r}. Its sheets are {listed(names, 20)}.")
        sheet = load(known[name_key(corrections.sheet)])
    log.guess("sheet", sheet.name + (f", of {listed(names)}" if len(names) > 1 else ""), "--sheet")
    if not sheet.height:
        raise ValueError(f"the sheet {sheet.name!r} is empty.")
    columns = zip(*sheet.to_python(skip_empty_area=False), strict=True)
    return pa.table({str(i): pa.array(map(_as_text, cells), pa.large_string()) for i, cells in enumerate(columns)})


def _as_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps a cell that is a number from passing for a count of thousands.
    return text + "0" if text[-4:-3] == "." else text
