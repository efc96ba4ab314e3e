"""A sheet written out as text, a line for each row, so that the rules of text tables serve it."""

import math
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CellError

from graphdl.data.tables.parsing import decimal_mark, looks_numeric, read_number
from graphdl.data.tables.text_column import arrow_strings, to_arrow
from graphdl.graph import Array

SEPARATOR = "\t"
# The first and last cell of a merged range, each as a row and a column
Merge = tuple[tuple[int, int], tuple[int, int]]


def sheet_text(rows: list[list[Any]], merges: Sequence[Merge], decimal: str | None) -> tuple[bytes, str | None]:
    """The text and its decimal mark.

    True numbers take the mark of those that are stored as text, and never settle a doubt about those.
    """
    words, numbers, cells = _sorted_out(rows)
    decimal = decimal or decimal_mark(words)
    if decimal is None and not any("," in word and read_number(word, ".") is not None for word in words):
        decimal = "."
    cells = cells[: max(np.flatnonzero(cells.any(axis=1)), default=-1) + 1]
    merges = [((top, left), end) for (top, left), end in merges if top < len(cells) and left < cells.shape[1]]
    # A cell that is merged downwards holds for each of its rows.
    for (top, left), (bottom, _) in merges:
        cells[top : bottom + 1, left] = cells[top, left]
    if merges:
        _merge_header(cells, words, merges)
    texts = pa.concat_arrays([_spelt(numbers, decimal), arrow_strings(map(_quoted, words))]).cast(pa.large_string())
    if cells.shape[1] == 1:
        texts = pc.replace_substring_regex(texts, "^$", '""')  # or the row would be an empty line
    lines = _joined(texts.take(to_arrow(cells.ravel() + len(numbers))), len(cells), SEPARATOR)
    return _joined(lines, 1, "\n")[0].as_buffer().to_pybytes() + b"\n", decimal


def _sorted_out(rows: list[list[Any]]) -> tuple[list[str], Array, Array]:
    """The distinct words with "" first, the numbers, and each cell's position: from the end among the numbers."""
    values = list(chain.from_iterable(rows))
    is_number = np.fromiter(map(isinstance, values, repeat(float)), bool, len(values))
    numbers = np.fromiter(compress(values, is_number.tobytes()), np.float64)
    texts = [each.value if type(each) is CellError else str(each) for each in compress(values, (~is_number).tobytes())]
    words = {"": 0}
    codes = {text: words.setdefault(" ".join(text.splitlines()).strip(), len(words)) for text in dict.fromkeys(texts)}
    cells = np.empty(len(values), np.int64)
    cells[is_number], cells[~is_number] = np.arange(-len(numbers), 0), np.fromiter(map(codes.get, texts), np.int64)
    return list(words), numbers, cells.reshape(len(rows), len(rows[0]) if rows else 0)


def _quoted(word: str) -> str:
    return '"' + word.replace('"', '""') + '"' if '"' in word or SEPARATOR in word else word


def _joined(texts: Any, count: int, mark: str) -> Any:
    """So many texts, each of an equal share of these."""
    groups = pa.LargeListArray.from_arrays(to_arrow(np.arange(count + 1) * (len(texts) // max(1, count))), texts)
    return pc.binary_join(groups, arrow_strings([mark]).cast(texts.type)[0])


def _spelt(numbers: Array, decimal: str | None) -> Any:
    """Arrow writes those that need no exponent, several times as fast as Python does."""
    is_usual = (np.abs(numbers) >= 1e-4) & (np.abs(numbers) < 1e9) if decimal else np.zeros(len(numbers), bool)
    is_odd = ~is_usual & (numbers != 0)
    texts = to_arrow(numbers + 0.0).cast(pa.string())
    texts = pc.replace_substring(texts, ".", ",") if decimal == "," else texts
    odd = arrow_strings(_spelt_number(number, decimal) for number in numbers[is_odd].tolist())
    return pc.replace_with_mask(texts, to_arrow(is_odd.view(np.uint8)).cast(pa.bool_()), odd)


def _spelt_number(number: float, decimal: str | None) -> str:
    if number.is_integer():
        return str(int(number))
    if decimal or not math.isfinite(number):
        return repr(number).replace(".", decimal or ".")
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent:+03}"


def _merge_header(cells: Array, words: list[str], merges: Sequence[Merge]) -> None:
    """A header of several rows becomes its last. Its new names are added to the words."""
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
