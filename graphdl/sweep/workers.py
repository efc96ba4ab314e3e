"""The processes that run trials."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Protocol

from graphdl.backends import Backend
from graphdl.sweep.trial import Trial
from graphdl.sweep.trial_runner import Bench, Job, UnfairError

# How long a worker that is stopped may take to write its checkpoint
_GRACE_SECONDS = 10.0
_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Workers(Protocol):
    @property
    def has_room(self) -> bool: ...

    def start(self, trial: Trial) -> None: ...

    def collect(self, seconds: float) -> list[Trial]:
        """The trials that have ended. It waits up to so long for the first."""

    def close(self) -> None: ...


class OwnProcess:
    def __init__(self, bench: Bench, sweep: Path) -> None:
        self._bench, self._sweep = bench, sweep
        self._waiting: list[Trial] = []

    @property
    def has_room(self) -> bool:
        return not self._waiting

    def start(self, trial: Trial) -> None:
        self._waiting.append(trial)

    def collect(self, seconds: float) -> list[Trial]:
        if self._waiting:
            return [self._bench.run(self._waiting.pop(), self._sweep)]
        time.sleep(seconds)
        return []

    def close(self) -> None:
        self._waiting.clear()


@dataclass
class _Worker:
    process: BaseProcess
    trial: Trial | None = None


class Processes:
    """A trial whose process dies is given one more, since the cause may lie outside it."""

    def __init__(self, count: int, job: Job, backend: Backend, sweep: Path) -> None:
        self._count, self._arguments, self._threads = count, (job, backend, sweep), backend.threads or 1
        self._workers: dict[Connection, _Worker] = {}
        self._retried: set[int] = set()

    @property
    def has_room(self) -> bool:
        return sum(worker.trial is not None for worker in self._workers.values()) < self._count

    def start(self, trial: Trial) -> None:
        pipe = next((pipe for pipe, worker in self._workers.items() if not worker.trial), None) or self._spawn()
        self._workers[pipe].trial = trial
        with suppress(OSError):  # `collect` finds that it has died
            pipe.send(trial)

    def collect(self, seconds: float) -> list[Trial]:
        ended, ready = [], wait(list(self._workers), seconds)
        for pipe in [pipe for pipe in self._workers if pipe in ready]:
            try:
                result = pipe.recv()
            except (EOFError, OSError):
                ended += self._bury(pipe)
                continue
            if isinstance(result, UnfairError):
                raise result
            self._workers[pipe].trial = None
            ended.append(result)
        return ended

    def close(self) -> None:
        for pipe, worker in self._workers.items():
            (worker.process.terminate if worker.trial else worker.process.kill)()
            # One that misses the signal must not wait for another trial.
            pipe.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in self._workers.values():
            worker.process.join(max(0, deadline - time.monotonic()))
            worker.process.kill()

    def _spawn(self) -> Connection:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        with theirs, _inherited(self._threads):
            process.start()
            self._workers[ours] = _Worker(process)
        return ours

    def _bury(self, pipe: Connection) -> list[Trial]:
        worker = self._workers.pop(pipe)
        pipe.close()
        worker.process.join()
        if worker.trial is None:
            return []
        if worker.trial.number not in self._retried:
            self._retried.add(worker.trial.number)
            self.start(worker.trial)
            return []
        status = worker.process.exitcode or 0
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return [replace(worker.trial, failure=f"its process {how}: if memory ran out, fewer --jobs may help")]


@contextmanager
def _inherited(threads: int) -> Iterator[None]:
    """A worker has these from its first instruction: its share of the cores, and deafness to the terminal's Ctrl-C."""
    added = {name: str(threads) for name in _BLAS_THREADS if name not in os.environ}
    os.environ.update(added)
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for name in added:
            del os.environ[name]


def _serve(pipe: Connection, job: Job, backend: Backend, sweep: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows does not hand this down
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Leaving by an exception writes the trial's checkpoint.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.freeze()
    bench = Bench(job, backend)
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                pipe.send(bench.run(pipe.recv(), sweep))
            except UnfairError as error:
                pipe.send(error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
