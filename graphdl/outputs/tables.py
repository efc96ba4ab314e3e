"""Writes outputs as CSV or Parquet, a batch of rows at a time. A missing value or NaN is an empty cell."""

import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from graphdl.graph import Array

# What a spreadsheet would take for a formula. A signed number is only a number.
_FORMULA = re.compile(r"(?![+-][0-9.]+$)(\s*[=+\-@]|[\t\r])")
_BATCH_CELLS = 1 << 20
_LEAST_BATCH_ROWS = 1024


def columns(outputs: Mapping[str, Array], labels: Mapping[str, list[Any]]) -> dict[str, Array]:
    """A column for each output, or for each entry of a wide one: `probs.Adelie`, `code.0`."""
    found = {}
    for name, value in outputs.items():
        rows = np.atleast_1d(value)
        for index in np.ndindex(rows.shape[1:]):
            parts = [*index[:-1], labels[name][index[-1]]] if index and name in labels else index
            is_single = rows.shape[1:] == (1,) and name not in labels
            found[name if is_single else ".".join(map(str, [name, *parts]))] = rows[(slice(None), *index)]
    return found


def write_csv(stream: IO[bytes], table: Mapping[str, Array]) -> None:
    stream.writelines(csv_chunks(table))


def write_parquet(stream: IO[bytes], table: Mapping[str, Array]) -> None:
    import pyarrow.parquet

    batches = _batches(table, for_spreadsheets=False)
    first = next(batches)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)


def csv_chunks(table: Mapping[str, Array]) -> Iterator[bytes]:
    import pyarrow.csv

    for number, batch in enumerate(_batches(table, for_spreadsheets=True)):
        sink = pyarrow.BufferOutputStream()
        pyarrow.csv.write_csv(batch, sink, pyarrow.csv.WriteOptions(include_header=not number))
        text = sink.getvalue().to_pybytes()
        # Readers skip an empty line, and would lose the row. Missing text is quoted already.
        has_empty_lines = batch.num_columns == 1 and batch.column(0).null_count
        yield re.sub(rb"(?m)^\n", b'""\n', text) if has_empty_lines else text


def _batches(table: Mapping[str, Array], for_spreadsheets: bool) -> Iterator[Any]:
    """The table as Arrow tables of some rows each. There is at least one."""
    import pyarrow

    def column(cells: Array) -> Any:
        if for_spreadsheets and cells.dtype.kind == "U":
            return pyarrow.array(_escape_formulas(cells))
        missing = np.isnan(cells) if cells.dtype.kind == "f" else np.ma.getmaskarray(cells)
        return pyarrow.array(np.ma.getdata(cells), mask=missing if missing.any() else None)

    step = max(_LEAST_BATCH_ROWS, _BATCH_CELLS // max(1, len(table)))
    for start in range(0, max([1, *map(len, table.values())]), step):
        yield pyarrow.table({name: column(cells[start : start + step]) for name, cells in table.items()})


def _escape_formulas(cells: Array) -> Array:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    texts, positions = np.unique(cells, return_inverse=True)
    return np.array([f"'{text}" if _FORMULA.match(text) else text for text in texts], str)[positions]
