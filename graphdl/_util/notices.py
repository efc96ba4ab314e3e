"""Notes about data or a result. The command line prints them, and Python callers get them as warnings."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphdl.errors import GraphdlWarning

_printer: ContextVar[Callable[[str], None] | None] = ContextVar("printer", default=None)


class Info(str):
    """A note that only confirms what was asked for, such as the columns that an input took. It is no warning."""


def warn(notices: Iterable[str]) -> None:
    """Give each as a warning, at the line that called graphdl."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("graphdl."):
        frame, level = frame.f_back, level + 1
    for notice in notices:
        if not isinstance(notice, Info):
            warnings.warn(notice, GraphdlWarning, stacklevel=level)


def note(notices: Iterable[str]) -> None:
    """Print each if the command line is running, and otherwise `warn`."""
    if printer := _printer.get():
        for notice in notices:
            printer(notice)
    else:
        warn(notices)


@contextmanager
def printed_by(printer: Callable[[str], None]) -> Iterator[None]:
    """Send what is given to `note` to a function, and silence graphdl's warnings."""
    token = _printer.set(printer)
    try:
        with warnings.catch_warnings(action="ignore", category=GraphdlWarning):
            yield
    finally:
        _printer.reset(token)
