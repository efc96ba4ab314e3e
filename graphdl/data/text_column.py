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

from graphdl.data import spelling
from graphdl.data.table import Categories, CellError, Column, NumberColumn
from graphdl.graph import Array
from graphdl.wording import quoted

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
class Notation:
    """How a table writes its numbers and gaps."""

    # None where the table has not shown which mark it uses
    decimal: str | None = "."
    missing_values: Sequence[str | float] | None = None
    # Semicolons come from places where 1.234 is more than a thousand.
    point_may_group: bool = False


class TextColumn(Column):
    def __init__(self, cells: Any, notation: Notation, *, categorical: bool = False) -> None:
        self.cells = cells
        self._notation = notation
        self._categorical = categorical
        markers = {spelling.clean(str(marker)) for marker in notation.missing_values or ()}
        self._word_gaps = {""} if notation.missing_values is not None and not markers else spelling.GAPS | markers
        self.number_gaps = spelling.GAPS_AMONG_NUMBERS | markers
        # Not cached_property, whose lock in Python 3.11 would let only one column be read at a time.
        self._plain: list[Array | None] = []
        self._distinct: list[tuple[list[str], Array]] = []

    def holds_numbers(self) -> bool:
        if self._categorical:
            return False
        if self._plain_numbers() is not None:
            return True
        texts, codes = self._texts()
        votes = np.array([0 if text in self.number_gaps else 2 * spelling.looks_numeric(text) - 1 for text in texts])
        return bool((votes > 0).any() and (votes.sum() >= 0 or votes @ np.bincount(codes) >= 0))

    def numbers(self) -> Array:
        values = self._plain_numbers()
        return NumberColumn(
            self._spelt_numbers() if values is None else values, self._notation.missing_values
        ).numbers()

    def categories(self) -> Categories:
        texts, codes = self._texts()
        decimal = self._notation.decimal or spelling.decimal_mark(texts) or "."
        labels = [spelling.read_label(text, decimal) for text in texts]
        gaps = {spelling.read_label(gap) for gap in self._word_gaps}
        if all(not isinstance(label, str) or label in self.number_gaps for label in labels):
            gaps |= spelling.GAPS_AMONG_NUMBERS if any(not isinstance(label, str) for label in labels) else set()
        levels: dict[spelling.Label, int] = {}
        merged = [-1 if label in gaps else levels.setdefault(label, len(levels)) for label in labels]
        return Categories(list(levels), np.array(merged, np.int32)[codes])

    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells[:5].to_pylist())) and not any(self._texts()[0])

    def _texts(self) -> tuple[list[str], Array]:
        """The distinct cells in order of appearance, and each row's position among them."""
        if not self._distinct:
            encoded = self.cells.dictionary_encode().combine_chunks()
            texts = [spelling.clean(text) for text in encoded.dictionary.to_pylist()]
            self._distinct.append((texts, from_arrow(pa.chunked_array([encoded.indices]), "int32")))
        return self._distinct[0]

    def _plain_numbers(self) -> Array | None:
        """The quick way, which serves when every cell is a bare number or a gap."""
        if not self._plain:
            self._plain.append(self._cast())
        return self._plain[0]

    def _cast(self) -> Array | None:
        cells, notation = self.cells, self._notation
        head = [text.strip() for text in cells[:5].to_pylist()]
        if not all(text in self.number_gaps or spelling.looks_numeric(text) for text in head):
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
        decimal = self._notation.decimal or spelling.decimal_mark(texts)
        truths = all(text.lower() in _TRUTHS or text in self.number_gaps for text in texts)
        values = np.full(len(texts), np.nan)
        for code, text in enumerate(texts):
            if text in self.number_gaps:
                continue
            value = _TRUTHS[text.lower()] if truths else spelling.read_number(text, decimal or ".")
            if value is None:
                raise CellError(int(np.argmax(codes == code)), f"{quoted(text)} is not a number", *_hints(text))
            if decimal is None and ("," in text or ("." in text and self._notation.point_may_group)):
                problem = f"{quoted(text)} could be {value:g} or {spelling.read_number(text, ','):g}"
                raise CellError(int(np.argmax(codes == code)), problem, 'set `decimal = "."` or `decimal = ","`')
            values[code] = value
        return values[codes]


def _hints(text: str) -> list[str]:
    if spelling.read_number(text, ".") is not None or spelling.read_number(text, ",") is not None:
        return ["its decimal mark differs from the table's; `decimal` sets the mark"]
    categories = "if the column holds categories, list it in `categorical`"
    if spelling.looks_numeric(text):
        return ["write finite numbers, without units or signs such as % and $", categories]
    return [f"if it marks a gap, add `missing_values = [{quoted(text)}]`", categories]
