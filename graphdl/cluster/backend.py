"""The back end of rank 0, which splits each scan across the ranks."""

import itertools
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from graphdl.backends.base import Backend
from graphdl.cluster.all_reduce import BATCH_ROWS, with_all_reduce
from graphdl.cluster.ranks import Ranks, Shard, SharedProgram
from graphdl.graph import Array, Executable, Program, has_rows
from graphdl.transforms.stages import FIRST_ROW


class ClusterBackend(Backend):
    """Splits scans across the ranks. It wraps this rank's own back end."""

    def __init__(self, others: Ranks, count: int) -> None:
        super().__init__(others.backend.name, others.backend.threads, others.backend.profile, count)
        self.others = others

    def shuffle(self, rows: Array, into: Array, seed: int, epoch: int) -> None:
        self.others.backend.shuffle(rows, into, seed, epoch)

    def compile(self, program: Program, rows: int = 0) -> Executable:
        if not any(map(has_rows, program.inputs.values())):
            return self.others.backend.compile(program, rows)
        return (_DataParallel if program.updates else _StepParallel)(program, rows, self.ranks, self.others)


class _ClusterExecutable:
    def __init__(self, program: Program, rows: int, count: int, ranks: Ranks) -> None:
        self._program, self._rows, self._count, self._ranks = program, rows, count, ranks
        self._by_row = [name for name, node in program.inputs.items() if has_rows(node)]
        self._by_step = program.per_step & program.inputs.keys()

    @cached_property
    def _local(self) -> Executable:
        return self._ranks.backend.compile(self._program, self._rows)

    def run(self, values: Mapping[str, Array], rows: int = 0) -> dict[str, Array]:
        return self._local.run(values, rows)


class _DataParallel(_ClusterExecutable):
    """Training: each rank takes a part of every batch, and all make the same update."""

    @cached_property
    def _shared(self) -> SharedProgram:
        return SharedProgram(with_all_reduce(self._program), -(-self._rows // self._count))

    def scan(self, values: Mapping[str, Array], bounds: Array) -> dict[str, Array]:
        sizes, shards = np.diff(bounds), []
        common = {name: values[name] for name in self._by_step} | {BATCH_ROWS.attrs["name"]: sizes.astype(float)}
        for first, end in itertools.pairwise(sizes * rank // self._count for rank in range(self._count + 1)):
            own = np.append(0, np.cumsum(end - first))
            rows = np.repeat(bounds[:-1] + first - own[:-1], end - first) + np.arange(own[-1])
            given = {name: values[name][rows] for name in self._by_row}
            shards.append(Shard(common | given | {FIRST_ROW.attrs["name"]: first.astype(float)}, own))
        return self._ranks.scan(self._shared, values, shards)[0]


class _StepParallel(_ClusterExecutable):
    """Scores, statistics and predictions: no step reads another's results, so each rank takes whole steps."""

    @cached_property
    def _shared(self) -> SharedProgram:
        return SharedProgram(self._program, self._rows)

    def scan(self, values: Mapping[str, Array], bounds: Array) -> dict[str, Array]:
        steps, shards = len(bounds) - 1, []
        if steps == 1:
            return self._local.scan(values, bounds)
        for first, end in itertools.pairwise(steps * rank // self._count for rank in range(self._count + 1)):
            given = {name: values[name][bounds[first] : bounds[end]] for name in self._by_row}
            given |= {name: values[name][first:end] for name in self._by_step}
            shards.append(Shard(given, bounds[first : end + 1] - bounds[first]))
        results = list(filter(None, self._ranks.scan(self._shared, values, shards)))
        return {name: np.concatenate([each[name] for each in results]) for name in results[0]}
