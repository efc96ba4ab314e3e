"""Worker threads, started when first needed. They sleep in Python, and spin in native code while a job runs."""

import ctypes
import enum
import os
import threading
from functools import cache

from graphdl.backends.native.runtime import jit
from graphdl.backends.native.target import host
from graphdl.graph import aligned_zeros

MOST_BUNDLES = 64
# Two cache lines, since processors fetch them in pairs.
WORDS_PER_LINE = 16


class Shared(enum.IntEnum):
    """The words of a team's memory. What different threads write lies on different lines."""

    TICKET = 0
    PHASE = 1
    TABLE = 2
    THREADS = 3
    BUSY = 4
    DONE = WORDS_PER_LINE
    CLAIMS = 2 * WORDS_PER_LINE


class Team:
    """One job at a time. A caller that finds the team taken works alone, with the same results."""

    def __init__(self, threads: int) -> None:
        code = jit.load("team", host(), _team_source)
        self._memory = aligned_zeros((Shared.CLAIMS + MOST_BUNDLES * WORDS_PER_LINE,), "int64")
        self._memory[Shared.THREADS] = threads
        self.address, self.share = self._memory.ctypes.data, code.address("share")
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(code.address("work"))
        self._taken = threading.Lock()
        self._bells = [threading.Lock() for _ in range(1, threads)]
        for number, bell in enumerate(self._bells, start=1):
            threading.Thread(target=self._serve, args=(number, bell), name=f"graphdl-{number}", daemon=True).start()

    def take(self) -> bool:
        if not self._taken.acquire(blocking=False):
            return False
        self._memory[Shared.BUSY] = 1
        for bell in self._bells:
            if bell.locked():
                bell.release()
        return True

    def give_back(self) -> None:
        self._memory[Shared.BUSY] = 0
        self._taken.release()

    def _serve(self, number: int, bell: threading.Lock) -> None:
        while bell.acquire():
            self._work(self.address, number)


def _team_source() -> tuple[str, None]:
    from graphdl.backends.native.codegen.thread_pool import team_module

    return str(team_module(host())), None


@cache
def team(threads: int) -> Team:
    return Team(threads)


# A child process has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=team.cache_clear)
