"""Delimited text to a grid of cells."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, tee, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from downslope.notes import Fix, refusal
from downslope.tables.guesses import Corrections, Log
from downslope.tables.limits import check_size, check_width
from downslope.tables.reading.grid import Grid

# In order of preference: a comma inside a cell is much commoner than a tab or a semicolon.
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_MARKUP = rb'(?i)\s*(<\?xml|<!doctype|<!--|<html|<table|\[?\s*\{\s*"[^"]*"\s*:)'
_SPACED = rb"\d[ \t]+(?!\d+:)[-\d.]"  # two numbers, rather than a date and its time
_COMMENT = re.compile(r"#( |$)|(Source|Note)s?:")
_NO_QUOTES = Fix("If quotes are plain text", "quote", "none")
_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 2**21

csv.field_size_limit(2**31 - 1)


def read_text(data: bytes, corrections: Corrections, log: Log, expected: str | None) -> Grid:
    """Return every row's cells, with nulls where a row ends early. The encoding is Unicode or the `expected` one."""
    data, encoding = _to_utf8(data, corrections.encoding, expected)
    if re.match(_MARKUP, data):
        raise ValueError("it holds HTML, XML or JSON. Save the table as CSV, a workbook or Parquet.")
    skip, given = corrections.skip or 0, corrections.separator
    quote = None if corrections.quote == "none" else corrections.quote
    separator = {"tab": "\t", "space": " "}.get(given, given) if given else _find_separator(data, quote, skip)
    log.guess("encoding", encoding, "encoding")
    log.guess("separator", _SEPARATORS.get(separator, separator.strip() or "space"), "separator")

    dialect = _Dialect(separator, quote)
    if quote == '"' and b"\\" in data and b'\\"' in data and not dialect.is_valid(dialect.lines(data)):
        data = re.sub(rb'\\(["\\])', lambda match: b'""' if match[1] == b'"' else b"\\", data)
    lengths = [len(row) for row in dialect.sample(data, skip)] or [1]
    usual = _commonest(lengths)[0]
    width = max(usual, *lengths[: lengths.index(usual) + 1])  # a header may be longer than most rows
    check_width(width)
    # Titles are ragged, so the top of a file is split with care. The rest is usually regular.
    top = b"".join(islice(io.BytesIO(data), skip + _SAMPLE_ROWS))
    closed = not quote or top.count(quote.encode()) % 2 == 0
    rest = _split_quickly(data, len(top), dialect, width) if closed else None
    cells = _as_table(_checked_rows(data if rest is None else top, dialect, width, skip, log), width)
    legacy = None if encoding.lower().startswith(("utf", "ascii")) else encoding
    return Grid(cells if rest is None else pa.concat_tables([cells, rest]), separator, legacy)


def _to_utf8(data: bytes, given: str | None, expected: str | None) -> tuple[bytes, str]:
    if not given and data.isascii() and b"\0" not in data and b"\x1b" not in data:  # unlike UTF-16 and ISO 2022
        return data, "ascii"
    import chardet  # slow to import

    # chardet tells legacy encodings apart by the first 16 kB, so it is not shown a long run of ASCII at the top.
    first_accent = int(np.argmax(np.frombuffer(data, np.uint8) > 127))
    among: dict[str, Any] = {"include_encodings": [expected, *_UNICODE]} if expected else {}
    encoding = given or chardet.detect(data[first_accent // 1024 * 1024 :], max_bytes=len(data), **among)["encoding"]
    if encoding is None:
        raise refusal("it is not text, a workbook or Parquet.", Fix("If it is text", "encoding"))
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise refusal(f"it cannot be read as {encoding} ({error}).", Fix("To name another", "encoding")) from error
    return text.removeprefix("\ufeff").replace("\0", "").encode() or b"\n", encoding


class _Dialect(NamedTuple):
    separator: str
    quote: str | None

    def lines(self, data: bytes) -> Iterator[str]:
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="ignore", newline="")
        return (line.replace("\t", " ").strip() for line in lines) if self.separator == " " else lines

    def rows(self, lines: Iterable[str], strict: bool = False) -> Any:
        quoting = {"quotechar": self.quote} if self.quote else {"quoting": csv.QUOTE_NONE}
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict, **quoting)

    def is_valid(self, lines: Iterable[str]) -> bool:
        """Whether every quote that opens a cell is closed at the end of a cell."""
        with suppress(csv.Error):
            deque(self.rows(lines, strict=True), maxlen=0)
            return True
        return False

    def sample(self, data: bytes, skip: int) -> list[list[str]]:
        rows = islice(self.rows(self.lines(data[:_SAMPLE_BYTES])), skip, None)
        sample = list(islice(filter(_has_content, rows), _SAMPLE_ROWS))
        return [row for row in sample if not _is_comment(row)] or sample


def _has_content(row: list[str]) -> bool:
    return any(map(str.strip, row))


def _is_comment(row: list[str]) -> bool:
    return bool(_COMMENT.match(row[0]))


def _commonest(lengths: list[int]) -> tuple[int, int]:
    return max(Counter(lengths).items(), key=lambda item: item[::-1])


def _find_separator(data: bytes, quote: str | None, skip: int) -> str:
    """Return the separator that splits the most rows into the same number of cells."""
    head = data[:_SAMPLE_BYTES]
    if hint := re.match(rb"sep=([ -~\t])[\r\n]", head):
        return hint[1].decode()

    def agreement(separator: str) -> float:
        if separator != " " and separator.encode() not in head:
            return 0
        lengths = [len(row) for row in _Dialect(separator, quote).sample(head, skip)]
        split = [length for length in lengths if length > 1]
        share = _commonest(split)[1] / len(lengths) if split else 0
        return share if share > 0.5 or lengths[:1] != [1] else 0  # or one column has the sign in some of its cells

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    # Spaces also occur inside text, so they count only between numbers. Aligned columns may mix in tabs.
    aligned = best == "\t" and re.search(rb"\d  +[-\d.]", head)
    doubled = best == "\t" and re.search(rb"\d\t\t+[-\d.]", head) and scores[best] < agreement(" ") == 1
    if (aligned or doubled or scores[best] <= 0.5) and agreement(" ") > 0.8 and re.search(_SPACED, head):
        return " "
    return best if scores[best] > 0.2 else ","


def _split_quickly(data: bytes, start: int, dialect: _Dialect, width: int) -> pa.Table | None:
    """Split the lines from byte `start` if each is one full row, or else return None."""
    separator, quote = dialect.separator, dialect.quote
    if separator == " " or not f"{separator}{quote}".isascii():
        return None
    if quote and quote.encode() in data and f"{separator} {quote}".encode() in data:
        return None  # Arrow does not see a quote that follows a space
    names = list(map(str, range(width)))
    try:
        grid = pyarrow.csv.read_csv(
            pa.BufferReader(memoryview(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**23),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote or False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    ending = len(data[-99:]) - len(data[-99:].rstrip(b"\r\n"))
    return grid if len(grid) == data.count(b"\n", start, len(data) - ending) + 1 else None


def _as_table(rows: Iterator[list[str]], width: int) -> pa.Table:
    names, parts = list(map(str, range(width))), []
    while batch := list(islice(rows, 1 + 500_000 // width)):
        columns = zip_longest(names, *batch)  # the names pad every column out to the full width
        parts.append(pa.table({column[0]: pa.array(column[1:], pa.large_string()) for column in columns}))
    return pa.concat_tables(parts)


def _checked_rows(data: bytes, dialect: _Dialect, width: int, skip: int, log: Log) -> Iterator[list[str]]:
    """Yield rows of at most `width` cells, refusing any whose cells would land in the wrong columns."""
    check_size(8 * (width * data.count(b"\n") - len(data)))  # short rows are padded
    ahead, behind = tee(dialect.lines(data))
    reader, done = dialect.rows(ahead), 0
    for number, row in enumerate(reader, start=1):
        lines, done = list(islice(behind, reader.line_num - done)), reader.line_num
        if len(lines) > 1 and not dialect.is_valid(lines):
            raise refusal(f"a quote in row {number} is never closed, so it swallows the next lines.", _NO_QUOTES)
        cell_counts = {line.count(dialect.separator) + 1 for line in lines} if len(lines) > 1 else set()
        if width > 2 and cell_counts == {width}:
            log.note("quotes", f"A quoted cell in row {number} joins lines that look like rows.", fix=_NO_QUOTES)
        if len(row) > width and _is_comment(row):
            row = [dialect.separator.join(row)]
        if number > skip and _has_content(row[width:]):
            text = f"row {number} has {len(row)} cells where the table has {width}."
            fix = Fix(f"Put quotes around cells that hold {dialect.separator!r}. For another sign", "separator")
            raise refusal(text, fix)
        yield row[:width]
