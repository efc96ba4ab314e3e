"""Writing a command's output file, which may be a link, a pipe or a file that must be kept."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from graphdl._util import writing
from graphdl.runs.protected import check_not_a_run
from graphdl.errors import GraphdlError


@contextmanager
def replacing(file: Path, clean_up: bool = True) -> Iterator[IO[bytes]]:
    check_not_a_run(file)
    if file.exists() and not file.is_file():
        # A pipe or a device is written to, not replaced.
        with file.open("wb") as stream:
            yield stream
        return
    target = file.resolve() if file.is_symlink() else file
    if target.exists() and not os.access(target, os.W_OK):
        raise GraphdlError(f"cannot write {file}: Permission denied")
    with writing.replacing(target, target if target.exists() else None, clean_up) as stream:
        yield stream
