"""Notes about data or a result. The command line prints them, and Python callers get them as warnings."""

import sys
import warnings
from collections.abc import Iterable

from graphdl.errors import GraphdlWarning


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
