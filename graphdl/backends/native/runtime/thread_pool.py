"""The thread pool. Its workers sleep in Python between calls, and spin in native code during one."""

import ctypes
import os
import threading
from functools import cache

from graphdl.backends.native.runtime import jit
from graphdl.backends.native.runtime.abi import MOST_WORK_ITEMS, WORDS_PER_LINE, PoolWord
from graphdl.backends.native.target import host
from graphdl.graph import aligned_zeros


class ThreadPool:
    """Worker threads that serve one caller at a time. Any other caller works alone, with the same results."""

    def __init__(self, threads: int) -> None:
        code = jit.load("thread_pool", host(), _pool_source)
        self._memory = aligned_zeros((PoolWord.CLAIMS + MOST_WORK_ITEMS * WORDS_PER_LINE,), "int64")
        self._memory[PoolWord.THREADS] = threads
        self.address, self.run_phase = self._memory.ctypes.data, code.address("run_phase")
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(code.address("work"))
        self._in_use = threading.Lock()
        self._wakeups = [threading.Lock() for _ in range(1, threads)]
        for number, wakeup in enumerate(self._wakeups, start=1):
            threading.Thread(target=self._serve, args=(number, wakeup), name=f"graphdl-{number}", daemon=True).start()

    def acquire(self) -> bool:
        """Reserve the pool and wake its workers. Returns False if it is in use."""
        if not self._in_use.acquire(blocking=False):
            return False
        self._memory[PoolWord.BUSY] = 1
        for wakeup in self._wakeups:
            if wakeup.locked():
                wakeup.release()
        return True

    def release(self) -> None:
        self._memory[PoolWord.BUSY] = 0
        self._in_use.release()

    def _serve(self, number: int, wakeup: threading.Lock) -> None:
        while wakeup.acquire():
            self._work(self.address, number)


def _pool_source() -> tuple[str, None]:
    from graphdl.backends.native.codegen.thread_pool import pool_module

    return str(pool_module(host())), None


@cache
def thread_pool(threads: int) -> ThreadPool:
    """The process's pool of this size, which is started on first use."""
    return ThreadPool(threads)


# A child process has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=thread_pool.cache_clear)
