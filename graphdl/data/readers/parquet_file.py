"""Reads Parquet files into tables."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from graphdl._util.wording import one_line
from graphdl.data.readers import dataframes
from graphdl.data.readers.files import read_buffer
from graphdl.data.settings import DataSettings
from graphdl.data.tables.table import Table
from graphdl.errors import GraphdlError


def read_parquet(path: Path, settings: DataSettings, expected: Collection[str]) -> Table:
    try:
        table = ParquetFile(pa.BufferReader(read_buffer(path)), page_checksum_verification=True).read()
        table.validate(full=True)
        return replace(dataframes.from_frame(table, settings, expected), origin=str(path))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise GraphdlError(f"{path} is damaged, or is not a Parquet file: {one_line(str(error))[:200]}") from None
