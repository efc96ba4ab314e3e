"""Files that hold arrays: .npy, .npz and IDX. Nothing is ever unpickled."""

import math
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from zlib_ng.gzip_ng import GzipNGFile

from graphdl._util.wording import listed, one_line
from graphdl.data.readers import memmap
from graphdl.data.readers.files import opened
from graphdl.errors import GraphdlError
from graphdl.graph import Array

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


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
    with opened(path) as file, _numpy_format(path), np.errstate(over="raise"):
        if isinstance(file, GzipNGFile):
            return _unpacked(file)
        return _read_array(file, partial(memmap.snapshot, file, path))


def read_npz(path: Path, names: Collection[str], optional: Collection[str] = ()) -> dict[str, Array]:
    import zipfile

    with opened(path) as file, _numpy_format(path), zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        for name in names:
            if name not in members:
                raise GraphdlError(f"{path} has no array {name}", notes=[f"it holds {listed(members)}"])
        return {name: _unpacked(archive.open(members[name])) for name in (*names, *optional) if name in members}


def _unpacked(file: IO[bytes] | GzipNGFile) -> Array:
    """A large array goes to a temporary file, as an archive's is packed or unaligned."""
    return _read_array(file, lambda: memmap.spooled(iter(lambda: file.read(memmap.READ_BYTES), b"")))


def _read_array(file: Any, map_rest: Callable[[], Array]) -> Array:
    """The array in a stream of .npy. If it is large, `map_rest` gives the bytes that follow the header."""
    form = np.lib.format
    read_header = form.read_array_header_1_0 if form.read_magic(file) == (1, 0) else form.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    size = math.prod(shape) * dtype.itemsize
    if size <= memmap.LARGE_BYTES or dtype.hasobject:
        file.seek(0)
        return form.read_array(file, allow_pickle=False)
    return map_rest()[:size].view(dtype).reshape(shape, order="F" if is_fortran else "C")


def read_idx(path: Path) -> Array:
    with opened(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[2] not in _IDX_TYPES or not 0 < magic[3] <= 32:
            raise GraphdlError(f"{path} is damaged, or is not an IDX file: it starts with {magic.hex(' ')}")
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise GraphdlError(f"{path} is damaged: it ends inside its header")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_IDX_TYPES[magic[2]])
        promised = math.prod(shape) * dtype.itemsize
        is_whole = not isinstance(file, GzipNGFile) and path.stat().st_size == file.tell() + promised
        if is_whole and promised > memmap.LARGE_BYTES:
            return memmap.snapshot(file, path).view(dtype).reshape(shape)
        # Memory follows what the file really holds, not what its header claims.
        data = bytearray()
        while len(data) <= promised and (piece := file.read(memmap.READ_BYTES)):
            data += piece
    if len(data) != promised:
        found = "more" if len(data) > promised else f"{len(data):,}"
        raise GraphdlError(f"{path} is damaged: its header promises {promised:,} bytes of data, but it has {found}")
    if not promised:
        raise GraphdlError(f"{path} holds no data")
    return np.frombuffer(data, dtype).reshape(shape)
