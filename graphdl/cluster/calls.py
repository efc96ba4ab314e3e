"""One scan on every rank: rank 0 sends the work, all do their part, and all learn whether any has failed."""

import itertools
import signal
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from graphdl._util.interrupts import Interrupts
from graphdl.backends import Backend
from graphdl.cluster.link import WORLD, abort, all_arrive, pkl5
from graphdl.cluster.wire import FlatProgram
from graphdl.errors import GraphdlError
from graphdl.graph import Array, Executable, Program, aligned_zeros
from graphdl.ops import Role

# A rank that has failed waits so long for the others. If they are still in an exchange, they are waiting for it.
_GRACE_SECONDS = 5.0


class Part(NamedTuple):
    """What one rank scans: its own rows and per-step inputs, and the bounds of its steps."""

    values: dict[str, Array]
    bounds: Array


@dataclass(eq=False)
class Job:
    """A program that every rank compiles, as rank 0 knows it."""

    program: Program
    rows: int
    number: int = field(default_factory=itertools.count().__next__)
    # The data that the other ranks hold for it. Data does not change, so it is sent once.
    sent: dict[str, Array] | None = None


class _Order(NamedTuple):
    job: int
    new: tuple[FlatProgram, int] | None
    data: dict[str, Array]
    variables: dict[str, Array]
    finished_jobs: list[int]


class _Reply(NamedTuple):
    outputs: dict[str, Array]
    error: Exception | None
    is_stopping: bool


@contextmanager
def _in_step() -> Iterator[None]:
    """A rank that left in the middle of a call would keep the others waiting for ever, so it ends them all."""
    try:
        yield
    except Exception as error:
        abort(error)


class Ranks:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # Apart from the exchanges, which a failure can leave unfinished. It takes messages of over 2 GB.
        self._comm = pkl5.Intracomm(WORLD.Dup())
        self._executables: dict[int, Executable] = {}
        self._held: dict[int, dict[str, Array]] = {}
        self._finished: list[int] = []
        self._is_stopping = False

    def scan(self, job: Job, values: Mapping[str, Array], parts: Sequence[Part]) -> list[dict[str, Array]]:
        """For rank 0: each rank's outputs."""
        with Interrupts().deferred(), _in_step():
            all_arrive(self._comm)
            self._comm.bcast(self._order(job, values, parts[0]))
            self._comm.scatter([None, *parts[1:]])
            replies = self._do(job.number, (job.program, job.rows), values, parts[0])
            if any(reply.is_stopping for reply in replies):
                signal.raise_signal(signal.SIGTERM)
        for rank, (_, error, _) in enumerate(replies):
            if error:
                if rank and isinstance(error, GraphdlError):
                    error.notes.append(f"this happened on rank {rank}")
                raise error
        return [reply.outputs for reply in replies]

    def dismiss(self) -> None:
        with Interrupts().deferred():
            all_arrive(self._comm)
            self._comm.bcast(None)

    @_in_step()
    def serve(self) -> None:
        """For the other ranks: work until rank 0 is done."""
        while all_arrive(self._comm) and (order := self._comm.bcast(None)):
            self._forget(order.finished_jobs)
            held = self._held.setdefault(order.job, {})
            held |= order.data
            for name, array in order.variables.items():
                if name not in held:
                    held[name] = aligned_zeros(array.shape, array.dtype.name)
                held[name][...] = array
            self._do(order.job, order.new and (order.new[0].program(), order.new[1]), held, self._comm.scatter(None))

    def ask_to_stop(self, *_: object) -> None:
        """Rank 0 ends the job, once it has written a checkpoint."""
        self._is_stopping = True

    def _order(self, job: Job, values: Mapping[str, Array], part: Part) -> _Order:
        new = None
        if job.sent is None:
            job.sent, new = {}, (FlatProgram.of(job.program), job.rows)
            weakref.finalize(job, self._finished.append, job.number)
        order = _Order(job.number, new, {}, {}, [self._finished.pop() for _ in range(len(self._finished))])
        self._forget(order.finished_jobs)
        for name in (job.program.inputs.keys() | job.program.updates.keys()) - part.values.keys():
            if name in job.program.updates or job.program.inputs[name].attrs["role"] is not Role.INPUT:
                order.variables[name] = values[name]
            elif job.sent.get(name) is not values[name]:
                job.sent[name] = order.data[name] = values[name]
        return order

    def _forget(self, jobs: list[int]) -> None:
        for number in jobs:
            self._executables.pop(number, None)
            self._held.pop(number, None)

    def _do(self, job: int, new: tuple[Program, int] | None, values: Mapping[str, Array], part: Part) -> list[_Reply]:
        try:
            if new and job not in self._executables:
                self._executables[job] = self.backend.compile(*new)
            outputs = (
                self._executables[job].scan({**values, **part.values}, part.bounds) if part.bounds[1:].size else {}
            )
        except Exception as error:
            if not all_arrive(self._comm, _GRACE_SECONDS):
                raise
            return self._comm.gather(_Reply({}, error, self._is_stopping)) or []
        all_arrive(self._comm)
        return self._comm.gather(_Reply(outputs, None, self._is_stopping)) or []
