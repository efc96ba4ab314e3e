"""Results go to standard output, and everything else to standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphdl._util.wording import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def notify(text: str) -> None:
    """Training goes on even if nobody is listening."""
    if sys.stderr:
        with suppress(OSError):
            print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def native_warnings_dropped() -> Iterator[None]:
    """The Fontconfig inside pygraphviz complains of newer systems' settings, straight to file descriptor 2."""
    with Path(os.devnull).open("wb") as nowhere:
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)
