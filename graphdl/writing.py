"""Writing a file so that a reader finds the old one or the new one, never a part of either."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from graphdl.errors import GraphdlError


@contextmanager
def faults_named(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphdlError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def staged(path: Path, like: Path | None = None) -> Iterator[Path]:
    """A file that takes the place of `path` once it is whole, with the permissions of `like`.

    It has a folder to itself, for a writer that makes temporary files of its own.
    """
    folder = path.parent / f".graphdl-{secrets.token_hex(8)}.partial"
    partial = folder / "file"
    try:
        with faults_named(path):
            folder.mkdir(0o700 if like else 0o777)
            if not os.access(folder, os.X_OK):  # a umask may be meant for files alone
                folder.chmod(0o700)
            partial.touch()
            usual = partial.stat().st_mode
            yield partial
            with partial.open("ab") as stream:
                os.fsync(stream.fileno())
            if partial.stat().st_mode != (mode := like.stat().st_mode if like else usual):
                partial.chmod(mode)
            partial.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[IO[bytes]]:
    with staged(path, like) as partial, partial.open("wb") as stream:
        yield stream


def remove_partial_files(folder: Path) -> None:
    """Those that a killed writer left."""
    for path in folder.glob(".graphdl-*.partial"):
        shutil.rmtree(path, ignore_errors=True)


def moved_aside(path: Path, name: str) -> Path:
    """Rename a file or a folder to `name`, with the first number that is free in place of its `{}`."""
    names = (path.with_name(name.format(number)) for number in itertools.count(1))
    return path.rename(next(each for each in names if not each.exists()))
