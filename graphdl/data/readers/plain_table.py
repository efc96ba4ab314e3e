"""The quick way through a large text table that has nothing odd in it. Any other is left to the careful reader."""

import ctypes
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphdl.backends.native.runtime import jit
from graphdl.backends.native.target import host
from graphdl.data.readers import scanner
from graphdl.data.readers.scanner import Slot
from graphdl.data.readers.sniffer import TableFormat, records
from graphdl.data.tables import parsing
from graphdl.data.tables.labels import ExpectedLabels
from graphdl.data.tables.table import Categories, Column, NumberColumn
from graphdl.data.tables.text_column import CellFormat, TextColumn
from graphdl.data.tables.totals import may_mark_totals
from graphdl.data.threads import map_in_threads, thread_count
from graphdl.graph import Array

_PIECE_BYTES = 2 << 20
# Longer whole numbers may be names, whose last digits a float would lose.
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(?:[.,]\d*)?(?:[eE][-+]?\d+)?")
_LINE_FEED = re.compile(b"\n")
_NO_BYTE = 256
# Each column of text needs room for a whole piece while that is scanned.
_MOST_TEXT_COLUMNS = 32


@dataclass(frozen=True)
class _Piece:
    """Whole lines, from row `first` on."""

    text: Array
    first: int
    rows: int


def plain_columns(
    data: memoryview, start: int, sample: Sequence[str], layout: TableFormat, notation: CellFormat
) -> list[Column] | None:
    """The rows begin at byte `start`, and `sample` holds the first of their lines."""
    width, gaps = len(layout.names), TextColumn(None, notation).number_gaps
    rows = [record.cells for record in records(sample, layout.separator)]
    if width < 2 or not layout.separator.isascii() or {*map(len, rows)} != {width}:
        return None
    filled = ([cell for cell in cells if cell not in gaps] for cells in zip(*rows, strict=True))
    is_number = [bool(cells) and all(map(_PLAIN_NUMBER.fullmatch, cells)) for cells in filled]
    if is_number.count(False) > _MOST_TEXT_COLUMNS:
        return None
    scanned = _scan(data, start, layout, notation, is_number)
    if scanned is None or not gaps.issuperset(scanned.words):
        return None
    if _has_bare_rows(scanned.numbers) or any(may_mark_totals(column.cells) for column in scanned.texts):
        return None

    def as_text(position: int) -> TextColumn:
        again = _scan(data, start, layout, notation, [each and at != position for at, each in enumerate(is_number)])
        assert again is not None
        return again.texts[is_number[:position].count(False)]

    values, words = iter(scanned.numbers), iter(scanned.texts)
    return [
        _ScannedColumn(next(values), notation, scanned.slots[at], cache(partial(as_text, at))) if each else next(words)
        for at, each in enumerate(is_number)
    ]


class _ScannedColumn(NumberColumn):
    """Numbers whose text is scanned again if they are labels, and their spelling may matter."""

    def __init__(self, values: Array, notation: CellFormat, slots: Array, as_text: Callable[[], TextColumn]) -> None:
        are_integers = not slots[Slot.HAS_FLOAT]
        super().__init__(values, notation.missing_values, is_finite=True, are_integers=are_integers)
        self._is_odd, self._as_text, self._version = slots[Slot.HAS_ODD_SPELLING], as_text, notation.version

    def categories(self, expected: ExpectedLabels = None) -> Categories:
        if self._version == 1 or isinstance(expected, int):
            return super().categories()
        are_whole = self._are_integers or not (self._values > np.floor(self._values)).any()
        if are_whole and not self._is_odd and not any(isinstance(label, str) for label in expected or ()):
            return super().categories()
        return self._as_text().categories(expected)


class _Scanned(NamedTuple):
    # A row for each column of numbers
    numbers: Array
    texts: list[TextColumn]
    # Those that stood in for numbers
    words: set[str]
    # For each column, which of its slots are set in any piece
    slots: Array


def _scan(
    data: memoryview, start: int, layout: TableFormat, notation: CellFormat, is_number: list[bool]
) -> _Scanned | None:
    is_doubtful = notation.decimal is None and notation.point_may_group
    reader = _Reader(ord(layout.separator), _NO_BYTE if is_doubtful else ord(notation.decimal or "."), is_number)
    pieces = reader.pieces(data, start)
    # Lines too short for their separators are no rows, so no room is made for them.
    if any(piece.rows * len(is_number) > len(piece.text) for piece in pieces):
        return None
    numbers = np.empty((sum(is_number), sum(piece.rows for piece in pieces)))
    # Threads work far apart, so that no two wait for the system to clear one large page of `numbers`.
    order = sorted(range(len(pieces)), key=lambda at: at % -(-len(pieces) // thread_count()))
    results = map_in_threads(lambda at: reader.scan(pieces[at], numbers), order, len(data))
    found = [result for _, result in sorted(zip(order, results, strict=True), key=lambda pair: pair[0]) if result]
    if len(found) < len(pieces):
        return None
    words, cells, slots = zip(*found, strict=True)
    texts = [TextColumn(pa.chunked_array(chunks), notation) for chunks in zip(*cells, strict=True)]
    return _Scanned(numbers, texts, set().union(*words), np.any(slots, axis=0))


def _has_bare_rows(numbers: Array) -> bool:
    """Whether some row has no number, or the last has only one: an empty row or a footer, perhaps."""
    if not numbers.size or np.count_nonzero(~np.isnan(numbers[:, -1])) < min(2, len(numbers)):
        return True
    return bool(np.isnan(numbers[:, np.isnan(numbers[0])]).all(axis=0).any())


class _Reader:
    def __init__(self, separator: int, decimal: int, is_number: list[bool]) -> None:
        module = scanner.scanner_module(separator, decimal)
        code, word = jit.load(module, host(), lambda: (module, None)), ctypes.c_int64
        self._count_lines = ctypes.CFUNCTYPE(word, word, word)(code.address("lines"))
        self._scan = ctypes.CFUNCTYPE(word, *[word] * 5)(code.address("scan"))
        self._is_number, self._powers = np.array(is_number), scanner.powers_of_ten()

    def pieces(self, data: memoryview, start: int) -> list[_Piece]:
        end, everything = len(data), np.frombuffer(data, np.uint8)
        while end > start and data[end - 1] in b"\r\n\x1a":
            end -= 1
        texts = []
        while cut := _LINE_FEED.search(data, start + _PIECE_BYTES, end):
            texts.append(everything[start : cut.end()])
            start = cut.end()
        texts.append(np.append(everything[start:end], np.uint8(ord("\n"))))
        counts = map_in_threads(lambda text: self._count_lines(text.ctypes.data, len(text)), texts, len(data))
        return [_Piece(*each) for each in zip(texts, np.cumsum([0, *counts]).tolist(), counts, strict=False)]

    def scan(self, piece: _Piece, numbers: Array) -> tuple[list[str], list[Any], Array] | None:
        """Fill in the piece's numbers, and give its words for gaps, its cells of text and its slots."""
        is_number, slots = self._is_number, np.zeros((len(self._is_number), len(Slot)), np.int64)
        count = len(is_number) - len(numbers)
        ends, text = np.zeros((count, piece.rows + 1), np.int32), np.empty((count, len(piece.text)), np.uint8)
        slots[is_number, Slot.VALUES] = _addresses(numbers[:, piece.first :])
        slots[~is_number, Slot.VALUES], slots[~is_number, Slot.TEXT] = _addresses(ends[:, 1:]), _addresses(text)
        source = piece.text.ctypes.data, len(piece.text)
        if self._scan(*source, slots.ctypes.data, len(slots), self._powers.ctypes.data) != piece.rows:
            return None
        cells = [
            pa.StringArray.from_buffers(piece.rows, pa.py_buffer(offsets), pa.py_buffer(letters[: offsets[-1]].copy()))
            for offsets, letters in zip(ends, text, strict=True)
        ]
        try:
            for column in cells:
                column.validate(full=True)
        except pa.ArrowInvalid:
            return None
        words = (word.to_bytes(8).lstrip(b"\0") for word in set(slots[is_number, Slot.NOTE].tolist()))
        return [parsing.clean(word.decode(errors="replace")) for word in words], cells, slots


def _addresses(rows: Array) -> Array:
    return rows.ctypes.data + np.arange(len(rows)) * rows.strides[0]
