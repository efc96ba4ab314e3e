"""Dates and times in a column of text, as numbers."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial

import numpy as np

from graphdl._util.wording import quoted
from graphdl.data.tables.parsing import is_date
from graphdl.data.tables.table import CellError, Column
from graphdl.graph import Array

_LAYOUTS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%b %Y", "%b %y"),
)
_CENTURY = 36525 * 86400
_CLOCK = re.compile(r"(?:^|,?[T ]+)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?$", re.IGNORECASE)


def first_date(column: Column, rows: int) -> str | None:
    """The column's first date or time of day, if most of its first cells hold one."""
    if not any(character in column.cell(row) for row in range(min(rows, 3)) for character in "-/.: "):
        return None
    cells = list(filter(None, map(column.cell, range(min(rows, 9)))))
    dates = list(filter(is_date, cells))
    return dates[0] if 2 * len(dates) > len(cells) else None


def is_time_of_day(text: str) -> bool:
    return bool(_CLOCK.match(text))


def readings(column: Column) -> list[Array]:
    """Seconds since 1970, with NaN for a gap, in each way that the whole column can be read. Raises CellError.

    There are two where the day and the month could be the other way round. A time with no zone is taken as UTC.
    """
    if (seconds := _by_arrow(column)) is not None:
        return [seconds]
    levels, codes = column.categories()
    found, furthest = [], 0
    readers: list[Callable[[str], float]] = [partial(_in_layout, cache(partial(_day, each))) for each in _LAYOUTS]
    for layout, read in zip(("", *_LAYOUTS), (_iso, *readers), strict=True):
        values: list[float] = []
        with suppress(ValueError):
            values.extend(read(str(level)) for level in levels)
            found.append(np.append(_in_one_century(values) if "%y" in layout else values, np.nan)[codes])
        furthest = max(furthest, len(values))
    if not found:
        problem = f"{quoted(levels[furthest])} is not a date{' like those before it' * bool(furthest)}"
        raise CellError(int(np.argmax(codes == furthest)), problem, "write dates as 2024-12-31 or 2024-12-31 23:59:00")
    return found


def _in_one_century(seconds: list[float]) -> list[float]:
    """Python takes the year 68 for 2068 and 69 for 1969, which would tear a series that runs through them."""
    times = np.sort(seconds)
    gaps = np.diff(times)
    if not len(gaps) or gaps.max() < 2 * (_CENTURY - np.ptp(times)):
        return seconds
    return [each - _CENTURY * (each > times[gaps.argmax()]) for each in seconds]


def _by_arrow(column: Column) -> Array | None:
    """Arrow reads ISO dates a hundred times as fast as Python does."""
    import pyarrow as pa

    from graphdl.data.tables.arrow import from_arrow
    from graphdl.data.tables.text_column import TextColumn

    if isinstance(column, TextColumn):
        for unit, per_second in (("us", 1e6), ("ns", 1e9)):
            for zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    return from_arrow(column.cells.cast(pa.timestamp(unit, zone)), "int64") / per_second
    return None


def _iso(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _in_layout(day: Callable[[str], float], text: str) -> float:
    clock = _CLOCK.search(text)
    if clock is None:
        return day(text)
    hours = int(clock[1]) % 12 + 12 * (clock[4].lower() == "pm") if clock[4] else int(clock[1])
    return day(text[: clock.start()]) + 3600 * hours + 60 * int(clock[2]) + float(clock[3] or 0)


def _day(layout: str, text: str) -> float:
    parts = (part if part.isdigit() else part[:3] for part in re.findall(r"\d+|[^\W\d]+", text))
    return datetime.strptime(" ".join(parts), layout).replace(tzinfo=UTC).timestamp()
