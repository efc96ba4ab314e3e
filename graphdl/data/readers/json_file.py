"""Reads JSON Lines, or a JSON array of records, into a table."""

import io
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdl._util.wording import quoted
from graphdl.data.readers import dataframes
from graphdl.data.readers.files import as_utf8, read_buffer
from graphdl.data.settings import DataSettings
from graphdl.data.tables.arrow import arrow_strings
from graphdl.data.tables.integers import LONG
from graphdl.data.tables.parsing import read_integer
from graphdl.data.tables.table import Table
from graphdl.errors import GraphdlError

_SAMPLE_LINES = 100
_LONG_WHOLE = re.compile(rb"\.0(?<=\d{16}\.0)")
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


def read_json(path: Path, settings: DataSettings) -> Table:
    origin = str(path)
    data = as_utf8(bytes(read_buffer(path)), origin, settings.encoding)
    if (table := _read_with_arrow(data)) is not None:
        return replace(dataframes.from_frame(table, settings, ()), origin=origin, line_of=lambda row: row + 1)
    text = data.decode()
    # A hook for floats makes `json` slower, so only a file that needs it gets it.
    loads = partial(json.loads, parse_float=_exact) if settings.version > 1 and _LONG_WHOLE.search(data) else json.loads
    if text.lstrip().startswith("["):
        return dataframes.from_records(_parsed(loads, text, origin, 1), settings, origin)
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    records = [_parsed(loads, line, origin, number) for number, line in lines.items()]
    for number, record in zip(lines, records, strict=True):
        if not isinstance(record, dict):
            raise GraphdlError(f"{origin}, line {number}: {quoted(record)} is not a map from column to value")
    return replace(dataframes.from_records(records, settings, origin), line_of=list(lines).__getitem__)


def _read_with_arrow(data: bytes) -> Any:
    """Return an Arrow table if each line is one flat record like the first few, and otherwise None."""
    text = np.frombuffer(data, np.uint8)
    starts = np.append(0, np.flatnonzero(text[:-1] == ord("\n")) + 1)
    # Arrow ignores where lines end.
    if len(starts) <= _SAMPLE_LINES or (text[starts] != ord("{")).any():
        return None
    from pyarrow.json import ParseOptions, read_json

    def parse(schema: Any) -> Any:
        return read_json(pa.BufferReader(data), None, ParseOptions(schema, unexpected_field_behavior="error"))

    try:
        sample = [json.loads(line) for line in islice(io.BytesIO(data), _SAMPLE_LINES)]
        # Arrow's own guess at the types would turn some text into dates.
        schema = pa.schema([(key, _arrow_type(record.get(key) for record in sample)) for key in max(sample, key=len)])
        try:
            table = parse(schema)
        except pa.ArrowInvalid:
            # A column may have its first fraction further down.
            floats = [each.with_type(pa.float64()) if each.type == pa.int64() else each for each in schema]
            table = _with_integers(parse(pa.schema(floats)), schema)
        table.validate(full=True)
    except (pa.ArrowException, ValueError, RecursionError):
        return None
    numbers = [column for column in table.columns if column.type in (pa.float64(), pa.int64())]
    if table.num_rows != len(starts) or any(map(_need_python, numbers)):
        return None
    booleans = arrow_strings(["True", "False"])
    columns = [pc.if_else(column, *booleans) if column.type == pa.bool_() else column for column in table.columns]
    return pa.Table.from_arrays(columns, table.column_names)


def _with_integers(table: Any, schema: Any) -> Any:
    """Cast columns to the types of the schema, where that loses nothing."""
    for position, field in enumerate(schema):
        with suppress(pa.ArrowInvalid):
            table = table.set_column(position, field, table[position].cast(field.type))
    return table


def _need_python(numbers: Any) -> bool:
    """Whether there is a long integer, whose digits a float would lose, or a NaN, which Arrow parses otherwise."""
    return bool((pc.max(pc.abs(numbers)).as_py() or 0) >= LONG or pc.any(pc.is_nan(numbers)).as_py())


def _arrow_type(values: Iterable[Any]) -> Any:
    """Return the Arrow type for these values. If none suits them, Arrow will refuse the file."""
    kinds = set(map(type, values))
    return next((_ARROW_TYPES[kind] for kind in (float, int, str, bool) if kind in kinds), pa.int64())


def _exact(number: str) -> float:
    """Parse a JSON float. A long id keeps its digits even if it is written with `.0`."""
    value = float(number)
    return (read_integer(number, ".") or value) if abs(value) >= LONG else value


def _parsed(loads: Callable[[str], Any], text: str, origin: str, line: int) -> Any:
    try:
        return loads(text)
    except json.JSONDecodeError as error:
        place = f"{origin}, line {line + error.lineno - 1}, column {error.colno}"
        note = 'graphdl reads a record on each line, such as {"a": 1, "b": 2}, or one array of records'
        raise GraphdlError(f"{place}: this is not JSON ({error.msg})", notes=[note]) from None
    except (ValueError, RecursionError):
        raise GraphdlError(f"{origin}, line {line}: the JSON is nested too deeply, or a number is too long") from None
