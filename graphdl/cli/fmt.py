"""Formatting model files in place."""

import codecs
import sys
from collections.abc import Iterable
from pathlib import Path

from graphdl.cli.terminal import notify, say
from graphdl.errors import GraphdlError, Source
from graphdl.lang.syntax import limits
from graphdl.lang.syntax.files import decoded_source, read_content
from graphdl.lang.tooling.formatter import formatted
from graphdl.outputs.protected import replacing

_STANDARD_INPUT = Path("-")


def format_files(paths: Iterable[Path], check: bool) -> None:
    """A file with a mistake does not stop the others. With `check`, nothing is written."""
    files = [file for path in paths for file in _models_at(path)]
    failures = 0
    for file in files:
        try:
            failures += _format(file, check) and check
        except GraphdlError as error:
            notify(f"error: {error}")
            failures += 1
    if failures:
        raise GraphdlError(f"not formatted: {failures} of {len(files)}")


def _models_at(path: Path) -> list[Path]:
    if path == _STANDARD_INPUT or not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("*.dlm") if file.is_file())
    if not files:
        raise GraphdlError(f"there is no .dlm file in {path}")
    return files


def _format(file: Path, check: bool) -> bool:
    """Whether the file was out of form."""
    is_piped = file == _STANDARD_INPUT
    name = "<stdin>" if is_piped else str(file)
    old = sys.stdin.buffer.read(limits.FILE_SIZE.most + 1) if is_piped else read_content(file)
    new = _saved_like(old, decoded_source(name, old))
    if is_piped and not check:
        sys.stdout.buffer.write(new)
        sys.stdout.flush()
    elif new != old:
        if not check:
            with replacing(file) as stream:
                stream.write(new)
        say(f"{'would format' if check else 'formatted'} {name}")
    return new != old


def _saved_like(old: bytes, source: Source) -> bytes:
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    return mark + formatted(source).replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()
