"""A sheet of a workbook is written out as text, a line for each row, so that the rules of text tables serve it."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineWorkbook, CellError, PasswordError, SheetTypeEnum, SheetVisibleEnum

from graphdl.data.files import read_buffer
from graphdl.data.settings import Settings
from graphdl.data.spelling import clean, decimal_mark, looks_numeric, read_number
from graphdl.data.table import Table
from graphdl.data.text_table import parse_table
from graphdl.data.xlsx_extent import extent
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.wording import listed, one_line, quoted

_SEPARATOR = "\t"
# Empty cells take no room in a file, but do once it is read. A filled cell takes a byte or more.
FREE_CELLS, MOST_CELLS_PER_BYTE = 1_000_000, 20
_STRAY = "delete any stray cells far below or beside the table, or save the table as CSV"
# The first and last cell of a merged range, each as a row and a column
Merge = tuple[tuple[int, int], tuple[int, int]]


def read_workbook(path: Path, settings: Settings, expected: Collection[str], *, later: bool, keep_rows: bool) -> Table:
    """A `later` workbook with one sheet need not call it what training did."""
    data = bytes(read_buffer(path))
    # The reader cannot tell which cells of an OpenDocument sheet are merged.
    merged = not path.name.lower().endswith((".ods", ".ods.gz"))

    def load(name: str) -> Any:
        _check_extent(*extent(data, name, partial(_fits, size=len(data))), len(data), f"{path}, sheet {quoted(name)}")
        return book.get_sheet_by_name(name, load_merged_cells=merged)

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            sheet = _sheet(book, load, path, settings, later)
            origin, (bottom, right) = f"{path}, sheet {quoted(sheet.name)}", sheet.end or (0, 0)
            _check_extent(bottom + 1, right + 1, len(data), origin)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            merges = (sheet.merged_cell_ranges or []) if merged else []
    except PasswordError:
        raise GraphdlError(f"{path} is locked with a password", notes=["save a copy without one"]) from None
    except (GraphdlError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    # A panic in the reader, which damage can cause, is no Exception.
    except BaseException as error:
        if "Cell limit exceeded" in str(error):
            raise GraphdlError(f"{path} has a sheet that spans over 100,000,000 cells", notes=[_STRAY]) from None
        raise GraphdlError(f"{path} is damaged, or is not a workbook: {one_line(str(error))[:200]}") from None
    cells, decimal = _as_text(rows, settings.decimal)
    while cells and not any(cells[-1]):
        cells.pop()
    _unmerge(cells, [merge for merge in merges if merge[0][0] < len(cells) and merge[0][1] < len(cells[0])])
    text = io.StringIO()
    csv.writer(text, delimiter=_SEPARATOR, lineterminator="\n").writerows(cells)
    settings = replace(settings, separator=_SEPARATOR, decimal=decimal)
    return parse_table(text.getvalue().encode(), origin, settings, expected, keep_rows=keep_rows)


def _sheet(book: CalamineWorkbook, load: Callable[[str], Any], path: Path, settings: Settings, later: bool) -> Any:
    names, wanted = book.sheet_names, settings.sheet
    for position, name in enumerate(names):
        if wanted == position or (isinstance(wanted, str) and clean(wanted).casefold() == clean(name).casefold()):
            return load(name)
    kind = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    shown = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == kind]
    filled = [sheet for sheet in map(load, shown) if sheet.height]
    filled = [sheet for sheet in filled if not _is_prose(sheet)] or filled
    if wanted is not None and not (later and len(filled) == 1):
        notes = [f"its sheets are {listed(map(quoted, names))}"]
        raise GraphdlError(f"{path} has no sheet {quoted(wanted)}", settings.span("sheet"), notes)
    if len(filled) > 1:
        message = f"{path} has {len(filled)} sheets: {listed(quoted(sheet.name) for sheet in filled)}"
        raise GraphdlError(message, notes=[f"choose one in the data block: `sheet = {quoted(filled[0].name)}`"])
    if not filled:
        raise GraphdlError(f"{path} has no rows")
    return filled[0]


def _fits(rows: int, columns: int, size: int) -> bool:
    return rows * columns <= max(FREE_CELLS, MOST_CELLS_PER_BYTE * size)


def _check_extent(rows: int, columns: int, size: int, origin: str) -> None:
    if not _fits(rows, columns, size):
        message = f"{origin} reaches row {rows:,} and column {columns:,}"
        raise GraphdlError(f"{message}, but is nearly all empty", notes=[_STRAY])


def _is_prose(sheet: Any) -> bool:
    """Whether it is a lone column of words, such as a "Read me"."""
    return sheet.width == 1 and all(isinstance(cell, str) and not looks_numeric(cell) for (cell,) in sheet.to_python())


def _as_text(rows: list[list[Any]], decimal: str | None) -> tuple[list[list[str]], str | None]:
    """True numbers take the decimal mark of those that are stored as text, and never settle a doubt about those."""
    cells = np.array(rows, object)
    is_number = np.equal(np.frompyfunc(type, 1, 1)(cells), np.array(float))
    words = [
        cell.value if isinstance(cell, CellError) else " ".join(str(cell).splitlines()).strip()
        for cell in cells[~is_number].tolist()
    ]
    texts = set(words)
    decimal = decimal or decimal_mark(texts)
    if decimal is None and not any("," in text and read_number(text, ".") is not None for text in texts):
        decimal = "."
    cells[is_number] = _spelt(cells[is_number].astype(np.float64), decimal)
    cells[~is_number] = np.array(words, object)
    return cells.tolist(), decimal


def _spelt(numbers: Array, decimal: str | None) -> Array:
    """Arrow writes those that need no exponent, several times as fast as Python does."""
    is_usual = (np.abs(numbers) >= 1e-4) & (np.abs(numbers) < 1e9) if decimal else np.zeros(len(numbers), bool)
    is_usual |= numbers == 0
    texts, usual = np.empty(len(numbers), object), numbers[is_usual] + 0.0
    written = pa.Array.from_buffers(pa.float64(), len(usual), [None, pa.py_buffer(usual)]).cast(pa.string())
    written = pc.replace_substring(written, ".", ",") if decimal == "," else written
    texts[is_usual] = np.array(written.to_pylist(), object)
    texts[~is_usual] = np.array([_spelt_number(number, decimal) for number in numbers[~is_usual].tolist()], object)
    return texts


def _spelt_number(number: float, decimal: str | None) -> str:
    if number.is_integer():
        return str(int(number))
    if decimal:
        return repr(number).replace(".", decimal)
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _unmerge(cells: list[list[str]], merges: Sequence[Merge]) -> None:
    """A cell that is merged downwards holds for each of its rows. A header of several rows becomes its last."""
    for (top, left), (bottom, _) in merges:
        for row in cells[top + 1 : bottom + 1]:
            row[left] = cells[top][left]
    start = next((at for at, row in enumerate(cells) if any(map(looks_numeric, row))), 0)
    for at in range(start - 1):
        upper, lower = cells[at], cells[at + 1]
        spans = [(left, right) for (top, left), (bottom, right) in merges if top <= at <= bottom]
        groups = [(left, right) for left, right in spans if left < right and all(lower[left : right + 1])]
        if not groups and not any(top == at < bottom for (top, _), (bottom, _) in merges):
            continue
        for left, right in groups:
            upper[left : right + 1] = [upper[left]] * len(upper[left : right + 1])
        counts = Counter(lower)
        pairs = zip(upper, lower, strict=True)
        cells[at + 1] = [name if name and counts[name] == 1 else f"{group} {name}".strip() for group, name in pairs]
        cells[at] = [""] * len(upper)
