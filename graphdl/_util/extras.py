"""Packages that only some features need."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphdl.errors import GraphdlError


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Around the imports that an extra serves: a missing package gets the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        install = f'in your clone of graphdl, run: pip install -e ".[{extra}]"'
        raise GraphdlError(f"this needs the package {str(error.name).partition('.')[0]}", notes=[install]) from None
