"""Running a scan on all ranks: rank 0 sends the work, each rank scans its shard, and rank 0 gathers the results."""

import itertools
import signal
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from graphdl._util.interrupts import Interrupts
from graphdl.backends import Backend
from graphdl.cluster.mpi import WORLD, abort, barrier, pkl5
from graphdl.errors import GraphdlError
from graphdl.graph import OPS, Array, Executable, Node, Program, aligned_zeros, walk
from graphdl.ops import Role

# A rank that has failed waits this long for the others. If they are still in an all-reduce, they are waiting for it.
_GRACE_SECONDS = 5.0


class Shard(NamedTuple):
    """One rank's part of a scan: its rows and per-step inputs, and the bounds of its steps."""

    values: dict[str, Array]
    bounds: Array


@dataclass(eq=False)
class SharedProgram:
    """Rank 0's record of a program that every rank compiles."""

    program: Program
    rows: int
    number: int = field(default_factory=itertools.count().__next__)
    # The data that the other ranks hold for it. Data does not change, so it is sent once.
    sent: dict[str, Array] | None = None


class _FlatProgram:
    """A program that pickles at any depth: a flat list of nodes, with each op by its name."""

    def __init__(self, program: Program) -> None:
        at = {node: position for position, node in enumerate(walk(program.roots))}
        self._nodes = [(x.op.key, [at[y] for y in x.operands], x.attrs, x.shape, x.dtype, x.origin) for x in at]
        self._roots = [{name: at[x] for name, x in roots.items()} for roots in (program.outputs, program.updates)]
        self._rest = replace(program, outputs={}, updates={})

    def program(self) -> Program:
        made: list[Node] = []
        for name, operands, attrs, shape, dtype, origin in self._nodes:
            made.append(Node(OPS[name], tuple(made[at] for at in operands), attrs, shape, dtype, origin=origin))
        outputs, updates = ({name: made[at] for name, at in roots.items()} for roots in self._roots)
        return replace(self._rest, outputs=outputs, updates=updates)


class _Request(NamedTuple):
    number: int
    new: tuple[_FlatProgram, int] | None
    data: dict[str, Array]
    variables: dict[str, Array]
    finished: list[int]


class _Reply(NamedTuple):
    outputs: dict[str, Array]
    error: Exception | None
    is_stopping: bool


@contextmanager
def _abort_on_error() -> Iterator[None]:
    """Abort the job on an error, since the others would wait for ever for a rank that left a collective call."""
    try:
        yield
    except Exception as error:
        abort(error)


class Ranks:
    """This rank's connection to the others, with the programs and data that it holds for them."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # Separate from the all-reduces, which a failure can leave unfinished. It takes messages of over 2 GB.
        self._comm = pkl5.Intracomm(WORLD.Dup())
        self._executables: dict[int, Executable] = {}
        self._held: dict[int, dict[str, Array]] = {}
        self._finished: list[int] = []
        self._is_stopping = False

    def scan(self, shared: SharedProgram, values: Mapping[str, Array], shards: list[Shard]) -> list[dict[str, Array]]:
        """On rank 0: scan one shard on each rank, and return each rank's outputs."""
        with Interrupts().deferred(), _abort_on_error():
            barrier(self._comm)
            self._comm.bcast(self._request(shared, values, shards[0]))
            self._comm.scatter([None, *shards[1:]])
            replies = self._scan_shard(shared.number, (shared.program, shared.rows), values, shards[0])
            if any(reply.is_stopping for reply in replies):
                signal.raise_signal(signal.SIGTERM)
        for rank, (_, error, _) in enumerate(replies):
            if error:
                if rank and isinstance(error, GraphdlError):
                    error.notes.append(f"this happened on rank {rank}")
                raise error
        return [reply.outputs for reply in replies]

    def shut_down(self) -> None:
        with Interrupts().deferred():
            barrier(self._comm)
            self._comm.bcast(None)

    @_abort_on_error()
    def serve(self) -> None:
        """On the other ranks: answer rank 0's requests until it shuts down."""
        while barrier(self._comm) and (request := self._comm.bcast(None)):
            self._forget(request.finished)
            held = self._held.setdefault(request.number, {})
            held |= request.data
            for name, array in request.variables.items():
                if name not in held:
                    held[name] = aligned_zeros(array.shape, array.dtype.name)
                held[name][...] = array
            new = request.new and (request.new[0].program(), request.new[1])
            self._scan_shard(request.number, new, held, self._comm.scatter(None))

    def ask_to_stop(self, *_: object) -> None:
        """A signal handler that asks rank 0 to write a checkpoint and end the job."""
        self._is_stopping = True

    def _request(self, shared: SharedProgram, values: Mapping[str, Array], shard: Shard) -> _Request:
        new = None
        if shared.sent is None:
            shared.sent, new = {}, (_FlatProgram(shared.program), shared.rows)
            weakref.finalize(shared, self._finished.append, shared.number)
        request = _Request(shared.number, new, {}, {}, [self._finished.pop() for _ in range(len(self._finished))])
        self._forget(request.finished)
        for name in (shared.program.inputs.keys() | shared.program.updates.keys()) - shard.values.keys():
            if name in shared.program.updates or shared.program.inputs[name].attrs["role"] is not Role.INPUT:
                request.variables[name] = values[name]
            elif shared.sent.get(name) is not values[name]:
                shared.sent[name] = request.data[name] = values[name]
        return request

    def _forget(self, numbers: list[int]) -> None:
        for number in numbers:
            self._executables.pop(number, None)
            self._held.pop(number, None)

    def _scan_shard(
        self, number: int, new: tuple[Program, int] | None, values: Mapping[str, Array], shard: Shard
    ) -> list[_Reply]:
        try:
            if new and number not in self._executables:
                self._executables[number] = self.backend.compile(*new)
            executable = self._executables[number]
            outputs = executable.scan({**values, **shard.values}, shard.bounds) if shard.bounds[1:].size else {}
        except Exception as error:
            if not barrier(self._comm, _GRACE_SECONDS):
                raise
            return self._comm.gather(_Reply({}, error, self._is_stopping)) or []
        barrier(self._comm)
        return self._comm.gather(_Reply(outputs, None, self._is_stopping)) or []
