"""The choice of back end."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphdl import memory
from graphdl.errors import GraphdlError, did_you_mean
from graphdl.graph import Array, Executable, Program
from graphdl.interpret import Interpreter
from graphdl.native.profile import Profile

NAMES = ("native", "numpy")
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Backend:
    name: str = "native"
    # None is every core that the process may use. Results do not depend on it.
    threads: int | None = None
    # Collects the time of each native kernel.
    profile: Profile | None = None
    # The processes that share each scan.
    ranks: int = 1

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            message = f"there is no back end named {self.name}: choose {' or '.join(NAMES)}"
            raise GraphdlError(message, notes=did_you_mean(str(self.name), NAMES))
        if self.threads is not None and not (type(self.threads) is int and 1 <= self.threads <= _MOST_THREADS):
            raise GraphdlError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {self.threads!r}")

    def compile(self, program: Program, rows: int = 0) -> Executable:
        """`rows` is the most that one step will be given. Code is tuned to it, and serves any smaller number."""
        state = sum(map(memory.size_of, program.updates.values()))
        memory.require(state, "keeping the parameters and the optimiser's memory", program.updates.values(), held=True)
        if self.name == "numpy":
            return _MeasuredInterpreter(program)
        from graphdl.native.executable import NativeExecutable

        return NativeExecutable(program, rows, self.threads, profile=self.profile)

    def shuffle(self, rows: Array, into: Array, seed: int, epoch: int) -> None:
        """Copy int64 row numbers in an order that depends only on the seed and the epoch, on every back end."""
        if self.name == "numpy":
            shuffle = _shuffle
        else:
            from graphdl.native.shuffle import shuffle
        shuffle(np.ascontiguousarray(rows), into, np.random.SFC64([seed, epoch]))


def _shuffle(items: Array, into: Array, bits: np.random.SFC64) -> None:
    """Each item in turn changes places with itself or an earlier one, as 32 random bits choose."""
    draws: Array = bits.random_raw(len(items) // 2 + 1).view(np.uint32)[: len(items)]
    shuffled = items.tolist()
    for at, other in enumerate((draws * np.arange(1, len(items) + 1, dtype=np.uint64) >> 32).tolist()):
        shuffled[at], shuffled[other] = shuffled[other], shuffled[at]
    into[:] = shuffled


class _MeasuredInterpreter(Interpreter):
    """It refuses a step whose schedule's peak does not fit."""

    _rows_that_fit = -1

    def run(self, values: Mapping[str, Array], rows: int = 0) -> dict[str, Array]:
        if rows > self._rows_that_fit:
            alive = peak = 0
            for step in self._steps:
                alive += memory.made_size(step.node, rows)
                peak = max(peak, alive)
                alive -= sum(memory.made_size(dead, rows) for dead in step.frees)
            # The results are copied at the end, when all else has been freed.
            roots = self._program.roots
            peak = max(peak, alive + sum(memory.size_of(root, rows) for root in roots))
            memory.require_step(peak, (step.node for step in self._steps), roots, rows)
            self._rows_that_fit = rows
        return super().run(values, rows)
