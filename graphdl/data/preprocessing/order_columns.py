"""Reads the columns that `group` and `time` name."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from graphdl._util.notices import Info
from graphdl._util.wording import quoted
from graphdl.data.preprocessing import dates
from graphdl.data.preprocessing.arrays import sorted_codes
from graphdl.data.row_order import RowOrder
from graphdl.data.settings import DataSettings
from graphdl.data.tables.table import CellError, Column, Table
from graphdl.errors import GraphdlError
from graphdl.graph import Array

_AS_THEY_STAND = "to take the rows in the order that they stand in, put `time = false` in the data block"


class TableColumn(NamedTuple):
    table: Table
    position: int

    @property
    def column(self) -> Column:
        return self.table.columns[self.position]

    @property
    def name(self) -> str:
        return self.table.names[self.position]

    def error(self, error: CellError) -> GraphdlError:
        return self.table.error(self.position, error)


def only_date_column(tables: Collection[Table]) -> TableColumn | None:
    """The one column of dates or times, unless it has only times of day."""
    columns = [TableColumn(table, position) for table in tables for position in range(len(table.columns))]
    found = [(each, first) for each in columns if (first := dates.first_date(each.column, each.table.rows))]
    return found[0][0] if len(found) == 1 and not dates.is_time_of_day(found[0][1]) else None


def read_order(columns: Mapping[str, TableColumn], count: int, settings: DataSettings) -> tuple[RowOrder, list[str]]:
    """The order of `count` rows from the columns for "group" and "time", if there are any, and the notices."""
    found: dict[str, Array] = {}
    for key, each in columns.items():
        if each.table.rows != count:
            message = f"the {key} column {quoted(each.name)} has {each.table.rows:,} rows, but the inputs have"
            raise GraphdlError(f"{message} {count:,}", settings.span(key))
        try:
            found[key] = _groups(each.column) if key == "group" else _times(each.column, found.get("group"))
        except CellError as error:
            error.notes = (*error.notes, *[_AS_THEY_STAND] * (key == "time" and settings.time is None))
            raise each.error(error) from None
    order = RowOrder(count, found.get("group"), found.get("time"))
    if "time" not in columns:
        return order, []
    time = columns["time"]
    if settings.reads_neighbours:
        _check_one_row_a_time(order, time)
    is_news = settings.time is None and order.in_time(None) is not None
    return order, [Info(f"{time.table.origin}: sorted the rows by {quoted(time.name)}")] * is_news


def _groups(column: Column) -> Array:
    """The rows with a gap are a group too."""
    codes = column.categories().codes + 1
    first = np.full(int(codes.max(initial=0)) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return np.asarray(np.argsort(np.argsort(first))[codes], np.int64)


def _times(column: Column, groups: Array | None) -> Array:
    if not column.holds_numbers():
        values, *others = dates.readings(column)
    else:
        values, others = column.numbers(), []
        if column.long_integers():
            values = np.where(np.isnan(values), np.nan, sorted_codes(column.categories(), 2))
    ranks = _ranks(values, groups)
    for other in others:
        if (differ := _ranks(other, groups) != ranks).any():
            row = int(differ.argmax())
            problem = f"in dates such as {quoted(column.cell(row))}, either the day or the month could come first"
            raise CellError(row, problem, "write dates as 2024-12-31")
    return ranks


def _ranks(times: Array, groups: Array | None) -> Array:
    """Rows with no time may end a source that is one series, in order. They are the steps that are to be forecast."""
    is_gap = np.isnan(times)
    known = len(times) - int(is_gap.sum())
    is_sorted = (times[1:known] >= times[: max(0, known - 1)]).all() and not is_gap[:known].any()
    if known < len(times) and not (is_sorted and groups is None):
        raise CellError(int(is_gap.argmax()), "the time is missing, so the row has no place among the others")
    if not is_sorted:
        return np.unique(times, return_inverse=True)[1]
    ranks = np.zeros(len(times), np.int64)
    np.cumsum(times[1:] != times[:-1], out=ranks[1:])
    return ranks


def _check_one_row_a_time(order: RowOrder, time: TableColumn) -> None:
    """Rows of one time are not steps of one series. Most often they are of several, such as one for each shop."""
    assert order.times is not None
    rows = order.series
    is_repeat = (np.diff(order.times[rows]) == 0) & (np.diff(order.places[rows]) == 1)
    if not is_repeat.any():
        return
    row, table = int(rows[1:][is_repeat].min()), time.table
    value = time.column.cell(row) or f"{time.column.numbers()[row]:.15g}"
    problem = f"{quoted(value)} comes twice{' in one group' * (order.groups is not None)}, so the rows are no series"
    name = next((name for name, column in zip(table.names, table.columns, strict=True) if _parts(column, order)), "…")
    advice = f"if there are several series, name the column that tells them apart: `group = {quoted(name)}`"
    raise time.error(CellError(row, problem, advice, _AS_THEY_STAND))


def _parts(column: Column, order: RowOrder) -> bool:
    """Whether the column, as the group, would leave series that have several rows, and one at a time."""
    try:
        groups = _groups(column)
    except CellError:
        return False
    assert order.times is not None
    return bool(2 * groups.max() < order.count == len(np.unique(groups * order.count + order.times)))
