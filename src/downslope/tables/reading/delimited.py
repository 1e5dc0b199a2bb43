"""Delimited text to a grid of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from downslope.tables.guesses import Corrections, Log
from downslope.tables.limits import check_width

# In order of preference: a comma inside a cell is much commoner than a tab or a semicolon.
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 2**21


def to_utf8(data: bytes, corrections: Corrections, expected: str | None) -> tuple[bytes, str]:
    """Return a text file's content as UTF-8, and its encoding: Unicode or the `expected` one, if there is one."""
    candidates = [expected, *_UNICODE] if expected else None
    # chardet tells legacy encodings apart by the first 16 kB, so it is not shown a long run of ASCII at the top.
    start = int(np.argmax(np.frombuffer(data or b" ", np.uint8) > 127)) // 1024 * 1024
    encoding = (
        corrections.encoding
        or chardet.detect(
            data[start:], max_bytes=len(data), include_encodings=candidates, no_match_encoding=expected or "cp1252"
        )["encoding"]
    )
    if encoding is None:
        raise ValueError("it is not text, a workbook or Parquet. If it is text, pass --encoding.")
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it cannot be read as {encoding} ({error}). Pass the right --encoding.") from error
    return text.removeprefix("\ufeff").replace("\0", "").encode(), encoding


def split_cells(data: bytes, corrections: Corrections, log: Log) -> tuple[pa.Table, str]:
    """Return every row's cells as text, with nulls where a row ends early, and the separator."""
    head, skip = data[:_SAMPLE_BYTES], corrections.skip or 0
    quote = None if corrections.quote == "none" else corrections.quote
    given = corrections.separator
    separator = {"tab": "\t", "space": " "}.get(given, given) if given else _find_separator(head, quote, skip)
    log.guess("separator", _SEPARATORS.get(separator, separator.strip() or "space"), "--separator")

    dialect = _Dialect(separator, quote)
    lengths = [len(row) for row in dialect.sample(head, skip)] or [1]
    usual = _commonest(lengths)[0]
    width = max(usual, *lengths[: lengths.index(usual) + 1])  # a header may be longer than most rows
    check_width(width)
    # Titles are ragged, so the top of a file is split with care. The rest is usually regular.
    top = b"".join(islice(io.BytesIO(data), skip + _SAMPLE_ROWS))
    closed = not quote or top.count(quote.encode()) % 2 == 0
    if closed and (rest := _split_quickly(data, len(top), dialect, width)):
        return pa.concat_tables([_split_carefully(top, dialect, width, skip), rest]), separator
    return _split_carefully(data, dialect, width, skip), separator


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quote: str | None

    def rows(self, data: bytes) -> Iterator[list[str]]:
        lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="ignore", newline="")
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
        )

    def sample(self, head: bytes, skip: int) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # reading the whole file reports it, with its row
            rows.extend(islice(filter(_has_content, islice(self.rows(head), skip, None)), _SAMPLE_ROWS))
        return [row for row in rows if not _is_comment(row)] or rows


def _has_content(row: list[str]) -> bool:
    return any(map(str.strip, row))


def _is_comment(row: list[str]) -> bool:
    return row[0] == "#" or row[0].startswith("# ")


def _commonest(lengths: list[int]) -> tuple[int, int]:
    return max(Counter(lengths).items(), key=lambda item: item[::-1])


def _find_separator(head: bytes, quote: str | None, skip: int) -> str:
    """Return the separator that splits the most rows into the same number of cells."""
    if hint := re.match(rb"sep=([ -~\t])[\r\n]", head):
        return hint[1].decode()

    def agreement(separator: str) -> float:
        rows = _Dialect(separator, quote).sample(head, skip)
        split = [len(row) for row in rows if len(row) > 1]
        return _commonest(split)[1] / len(rows) if split else 0

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    # Spaces also occur inside text, so they count only between numbers. Aligned columns may mix in tabs.
    aligned = best == "\t" and re.search(rb"\d  +[-\d.]", head)
    doubled = best == "\t" and re.search(rb"\d\t\t+[-\d.]", head) and scores[best] < agreement(" ") == 1
    if (aligned or doubled or scores[best] <= 0.5) and agreement(" ") > 0.8 and re.search(rb"\d[ \t]+[-\d.]", head):
        return " "
    return best if scores[best] > 0.2 else ","


def _split_quickly(data: bytes, start: int, dialect: _Dialect, width: int) -> pa.Table | None:
    """Split the lines from byte `start` if each is one full row, or else return None."""
    separator, quote = dialect.separator, dialect.quote
    if separator == " " or not f"{separator}{quote}".isascii():
        return None
    if quote and quote.encode() in data and f"{separator} ".encode() in data and f" {quote}".encode() in data:
        return None  # Arrow does not see a quote that follows a space
    names = list(map(str, range(width)))
    try:
        grid = pyarrow.csv.read_csv(
            pa.BufferReader(memoryview(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**23),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote or False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(grid) != data.count(b"\n", start) + (not data.endswith(b"\n")):
        return None
    inside = grid.column(0)[:-1]  # the usual file has no empty line but the last, and is not searched
    return _without_cells(grid, _empty_lines(data, start)) if pc.any(pc.equal(inside, "")).as_py() else grid


def _empty_lines(data: bytes, start: int) -> list[int]:
    """Return the numbers of the empty lines, counting from the one at byte `start`, which follows a line break."""
    lines, line = [], 0
    for match in re.compile(rb"\n(?=\r?\n)").finditer(data, start - 1):
        line += data.count(b"\n", start, match.end())
        start = match.end()
        lines.append(line)
    return lines


def _without_cells(grid: pa.Table, rows: list[int]) -> pa.Table:
    """Make these rows null. Arrow fills an empty line with empty cells, as if it held separators."""
    if not rows:
        return grid
    positions = np.arange(len(grid))
    return grid.take(pa.array(positions, mask=np.isin(positions, rows)))


def _split_carefully(data: bytes, dialect: _Dialect, width: int, skip: int) -> pa.Table:
    rows = _checked_rows(data, dialect, width, skip)
    names, parts = list(map(str, range(width))), []
    while batch := list(islice(rows, 1 + 500_000 // width)):
        columns = zip_longest(names, *batch)  # the names pad every column out to the full width
        parts.append(pa.table({column[0]: pa.array(column[1:], pa.large_string()) for column in columns}))
    return pa.concat_tables(parts)


def _checked_rows(data: bytes, dialect: _Dialect, width: int, skip: int) -> Iterator[list[str]]:
    """Yield rows of at most `width` cells, refusing any whose cells would land in the wrong columns."""
    separator, number = dialect.separator, 0
    unclosed = "a quote in row {} is never closed. Close it, or pass --quote none if quotes are plain text."
    try:
        for number, row in enumerate(dialect.rows(data), start=1):
            if len(row) > width and _is_comment(row):
                row = [separator.join(row)]
            if number > skip and _has_content(row[width:]):
                raise ValueError(
                    f"row {number} has {len(row)} cells where the table has {width}. "
                    f"Put quotes around cells that hold {separator!r}, or pass --separator or --skip."
                )
            if "\n" in "".join(row) and any(_holds_rows(cell, separator, width) for cell in row):
                raise ValueError(unclosed.format(number))
            yield row[:width]
    except csv.Error as error:
        raise ValueError(unclosed.format(number + 1)) from error


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Whether the lines inside a cell are rows of the table that a stray quote swallowed."""
    counts = [line.count(separator) for line in cell.splitlines()]
    if len(counts) < 2 or width < 3 or separator == " ":
        return False
    return all(count >= width - 1 for count in counts[1:-1] or counts[1:]) and counts[1] == width - 1
