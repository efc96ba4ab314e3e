"""Rows of a text table or a sheet that are not data: totals, subtotals, averages and footers."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphdl._util.wording import quoted
from graphdl.data.tables.parsing import looks_numeric
from graphdl.data.tables.table import CellError, Table
from graphdl.data.tables.text_column import from_arrow
from graphdl.graph import Array

_TOTAL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum|summe|gesamt):?", re.IGNORECASE)
_AVERAGE = re.compile(r"(?:overall |grand )?(?:averages?|avg\.?|means?|mittelwert|durchschnitt):?", re.IGNORECASE)
_SUBTOTAL = re.compile(r"sub[- ]?totals?:?|zwischensumme:?", re.IGNORECASE)
_TOTAL_WORD = r"\b(?:(?:sub)?totals?|(?:zwischen)?summe)\b"
_TOTAL_BYTES = (b"otal", b"OTAL", b"umme", b"UMME")


def may_mark_totals(column: Any) -> bool:
    """Whether the checks below could have anything to say about a column of text."""
    last = column[-1].as_py().strip()
    words = pc.match_substring_regex(pc.unique(column), _TOTAL_WORD, ignore_case=True)
    return bool(_TOTAL.fullmatch(last) or _AVERAGE.fullmatch(last) or pc.any(words).as_py())


def check_last_row(table: Table, cells: Any, *, sparse_is_row: bool) -> None:
    """A footer or a totals row whose words fall in a text column would otherwise be one more category."""
    if table.rows < 3:
        return
    last = {position: text for position, column in enumerate(cells.columns) if (text := column[-1].as_py().strip())}
    for position, text in last.items():
        alone = len(last) == 1 and not sparse_is_row and not looks_numeric(text)
        footer = alone and sum(not column.is_empty() for column in table.columns) > (1 if " " in text else 2)
        total = _TOTAL.fullmatch(text) and any(map(looks_numeric, last.values()))
        average = _AVERAGE.fullmatch(text) and _ends_in_means(table, last)
        if (footer or total or average) and pc.sum(pc.equal(cells[position], cells[position][-1])).as_py() == 1:
            kind = "a totals row" if total else "a row of averages" if average else "a footer"
            problem = f"{quoted(text)} marks {kind}, not data"
            raise table.error(position, CellError(table.rows - 1, problem, "remove the line from the file"))


def _ends_in_means(table: Table, last: dict[int, str]) -> bool:
    """The word "average" may be a category, so the row's numbers must be their columns' means, as far as written."""
    agree = []
    for position, text in last.items():
        if not looks_numeric(text):
            continue
        try:
            values = table.columns[position].numbers()
        except CellError:
            continue
        if (above := values[:-1][~np.isnan(values[:-1])]).size:
            decimals = re.search(r"[.,](\d+)$", text)
            rounding = 0.5 * 10.0 ** -len(decimals[1] if decimals else "")
            agree.append(np.isclose(values[-1], above.mean(), atol=rounding))
    return bool(agree) and all(agree)


def check_subtotals(table: Table, cells: Any, text: bytes, start: int) -> None:
    """The rows begin at `start` in the text. "Total" may be part of a name, so such a row must also add up."""
    if all(text.find(word, start) < 0 for word in _TOTAL_BYTES):
        return
    for position, column in enumerate(cells.columns):
        rows = np.flatnonzero(from_arrow(pc.match_substring_regex(column, _TOTAL_WORD, ignore_case=True), "uint8"))
        if not 0 < 2 * len(rows) <= table.rows:
            continue
        label = column[int(rows[0])].as_py().strip()
        if _SUBTOTAL.fullmatch(label) or _are_sums(table, rows):
            problem = f"{quoted(label)} marks a totals row, not data"
            raise table.error(position, CellError(rows[0], problem, "remove such lines from the file"))


def _are_sums(table: Table, rows: Array) -> bool:
    """Whether in some column most of the rows hold the sum of those since the one before, or until the next."""
    for column in table.columns:
        try:
            values = np.nan_to_num(column.numbers())
        except CellError:
            continue
        with np.errstate(all="ignore"):
            starts, stops = np.append(0, rows + 1), np.append(rows, table.rows)
            running = np.append(0, np.cumsum(values))
            sums, sizes = running[stops] - running[starts], stops - starts
            for side in (slice(-1), slice(1, None)):
                agree = np.isclose(values[rows], sums[side], 1e-6, 0) & (values[rows] != 0) & (sizes[side] > 1)
                # In a column of ones and zeros, a sum of one is chance.
                if 2 * np.count_nonzero(agree & (values[rows] != 1)) > len(rows):
                    return True
    return False
