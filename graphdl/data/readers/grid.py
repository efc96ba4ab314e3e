"""Builds a table from the cells of a CSV file or a sheet."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphdl._util.wording import counted
from graphdl.data.readers.sniffer import TableFormat
from graphdl.data.settings import DataSettings
from graphdl.data.tables.arrow import from_arrow, to_arrow
from graphdl.data.tables.parsing import CellFormat
from graphdl.data.tables.table import Column, Table
from graphdl.data.tables.text_column import ParsedColumn, TextColumn
from graphdl.graph import Array


def table_from_cells(
    origin: str,
    form: TableFormat,
    settings: DataSettings,
    cells: Sequence[Any],
    text_of: Callable[[int], Any],
    line_of: Callable[[int], int],
    *,
    keep_rows: bool = False,
) -> Table:
    """Make a table of the cells below the header, without empty rows unless `keep_rows` is set.

    Each column of `cells` is Arrow strings or a float64 array. For the position of an array, `text_of` gives its cells
    as strings, which are needed only if it holds labels or ids.
    """
    notices, spelling, is_sheet = [], cell_format(form, settings), not form.separator
    if form.titles:
        notices.append(f"{origin}: skipped {counted(form.titles, 'line')} above the table")
    # In a lone series an empty line is a step with no value, and to skip it would shift the windows.
    kept = None if keep_rows or (settings.has_windows and len(cells) == 1) else filled_rows(cells)
    if kept is not None:
        notices.append(f"{origin}: skipped {counted(len(cells[0]) - len(kept), 'empty row')}")

    def text_column(position: int) -> TextColumn:
        text = text_of(position) if isinstance(cells[position], np.ndarray) else cells[position]
        return TextColumn(text if kept is None else text.take(to_arrow(kept)), spelling)

    def column(position: int) -> Column:
        if not isinstance(values := cells[position], np.ndarray):
            return text_column(position)
        text = cache(partial(text_column, position))
        return ParsedColumn(values if kept is None else values[kept], settings.missing_values, text, is_sheet)

    columns, rows = list(map(column, range(len(cells)))), len(cells[0] if kept is None else kept)
    lines = line_of if kept is None else lambda row: line_of(int(kept[row]))
    return Table(origin, form.names, columns, rows, lines, notices, may_have_footer=True)


def cell_format(form: TableFormat, settings: DataSettings) -> CellFormat:
    return CellFormat(form.decimal, settings.missing_values, settings.version, point_may_group=form.separator == ";")


def filled_rows(cells: Sequence[Any]) -> Array | None:
    """Return the numbers of the rows that are not empty, or None if no row is."""
    filled = np.zeros(len(cells[0]), bool)
    for column in cells:
        if isinstance(column, np.ndarray):
            filled |= ~np.isnan(column)
        else:
            filled |= from_arrow(pc.binary_length(pc.ascii_trim_whitespace(column)), "int32") > 0
        if filled.all():
            return None
    return np.flatnonzero(filled).astype(np.int64)
