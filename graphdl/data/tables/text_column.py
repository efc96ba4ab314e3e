"""A column of text, held by Arrow.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` all import pandas when it is installed, which takes longer than a
small run does. So values cross between Python and Arrow as buffers.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdl._util.wording import quoted
from graphdl.data.settings import VERSION
from graphdl.data.tables import parsing
from graphdl.data.tables.integers import LongIntegers, long_integers, long_rows
from graphdl.data.tables.labels import CellKind, ExpectedLabels, labels_of
from graphdl.data.tables.table import Categories, CellError, Column, NumberColumn
from graphdl.graph import Array

_TRUTHS = {"false": 0.0, "true": 1.0}


def arrow_strings(texts: Iterable[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_arrow(values: Array) -> Any:
    """A contiguous vector of numbers."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def from_arrow(values: Any, dtype: str) -> Array:
    """A chunked array without nulls, cast to the type."""
    return np.concatenate([np.empty(0, dtype), *map(np.from_dlpack, values.cast(dtype).chunks)])


_NAN = arrow_strings(["nan"])[0]


@dataclass(frozen=True)
class CellFormat:
    """How a table writes its numbers and gaps."""

    # None where the table has not shown which mark it uses
    decimal: str | None = "."
    missing_values: Sequence[str | float] | None = None
    # Semicolons come from places where 1.234 is more than a thousand.
    point_may_group: bool = False
    cells: CellKind = CellKind.UNTYPED
    version: int = VERSION


class _ParsedNumbers(NumberColumn):
    """The numbers of a column of text, which has the digits of the long ones."""

    def __init__(self, values: Array, missing_values: Sequence[str | float] | None, text: Column) -> None:
        super().__init__(values, missing_values)
        self._text = text

    def long_integers(self) -> LongIntegers | None:
        return self._text.long_integers()


class TextColumn(Column):
    def __init__(self, cells: Any, notation: CellFormat, *, categorical: bool = False) -> None:
        self.cells = cells
        self._notation = notation
        self._categorical = categorical
        markers = {parsing.clean(str(marker)) for marker in notation.missing_values or ()}
        self._word_gaps = {""} if notation.missing_values is not None and not markers else parsing.GAPS | markers
        self.number_gaps = parsing.GAPS_AMONG_NUMBERS | markers
        # Not cached_property, whose lock in Python 3.11 would let only one column be read at a time.
        self._plain: list[Array | None] = []
        self._spelt: list[Array] = []
        self._distinct: list[tuple[list[str], Array]] = []

    def holds_numbers(self) -> bool:
        if self._categorical:
            return False
        if self._plain_numbers() is not None:
            return True
        texts, codes = self._texts()
        votes = np.array([0 if text in self.number_gaps else 2 * parsing.looks_numeric(text) - 1 for text in texts])
        return bool((votes > 0).any() and (votes.sum() >= 0 or votes @ np.bincount(codes) >= 0))

    def numbers(self) -> Array:
        return _ParsedNumbers(self._floats(), self._notation.missing_values, self).numbers()

    def dtype(self) -> str:
        cells = self.cells if self._plain_numbers() is not None else pa.chunked_array([arrow_strings(self._texts()[0])])
        return "float64" if _has_any(cells, f"{self._decimal()}eE".encode()) else "int64"

    def long_integers(self) -> LongIntegers | None:
        if not len(rows := long_rows(self._floats())):
            return None
        cells = self.cells.take(to_arrow(rows))
        with suppress(pa.ArrowInvalid):
            return long_integers(rows, from_arrow(cells, "int64"))
        is_written_out = pc.invert(pc.match_substring(cells, "e", ignore_case=True))
        rows, decimal = rows[from_arrow(is_written_out, "uint8") > 0], self._decimal()
        texts = map(parsing.clean, cells.filter(is_written_out).to_pylist())
        values = np.array([parsing.read_integer(text, decimal) or 0 for text in texts], object)
        return long_integers(rows[values != 0], values[values != 0])

    def categories(self, expected: ExpectedLabels = None) -> Categories:
        (texts, codes), notation = self._texts(), self._notation
        decimal = notation.decimal or parsing.decimal_mark(texts) or "."
        values = [parsing.read_label(text, decimal, notation.version) for text in texts]
        gaps = {parsing.read_label(gap, version=notation.version) for gap in self._word_gaps}
        if all(not isinstance(value, str) or value in self.number_gaps for value in values):
            gaps |= parsing.GAPS_AMONG_NUMBERS if any(not isinstance(value, str) for value in values) else set()
        kept = [code for code, value in enumerate(values) if value not in gaps]
        cells = notation.cells if notation.version > 1 else CellKind.VALUES
        labels = labels_of([texts[code] for code in kept], [values[code] for code in kept], cells, expected, decimal)
        levels: dict[parsing.Label, int] = {}
        merged = np.full(len(texts), -1, np.int32)
        merged[kept] = [levels.setdefault(label, len(levels)) for label in labels]
        return Categories(list(levels), merged[codes])

    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells[:5].to_pylist())) and not any(self._texts()[0])

    def _texts(self) -> tuple[list[str], Array]:
        """The distinct cells in order of appearance, and each row's position among them."""
        if not self._distinct:
            encoded = self.cells.dictionary_encode().combine_chunks()
            texts = [parsing.clean(text) for text in encoded.dictionary.to_pylist()]
            self._distinct.append((texts, from_arrow(pa.chunked_array([encoded.indices]), "int32")))
        return self._distinct[0]

    def _floats(self) -> Array:
        """The numbers as they are written, with any that mark a gap."""
        if (values := self._plain_numbers()) is not None:
            return values
        if not self._spelt:
            self._spelt.append(self._spelt_numbers())
        return self._spelt[0]

    def _decimal(self) -> str:
        """The mark that the numbers were read with."""
        if self._notation.decimal or self._plain_numbers() is not None:
            return self._notation.decimal or "."
        return parsing.decimal_mark(self._texts()[0]) or "."

    def _plain_numbers(self) -> Array | None:
        """The quick way, which serves when every cell is a bare number or a gap."""
        if not self._plain:
            self._plain.append(self._cast())
        return self._plain[0]

    def _cast(self) -> Array | None:
        cells, notation = self.cells, self._notation
        head = [text.strip() for text in cells[:5].to_pylist()]
        if not all(text in self.number_gaps or parsing.looks_numeric(text) for text in head):
            return None
        if notation.decimal == "," or (notation.decimal is None and notation.point_may_group):
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".") if notation.decimal else cells
        with suppress(pa.ArrowInvalid):
            return from_arrow(cells, "float64")
        cells = pc.utf8_trim_whitespace(cells)
        # "None" alone does not make a column one of numbers, so the rarer spellings take the slow way.
        gaps = pc.is_in(cells, value_set=arrow_strings(self._word_gaps))
        with suppress(pa.ArrowInvalid):
            return from_arrow(pc.if_else(gaps, _NAN, cells), "float64")
        return None

    def _spelt_numbers(self) -> Array:
        """Read each distinct cell, with its grouped thousands or its typographic minus, or say what is wrong."""
        texts, codes = self._texts()
        decimal = self._notation.decimal or parsing.decimal_mark(texts)
        truths = all(text.lower() in _TRUTHS or text in self.number_gaps for text in texts)
        values = np.full(len(texts), np.nan)
        for code, text in enumerate(texts):
            if text in self.number_gaps:
                continue
            value = _TRUTHS[text.lower()] if truths else parsing.read_number(text, decimal or ".")
            if value is None:
                raise CellError(int(np.argmax(codes == code)), f"{quoted(text)} is not a number", *_hints(text))
            if decimal is None and ("," in text or ("." in text and self._notation.point_may_group)):
                problem = f"{quoted(text)} could be {value:g} or {parsing.read_number(text, ','):g}"
                raise CellError(int(np.argmax(codes == code)), problem, 'set `decimal = "."` or `decimal = ","`')
            values[code] = value
        return values[codes]


def _has_any(cells: Any, marks: bytes) -> bool:
    """Whether some cell holds one of the bytes. Searching a whole buffer is far quicker than searching each cell."""
    for chunk in filter(len, cells.chunks):
        _, offsets, letters = chunk.buffers()
        start, stop = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)[[0, -1]].tolist()
        text = letters[start:stop].to_pybytes() if stop > start else b""
        if any(mark in text for mark in marks):
            return True
    return False


def _hints(text: str) -> list[str]:
    if parsing.read_number(text, ".") is not None or parsing.read_number(text, ",") is not None:
        return ["its decimal mark differs from the table's; `decimal` sets the mark"]
    categories = "if the column holds categories, list it in `categorical`"
    if parsing.looks_numeric(text):
        return ["write finite numbers, without units or signs such as % and $", categories]
    return [f"if it marks a gap, add `missing_values = [{quoted(text)}]`", categories]
