"""Large arrays live in files, so that the system keeps in memory only what there is room for."""

import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array

LARGE_BYTES = 1 << 26
PIECE_BYTES = 1 << 24
# So few stay in the cache between being read and written.
READ_BYTES = 1 << 20


def is_large_and_mapped(array: Array) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    return array.nbytes > LARGE_BYTES and isinstance(owner, np.memmap)


def spooled(pieces: Iterable[bytes]) -> Array:
    """The bytes, mapped from a temporary file that goes when the array does."""
    from concurrent.futures import ThreadPoolExecutor

    def write(piece: bytes) -> None:
        try:
            file.write(piece)
            file.flush()
        except OSError as error:
            message = f"cannot unpack a large array into {tempfile.gettempdir()}: {error.strerror}"
            raise GraphdlError(message, notes=["TMPDIR sets the folder for temporary files"]) from None

    with tempfile.TemporaryFile() as file, ThreadPoolExecutor(1) as writer:
        # Each piece is written while the next is made.
        written = writer.submit(write, b"")
        for piece in pieces:
            written.result()
            written = writer.submit(write, piece)
        written.result()
        return np.asarray(np.memmap(file, np.uint8, "r"))


def converted(array: Array, dtype: str) -> Array:
    """A C-contiguous copy in a temporary file, made a few rows at a time."""
    step = max(1, PIECE_BYTES * len(array) // array.nbytes)
    pieces = (array[start : start + step].astype(dtype, "C").tobytes() for start in range(0, len(array), step))
    return spooled(pieces).view(dtype).reshape(array.shape)
