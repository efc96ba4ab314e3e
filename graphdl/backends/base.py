"""The protocol that a back end follows, and the part of it that back ends on the CPU share."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from graphdl.backends.native.runtime.profile import Profile
from graphdl.graph import Array, Executable, Program, aligned_zeros

# Memory that a back end has allocated. Only that back end and its executables may look inside.
Buffer: TypeAlias = Array


class Backend(Protocol):
    """It compiles programs, and owns the buffers that they update."""

    @property
    def name(self) -> str: ...

    @property
    def threads(self) -> int | None:
        """The most threads to use, or None for every core. No result depends on it."""

    @property
    def profile(self) -> Profile | None:
        """Collects the time of each kernel."""

    @property
    def ranks(self) -> int:
        """The processes that share each scan."""

    def compile(self, program: Program, rows: int = 0) -> Executable:
        """An executable that is tuned to steps of `rows` rows, and serves any smaller number."""

    def shuffle(self, rows: Array, into: Array, seed: int, epoch: int) -> None:
        """Copy int64 row numbers in an order that depends only on the seed and the epoch, on every back end."""

    def zeros(self, shape: tuple[int, ...], dtype: str, skew: int = 0) -> Buffer:
        """A new buffer. Large ones that are read side by side should each have another `skew`."""

    def read(self, buffer: Buffer) -> Array:
        """A buffer's values. The array may be the buffer's own memory, so copy it to keep it."""

    def write(self, buffer: Buffer, values: Array) -> None:
        """Replace a buffer's values, converting them to its type."""


@dataclass(frozen=True)
class CpuBackend:
    """The base of back ends whose buffers are NumPy arrays."""

    name: str
    threads: int | None = None
    profile: Profile | None = None
    ranks: int = 1

    def zeros(self, shape: tuple[int, ...], dtype: str, skew: int = 0) -> Buffer:
        return aligned_zeros(shape, dtype, skew)

    def read(self, buffer: Buffer) -> Array:
        return buffer

    def write(self, buffer: Buffer, values: Array) -> None:
        if buffer.dtype == values.dtype:
            buffer[...] = values
            return
        with np.errstate(over="ignore"):
            buffer[...] = values
