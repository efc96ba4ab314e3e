"""Formats model files in place."""

import codecs
from pathlib import Path

from graphdl.errors import GraphdlError
from graphdl.lang.syntax.files import decoded_source, read_content
from graphdl.lang.tooling.formatter import formatted
from graphdl.outputs.paths import as_path
from graphdl.outputs.protected import replacing


def format_files(*paths: str | Path, check: bool = False) -> list[Path]:
    """Space and indent model files in place. A file with an error does not stop the others, and is reported after them.

    Args:
        paths: `.dlm` files, or folders to search for them.
        check: Whether to write nothing.

    Returns:
        The files that changed, or with `check` those that would.
    """
    files = [file for path in paths for file in model_files(as_path(path))]
    changed, errors = [], []
    for file in files:
        try:
            if format_file(file, check):
                changed.append(file)
        except GraphdlError as error:
            errors.append(str(error))
    if errors:
        raise GraphdlError(f"not formatted: {len(errors)} of {len(files)}", notes=errors)
    return changed


def model_files(path: Path) -> list[Path]:
    """The `.dlm` files under a folder, or else the path itself."""
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("*.dlm") if file.is_file())
    if not files:
        raise GraphdlError(f"there is no .dlm file in {path}")
    return files


def format_file(file: Path, check: bool) -> bool:
    """Format one file, unless `check`, and return whether it needed that."""
    old = read_content(file)
    new = format_bytes(str(file), old)
    if new != old and not check:
        with replacing(file) as stream:
            stream.write(new)
    return new != old


def format_bytes(name: str, content: bytes) -> bytes:
    """Format a file's content, keeping its byte order mark and its line endings."""
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    text = formatted(decoded_source(name, content))
    return mark + text.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode()
