"""Opening a file of any supported format."""

import bz2
import gzip
import io
import lzma
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError

from downslope.tables.cells.series import as_frame
from downslope.tables.guesses import Corrections, Log
from downslope.tables.limits import check_size, check_width
from downslope.tables.reading.delimited import read_text
from downslope.tables.reading.grid import Grid
from downslope.tables.reading.workbook import read_sheet
from downslope.tables.wording import listed

_DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\\(\xb5/\xfd": lambda file: pa.input_stream(file, compression="zstd"),
}
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_DAMAGE = OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException
_DAMAGE_TO_SHEETS = CalamineError, ExpatError, struct.error


def open_file(path: Path, corrections: Corrections, log: Log, encoding: str | None) -> Grid | pd.DataFrame:
    """Return a file's cells, or its frame if the format has names and types. The content tells the format."""
    check_size(path.stat().st_size)
    data = path.read_bytes() if path.is_file() else _read_to_limit(path.open("rb"))  # a pipe has no size
    try:
        data = _unpack(data)
        if data.startswith((_ZIP, _OLD_EXCEL)):
            return read_sheet(data, corrections, log)
        if data.startswith(_PARQUET):
            return _read_parquet(data)
    except (*_DAMAGE, *_DAMAGE_TO_SHEETS) as error:
        raise ValueError(f"it is damaged, locked or cut short ({error}). Save it again.") from error
    if not data or data.isspace():
        raise ValueError("it is empty.")
    return read_text(data, corrections, log, encoding)


def _unpack(data: bytes) -> bytes:
    for magic, decompressor in _DECOMPRESSORS.items():
        if re.match(magic, data):
            return _read_to_limit(decompressor(io.BytesIO(data)))
    if not data.startswith(_ZIP):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX|\.DS_Store", name)]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            return data  # a workbook
        if len(names) != 1:
            raise ValueError(f"it holds several files ({listed(names)}). Unpack it, and name the table.")
        return archive.read(names[0])


def _read_to_limit(stream: io.BufferedIOBase) -> bytes:
    with stream, io.BytesIO() as content:
        while chunk := stream.read(2**24):
            check_size(content.tell() + len(chunk))
            content.write(chunk)
        return content.getvalue()


def _read_parquet(data: bytes) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile  # slow to import

    file = ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")  # nanoseconds end in 2262
    check_width(file.metadata.num_columns)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    check_size(size)
    # A text that is stored once for many rows unpacks to more than the file admits.
    shared = list({c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY" and c.has_dictionary_page})
    for batch in ParquetFile(pa.BufferReader(data), read_dictionary=shared).iter_batches(columns=shared):
        size += sum(map(_unpacked_size, batch.columns))
        check_size(size)
    frame = as_frame(file.read())
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(named) if named else frame


def _unpacked_size(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_nested(array.type):
        return sum(map(_unpacked_size, array.flatten() if pa.types.is_struct(array.type) else [array.values]))
    return array.nbytes
