"""Tables that are already in memory: DataFrames, records, and columns by name."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from graphdl.data.settings import Settings
from graphdl.data.spelling import clean
from graphdl.data.table import Categories, CellError, Column, NumberColumn, Table
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.wording import quoted

_WHOLE, _FRACTIONAL = (int, np.integer), (float, np.floating)


class _NestedColumn(Column):
    """A column with a list or a map in a cell. It is a fault only if an input takes it."""

    def __init__(self, row: int) -> None:
        self._fault = CellError(row, "the cell holds a list or a map", "give each value a column, or use `ignore`")

    def holds_numbers(self) -> bool:
        return True

    def numbers(self) -> Array:
        raise self._fault

    def categories(self) -> Categories:
        raise self._fault

    def is_empty(self) -> bool:
        return False


def is_frame(value: object) -> bool:
    has_columns = hasattr(type(value), "schema") or hasattr(value, "columns")
    return has_columns and (hasattr(value, "iloc") or hasattr(value, "__arrow_c_stream__"))


def is_records(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Mapping)


def is_row(value: Any, expected: Collection[str]) -> bool:
    """Whether a pandas Series is one row of a table, and not a column."""
    return value.index.inferred_type == "string" and any(clean(name).casefold() in expected for name in value.index)


def from_frame(frame: Any, settings: Settings, expected: Collection[str]) -> Table:
    """A pandas DataFrame, or any table that speaks Arrow. An index is a column only if its name is `expected`."""
    import pyarrow as pa

    def is_wanted(name: object) -> bool:
        return clean(str(name)).casefold() in expected

    if hasattr(frame, "iloc"):
        levels = [(at, name) for at, name in enumerate(frame.index.names) if is_wanted(name) and name not in frame]
        series = [*frame.items(), *((name, frame.index.get_level_values(at).to_series()) for at, name in levels)]
        columns = [(name, _from_series(each, settings)) for name, each in series]
    else:
        frame = frame if isinstance(frame, pa.Table) else pa.RecordBatchReader.from_stream(frame).read_all()
        index = (frame.schema.pandas_metadata or {}).get("index_columns", [])
        cells = zip(frame.column_names, frame.columns, strict=True)
        columns = [(name, _from_arrow(each, settings)) for name, each in cells if name not in index or is_wanted(name)]
    return Table("the DataFrame", [clean(str(name)) for name, _ in columns], [each for _, each in columns], len(frame))


def from_records(rows: Sequence[Any], settings: Settings, origin: str = "the list of records") -> Table:
    """A key that some records lack is a gap in those."""
    for position, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise GraphdlError(f"{origin}: record {position} is {quoted(row)}, not a map from column to value")
    # The fullest record sets the order, so that a gap in the first does not move the positions.
    keys = dict.fromkeys(chain(max(rows, key=len, default=()), *rows))
    columns = [_from_values([row.get(key) for row in rows], settings) for key in keys]
    return Table(origin, [clean(str(key)) for key in keys], columns, len(rows))


def from_columns(given: Mapping[Any, Any], settings: Settings) -> Table:
    """Columns by name, or the single values of one record."""
    columns = {key: np.atleast_1d(np.asarray(v, None if hasattr(v, "dtype") else object)) for key, v in given.items()}
    rows = len(next(iter(columns.values())))
    for key, values in columns.items():
        if values.shape != (rows,):
            raise GraphdlError(f"the column {quoted(key)} has the shape {list(values.shape)}, but must be [{rows}]")
    names = [clean(str(key)) for key in columns]
    return Table("the data", names, [_from_array(values, settings) for values in columns.values()], rows)


def from_matrix(matrix: Array, origin: str, settings: Settings) -> Table:
    return Table(origin, [""] * matrix.shape[1], [_from_array(values, settings) for values in matrix.T], len(matrix))


def _from_array(values: Array, settings: Settings) -> Column:
    if values.dtype.kind in "iuf":
        return NumberColumn(values, settings.missing_values)
    return _from_values((values.astype(str) if values.dtype.kind in "SMm" else values).tolist(), settings)


def _from_values(values: list[Any], settings: Settings) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    if bool not in kinds and all(issubclass(kind, _WHOLE + _FRACTIONAL) for kind in kinds):
        # A long whole number may be a label, whose last digits a float would lose.
        if all(-(2**53) < value < 2**53 for value in values if isinstance(value, _WHOLE)):
            return NumberColumn(np.array(values, np.float64), settings.missing_values)
    elif kinds != {str} and (nested := _nested(values)) is not None:
        return nested
    import pyarrow as pa

    from graphdl.data.text_column import arrow_strings

    texts = ("" if value is None or _is_nan(value) else str(value) for value in values)
    return _text(pa.chunked_array([arrow_strings(texts)]), settings)


def _nested(values: Iterable[Any]) -> Column | None:
    rows = (row for row, value in enumerate(values) if isinstance(value, list | tuple | dict | np.ndarray))
    return next(map(_NestedColumn, rows), None)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and value != value


def _from_series(series: Any, settings: Settings) -> Column:
    import pyarrow as pa

    if series.dtype.kind in "iuf":
        is_masked = not isinstance(series.dtype, np.dtype) and series.hasnans
        values = series.to_numpy(np.float64, na_value=np.nan) if is_masked else series.to_numpy()
        return NumberColumn(values, settings.missing_values)
    if series.dtype == object and (nested := _nested(series)) is not None:
        return nested
    cells = pa.table({"cells": series.astype("string").fillna("")})["cells"].cast(pa.string())
    return _text(cells, settings, categorical=series.dtype.name == "category")


def _from_arrow(cells: Any, settings: Settings) -> Column:
    import pyarrow as pa

    from graphdl.data.text_column import arrow_strings, from_arrow

    if pa.types.is_integer(cells.type) and not cells.null_count:
        return NumberColumn(from_arrow(cells, str(cells.type)), settings.missing_values)
    empty, nan = arrow_strings(["", "nan"])
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        values = cells.cast("float64", safe=False).fill_null(nan.cast("float64"))
        return NumberColumn(from_arrow(values, "float64"), settings.missing_values)
    if pa.types.is_decimal(cells.type):
        return _from_arrow(cells.cast(pa.string()).cast("float64"), settings)
    try:
        return _text(cells.cast(pa.string()).fill_null(empty), settings, categorical=pa.types.is_dictionary(cells.type))
    except pa.ArrowException:
        return _from_values(cells.to_pylist(), settings)


def _text(cells: Any, settings: Settings, *, categorical: bool = False) -> Column:
    from graphdl.data.text_column import Notation, TextColumn

    return TextColumn(cells, Notation(settings.decimal, settings.missing_values), categorical=categorical)
