"""Text files to tables. Arrow splits the cells, strictly and all as text; `csv` finds the lines for messages."""

import csv
import io
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphdl._util.wording import counted, quoted
from graphdl.data.readers.files import as_utf8, read_buffer
from graphdl.data.readers.sniffer import BLANKS, Record, TableFormat, find_layout, ragged, records
from graphdl.data.settings import DataSettings
from graphdl.data.tables.table import NumberColumn, Table, positional_names
from graphdl.data.tables.text_column import CellFormat, TextColumn, from_arrow, to_arrow
from graphdl.data.tables.totals import check_last_row, check_subtotals
from graphdl.errors import GraphdlError
from graphdl.graph import Array

_SAMPLE_BYTES = 32_000
_PLAIN_FROM_BYTES = 4 << 20
_BLOCK_BYTES = 4 << 20


def read_text_table(
    path: Path, settings: DataSettings, expected: Collection[str] = (), *, keep_rows: bool = False
) -> Table:
    buffer, origin = read_buffer(path), str(path)
    if table := _plain_table(buffer, origin, settings, expected):
        return table
    data = as_utf8(bytes(buffer), origin, settings.encoding)
    del buffer
    return parse_table(data, origin, settings, expected, keep_rows=keep_rows)


def _plain_table(data: memoryview, origin: str, settings: DataSettings, expected: Collection[str]) -> Table | None:
    """A large file in UTF-8, if it is plain enough for the quick reader. Any fault is for the careful one to name."""
    if settings.encoding or len(data) < _PLAIN_FROM_BYTES:
        return None
    from graphdl.data.readers.plain_table import plain_columns

    with suppress(OSError, UnicodeError, csv.Error, GraphdlError):
        lines = _first_lines(data, settings)
        texts = [as_utf8(line, origin, None).decode() for line in lines]
        layout = find_layout(texts, origin, settings, expected)
        start = sum(map(len, lines[: layout.start])) or len(lines[0]) - len(texts[0].encode())
        if columns := plain_columns(data, start, texts[layout.start :], layout, _notation(layout, settings)):
            rows = len(next(column for column in columns if isinstance(column, NumberColumn)))
            notices = _title_notices(origin, lines, layout)
            return Table(origin, layout.names, columns, rows, lambda row: layout.start + row + 1, notices)
    return None


def _first_lines(data: bytes | memoryview, settings: DataSettings) -> list[bytes]:
    stream = io.BufferedReader(pa.BufferReader(data))
    head = b"".join([*islice(stream, min(settings.skip + 20, sys.maxsize)), *stream.readlines(_SAMPLE_BYTES)])
    return head.splitlines(keepends=True)


def _title_notices(origin: str, lines: list[bytes], layout: TableFormat) -> list[str]:
    has_titles = any(line.strip() for line in lines[: layout.titles])
    return [f"{origin}: skipped {counted(layout.titles, 'line')} above the table"] * has_titles


def _notation(layout: TableFormat, settings: DataSettings) -> CellFormat:
    point_may_group = layout.separator == ";"
    return CellFormat(layout.decimal, settings.missing_values, point_may_group, version=settings.version)


def parse_table(
    data: bytes, origin: str, settings: DataSettings, expected: Collection[str], *, keep_rows: bool
) -> Table:
    """With `keep_rows`, a row of empty cells is a row of gaps."""
    lines = _first_lines(data, settings)
    try:
        layout = find_layout([line.decode() for line in lines], origin, settings, expected)
        body = _Body(data, sum(map(len, lines[: layout.start])), layout, origin)
        cells = body.cells()
    except csv.Error as error:
        raise GraphdlError(f"{origin}, {error}") from None
    notices = body.notices + _title_notices(origin, lines, layout)
    # In a lone series an empty line is a step with no value, and to skip it would shift the windows.
    kept = None if keep_rows or (settings.has_windows and cells.num_columns == 1) else _filled_rows(cells)
    if kept is not None:
        notices.append(f"{origin}: skipped {counted(cells.num_rows - len(kept), 'empty row')}")
        cells = cells.take(to_arrow(kept))
    notation = _notation(layout, settings)
    table = Table(
        origin,
        layout.names,
        [TextColumn(column, notation) for column in cells.columns],
        cells.num_rows,
        lambda row: body.line_of(row if kept is None else kept[row]),
        notices,
    )
    check_last_row(table, cells, sparse_is_row=keep_rows)
    check_subtotals(table, cells, data, sum(map(len, lines[: layout.start])))
    return table


class _Body:
    """The part of a file that lies under its header."""

    def __init__(self, data: bytes, offset: int, layout: TableFormat, origin: str) -> None:
        self._data, self._offset, self._layout, self._origin = data, offset, layout, origin
        self._width = len(layout.names)
        self.notices: list[str] = []

    def cells(self) -> Any:
        """An Arrow table of strings."""
        text, quotes = self._tidy(), self._data.find(b'"', self._offset) >= 0
        try:
            cells = self._parse(text, quotes, careful=False)
        except pa.ArrowInvalid:
            self._check_rows()
            try:
                return self._parse(text, quotes, careful=True)
            except pa.ArrowInvalid as error:
                raise GraphdlError(f"cannot read {self._origin}: {quoted(str(error))}") from None
        # Arrow lets a stray quote swallow the lines after it, so lines that gave no row must be accounted for.
        if quotes and cells.num_rows != np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1:
            self._check_rows()
        return cells

    def line_of(self, row: int) -> int:
        rows = (record for record in self._records() if max(1, len(record.cells)) == self._width)
        try:
            return next((record.line for record in islice(rows, row, None)), self._layout.start + row + 1)
        except csv.Error as error:
            raise GraphdlError(f"{self._origin}, {error}") from None

    def _records(self, *, strict: bool = False) -> Iterator[Record]:
        lines = io.TextIOWrapper(io.BytesIO(self._data[self._offset :]), "utf-8", newline="")
        return records(lines, self._layout.separator, self._layout.start, strict=strict)

    def _check_rows(self) -> None:
        long_rows = []
        for record in self._records():
            if len(record.cells) != self._width and "".join(record.cells).strip():
                raise ragged(self._origin, record, self._width)
            if record.end > record.line:
                long_rows.append(record.line)
        if long_rows:
            for _ in self._records(strict=True):
                pass
            rows = counted(len(long_rows), "row")
            self.notices.append(f"{self._origin}: a quoted cell spans lines in {rows}, first at line {long_rows[0]}")

    def _tidy(self) -> bytes | memoryview:
        """The rows without the padding that Arrow cannot pass over, or the line ends after the last."""
        data, offset, separator = self._data, self._offset, self._layout.separator.encode()
        if self._layout.separator == BLANKS:
            parts = data[offset:].split(b'"')
            outside = re.sub(rb"  +", b" ", b'"'.join(parts[::2]).replace(b"\t", b" "))
            parts[::2] = outside.replace(b"\n ", b"\n").replace(b" \n", b"\n").replace(b" \r", b"\r").split(b'"')
            return b'"'.join(parts).strip()
        if b'"' in data and b' "' in data:
            mark = re.escape(separator)
            cell = rb'(?:^|(?<=%b)) *("[^"]*(?:""[^"]*)*")' % mark
            data, offset = re.sub(cell, rb"\1", data[offset:], flags=re.MULTILINE), 0
        end = len(data)
        while end > offset and data[end - 1] in b"\r\n\x1a":
            end -= 1
        return memoryview(data)[offset:end]

    def _parse(self, text: bytes | memoryview, quotes: bool, *, careful: bool) -> Any:
        """`careful` is for a file whose only odd lines are known to be empty, or whose rows outgrow a block."""
        names = positional_names(self._width)
        # Arrow cannot read a file that has no bytes.
        if not text:
            return pa.table({name: pa.chunked_array([], pa.string()) for name in names})
        block = min(len(text) + 1, 1 << 30) if careful else max(_BLOCK_BYTES, self._width << 12)
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=min(block, 1 << 30), use_threads=not careful and len(text) > block
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._layout.separator,
                newlines_in_values=quotes,
                ignore_empty_lines=self._width > 1,
                invalid_row_handler=(lambda row: "error" if re.search(r"\w", row.text) else "skip")
                if careful
                else None,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )


def _filled_rows(cells: Any) -> Array | None:
    """The rows that hold something, or None if all do."""
    filled = np.zeros(cells.num_rows, bool)
    for column in cells.columns:
        filled |= from_arrow(pc.binary_length(pc.ascii_trim_whitespace(column)), "int32") > 0
        if filled.all():
            return None
    return np.flatnonzero(filled).astype(np.int64)
