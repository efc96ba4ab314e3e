"""The native back end. LLVM is imported only once something is compiled."""

import numpy as np

from graphdl.backends.base import CpuBackend
from graphdl.graph import Array, Executable, Program


class NativeBackend(CpuBackend):
    """Compiles programs to machine code for this processor."""

    def compile(self, program: Program, rows: int = 0) -> Executable:
        from graphdl.backends.native.executable import NativeExecutable

        return NativeExecutable(program, rows, self.threads, profile=self.profile)

    def shuffle(self, rows: Array, into: Array, seed: int, epoch: int) -> None:
        from graphdl.backends.native.runtime.shuffle import shuffle

        shuffle(np.ascontiguousarray(rows), into, np.random.SFC64([seed, epoch]))
