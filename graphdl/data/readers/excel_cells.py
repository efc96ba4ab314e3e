"""Turns the cells of a sheet into a table, by the same rules as those of a CSV file."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CellError

from graphdl.data.readers.grid import table_from_cells
from graphdl.data.readers.sniffer import SAMPLE_BYTES, SAMPLE_ROWS, Row, find_header
from graphdl.data.settings import DataSettings
from graphdl.data.tables.arrow import arrow_strings
from graphdl.data.tables.parsing import clean, decimal_mark, looks_numeric, read_number
from graphdl.data.tables.table import Table
from graphdl.graph import Array

# The first and last cell of a merged range, each as a row and a column
Merge = tuple[tuple[int, int], tuple[int, int]]


class Sheet:
    """The cells of a sheet, as a matrix of codes.

    A code of 0 is an empty cell, a positive one is an index into the distinct words, and a negative one is an index
    from the end of the numbers.
    """

    def __init__(self, rows: list[list[Any]], merges: Sequence[Merge], settings: DataSettings) -> None:
        values = list(chain.from_iterable(rows))
        if settings.version > 1 and timedelta in set(map(type, values)):
            values = [value.total_seconds() if type(value) is timedelta else value for value in values]
        self._words, self._numbers, codes = _encoded(values)
        codes = codes.reshape(len(rows), len(rows[0]) if rows else 0)
        self._codes = codes[: max(np.flatnonzero(codes.any(axis=1)), default=-1) + 1]
        self._settings = replace(settings, decimal=settings.decimal or _decimal_mark(self._words))
        height, width = self._codes.shape
        if merges := [((top, left), end) for (top, left), end in merges if top < height and left < width]:
            # A cell that is merged downwards holds for each of its rows.
            for (top, left), (bottom, _) in merges:
                self._codes[top : bottom + 1, left] = self._codes[top, left]
            _merge_header(self._codes, self._words, merges)

    def table(self, origin: str, expected: Collection[str], *, keep_rows: bool) -> Table:
        """Find the header, and make a column of numbers or of text from the cells below each name."""
        sample, settings = self._sample(), self._settings
        form = find_header(lambda skip: [row for row in sample if row.line > skip], "", origin, settings, expected)
        form = form if any(row.line <= form.titles for row in sample) else replace(form, titles=0)
        columns = self._codes[form.start :].T

        def text_of(position: int) -> Any:
            return pa.chunked_array([arrow_strings(self._texts(columns[position]))])

        def numbers(codes: Array) -> Array:
            return np.where(codes < 0, self._numbers[codes] + 0.0, np.nan)

        cells = [numbers(each) if each.any() and each.max() <= 0 else text_of(at) for at, each in enumerate(columns)]
        lines = range(form.start + 1, len(self._codes) + 1)
        return table_from_cells(origin, form, settings, cells, text_of, lines.__getitem__, keep_rows=keep_rows)

    def _sample(self) -> list[Row]:
        rows, size = [], 0
        for line, codes in enumerate(self._codes, 1):
            texts = self._texts(codes)
            rows.append(Row(line, line, list(map(clean, texts))))
            size += (sum(map(len, texts)) + len(texts)) * (line > self._settings.skip + SAMPLE_ROWS)
            if size > SAMPLE_BYTES:
                break
        return [row for row in rows if any(row.cells)]

    def _texts(self, codes: Array) -> list[str]:
        words, numbers, decimal = self._words, self._numbers, self._settings.decimal
        return [words[code] if code >= 0 else _format_number(numbers.item(code), decimal) for code in codes.tolist()]


def _encoded(values: list[Any]) -> tuple[list[str], Array, Array]:
    """Return the distinct words with "" first, the numbers, and each cell's code."""
    is_number = np.fromiter(map(isinstance, values, repeat(float)), bool, len(values))
    numbers = np.fromiter(compress(values, is_number.tobytes()), np.float64)
    texts = [each.value if type(each) is CellError else str(each) for each in compress(values, (~is_number).tobytes())]
    words = {"": 0}
    index = {text: words.setdefault(" ".join(text.splitlines()).strip(), len(words)) for text in dict.fromkeys(texts)}
    codes = np.empty(len(values), np.int64)
    codes[is_number], codes[~is_number] = np.arange(-len(numbers), 0), np.fromiter(map(index.get, texts), np.int64)
    return list(words), numbers, codes


def _decimal_mark(words: Sequence[str]) -> str | None:
    """Return the decimal mark of the numbers that are stored as text, or None if one such as 1,234 is ambiguous."""
    is_ambiguous = any("," in word and read_number(word, ".") is not None for word in words)
    return decimal_mark(words) or (None if is_ambiguous else ".")


def _format_number(number: float, decimal: str | None) -> str:
    """Write a number as text. With no known decimal mark it gets none, so as not to settle that of other cells."""
    if number.is_integer():
        return str(int(number))
    if decimal or not math.isfinite(number):
        return repr(number).replace(".", decimal or ".")
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent:+03}"


def _merge_header(cells: Array, words: list[str], merges: Sequence[Merge]) -> None:
    """Collapse a header of several rows into its last row, and add the new names to `words`."""
    with_numbers = (at for at, row in enumerate(cells) if any(code < 0 or looks_numeric(words[code]) for code in row))
    for at in range(next(with_numbers, 0) - 1):
        upper, lower = ([words[code] for code in row] for row in cells[at : at + 2])
        spans = [(left, right) for (top, left), (bottom, right) in merges if top <= at <= bottom]
        groups = [(left, right) for left, right in spans if left < right and all(lower[left : right + 1])]
        if not groups and not any(top == at < bottom for (top, _), (bottom, _) in merges):
            continue
        for left, right in groups:
            upper[left : right + 1] = [upper[left]] * len(upper[left : right + 1])
        counts = Counter(lower)
        pairs = zip(upper, lower, strict=True)
        words += [name if name and counts[name] == 1 else f"{group} {name}".strip() for group, name in pairs]
        cells[at], cells[at + 1] = 0, range(len(words) - len(lower), len(words))
