"""Files to bytes and arrays. Paths are taken literally, and nothing is ever unpickled."""

import codecs
import gzip
import io
import math
import re
import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

import numpy as np

from graphdl.data import mapped
from graphdl.errors import GraphdlError, Span, did_you_mean
from graphdl.graph import Array
from graphdl.wording import listed, one_line

Kind = Literal["npy", "npz", "idx", "text", "workbook", "parquet", "json", "image", "folder"]

_GZIP = b"\x1f\x8b"
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IMAGES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm")
_TABLES: dict[Kind, tuple[str, ...]] = {
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "parquet": (".parquet", ".pq"),
    "json": (".json", ".jsonl", ".ndjson"),
}
_UNSUPPORTED = {
    "Arrow files": (".feather", ".arrow"),
    "HEIC, AVIF and SVG images": (".heic", ".heif", ".avif", ".svg"),
    "archives other than .gz": (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"),
}
_MNIST_NAME = re.compile(r"(train|t10k)-(images-idx3|labels-idx1)-ubyte\.gz")


def absence_notes(path: Path) -> list[str]:
    """How to come by a file that is not there."""
    if _MNIST_NAME.fullmatch(path.name):
        return [
            f"for Fashion-MNIST, run in a clone of graphdl: python tools/get_fashion_mnist.py --to {path.parent}",
            "or put its four .gz files in that folder, from https://github.com/zalandoresearch/fashion-mnist",
        ]
    return [one_line(note) for note in did_you_mean(path.name, [other.name for other in path.parent.glob("*")])]


@contextmanager
def _opened(path: Path, span: Span | None = None) -> Iterator[io.BufferedIOBase]:
    """The file's bytes, unpacked if they are gzipped. Whatever goes wrong in reading them names the file."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
    except FileNotFoundError:
        raise GraphdlError(f"there is no file {path}", span, absence_notes(path)) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GraphdlError(f"{path} is damaged: {error}", span) from None
    except OSError as error:
        raise GraphdlError(f"cannot read {path}: {error.strerror or error}", span) from None
    except MemoryError:
        raise GraphdlError(f"{path} does not fit in memory", span) from None


def read_buffer(path: Path) -> memoryview:
    """NumPy asks for large pages, which makes this as fast as a map. A map would crash if the file were cut short."""
    with _opened(path) as file:
        start = np.empty(path.stat().st_size, np.uint8)
        start, rest = start[: file.readinto(start.data)], file.read()
        return (np.append(start, np.frombuffer(rest, np.uint8)) if rest else start).data


def as_utf8(data: bytes, origin: str, encoding: str | None) -> bytes:
    marks = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
    marks |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
    encoding = next((name for mark, name in marks.items() if data.startswith(mark)), encoding)
    note = 'name its encoding, such as `encoding = "cp1252"` for a file from Windows, or save it as UTF-8'
    try:
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise GraphdlError(f"{origin}, line {line}: the text is not {encoding or 'UTF-8'}", notes=[note]) from None
    if b"\0" in data:
        raise GraphdlError(f"{origin} is not a text table: it holds zero bytes", notes=[f"if it is text, {note}"])
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGES


def file_kind(path: Path, span: Span | None) -> Kind:
    if "\0" in str(path):
        raise GraphdlError(f"there is no file {one_line(str(path))}", span)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    for kind, suffixes in _UNSUPPORTED.items():
        if suffix in suffixes:
            note = "graphdl reads CSV, .xlsx, Parquet and JSON Lines, .npy, .npz and IDX arrays, and images such as PNG"
            raise GraphdlError(f"cannot read {path}: {kind} are not supported", span, [note])
    table = next((kind for kind, suffixes in _TABLES.items() if suffix in suffixes), None)
    # Looking into a pipe would use up its first bytes.
    with suppress(OSError):
        if path.is_fifo():
            return table or "text"
        if path.is_dir():
            return "folder"
    with _opened(path, span) as file:
        start = file.read(6)
    if table:
        return table
    if is_image(path):
        return "image"
    if suffix == ".npy" or start == b"\x93NUMPY":
        return "npy"
    if suffix == ".npz":
        return "npz"
    return "idx" if start[:2] == b"\0\0" and start[2:4] != b"\xfe\xff" else "text"


@contextmanager
def _numpy_format(path: Path) -> Iterator[None]:
    try:
        yield
    except (GraphdlError, MemoryError):
        raise
    # A damaged file surfaces as any of a dozen errors from zipfile, tokenize, ast and NumPy itself.
    except Exception as error:
        if "object" in str(error).lower() and isinstance(error, ValueError):
            raise GraphdlError(f"{path} holds pickled Python objects, which graphdl never loads") from None
        raise GraphdlError(f"{path} is damaged, or is not a NumPy file: {one_line(str(error))[:200]}") from None


def read_npy(path: Path) -> Array:
    with _opened(path) as file, _numpy_format(path), np.errstate(over="raise"):
        if isinstance(file, gzip.GzipFile):
            return _unpacked(file)
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def read_npz(path: Path, names: Collection[str]) -> dict[str, Array]:
    import zipfile

    with _opened(path) as file, _numpy_format(path), zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        for name in names:
            if name not in members:
                raise GraphdlError(f"{path} has no array {name}", notes=[f"it holds {listed(members)}"])
        return {name: _unpacked(archive.open(members[name])) for name in names}


def _unpacked(file: IO[bytes] | gzip.GzipFile) -> Array:
    """The array in a stream of .npy. A large one goes to a temporary file, as an archive's is packed or unaligned."""
    form = np.lib.format
    read_header = form.read_array_header_1_0 if form.read_magic(file) == (1, 0) else form.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    size = math.prod(shape) * dtype.itemsize
    if size <= mapped.LARGE_BYTES or dtype.hasobject:
        file.seek(0)
        return form.read_array(file, allow_pickle=False)
    data = mapped.spooled(iter(lambda: file.read(mapped.READ_BYTES), b""))
    return data.view(dtype).reshape(shape, order="F" if is_fortran else "C")


def read_idx(path: Path) -> Array:
    with _opened(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[2] not in _IDX_TYPES or not 0 < magic[3] <= 32:
            raise GraphdlError(f"{path} is damaged, or is not an IDX file: it starts with {magic.hex(' ')}")
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise GraphdlError(f"{path} is damaged: it ends inside its header")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_IDX_TYPES[magic[2]])
        promised = math.prod(shape) * dtype.itemsize
        is_whole = not isinstance(file, gzip.GzipFile) and path.stat().st_size == file.tell() + promised
        if is_whole and promised > mapped.LARGE_BYTES:
            return np.asarray(np.memmap(path, dtype, "r", file.tell(), shape))
        # Memory follows what the file really holds, not what its header claims.
        data = bytearray()
        while len(data) <= promised and (piece := file.read(mapped.READ_BYTES)):
            data += piece
    if len(data) != promised:
        found = "more" if len(data) > promised else f"{len(data):,}"
        raise GraphdlError(f"{path} is damaged: its header promises {promised:,} bytes of data, but it has {found}")
    if not promised:
        raise GraphdlError(f"{path} holds no data")
    return np.frombuffer(data, dtype).reshape(shape)
