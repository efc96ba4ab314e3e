"""The NumPy back end: one op at a time, as plainly as possible. It is the reference."""

import itertools
from collections.abc import Mapping

import numpy as np

from graphdl.backends.base import Backend
from graphdl.graph import Array, Executable, Node, Program, has_rows, memory
from graphdl.ops.interpret import Formulas


class NumPyBackend(Backend):
    def compile(self, program: Program, rows: int = 0) -> Executable:
        return NumPyExecutable(program)

    def shuffle(self, rows: Array, into: Array, seed: int, epoch: int) -> None:
        # Fisher-Yates: each row in turn changes places with itself or an earlier one, as 32 random bits choose.
        draws: Array = np.random.SFC64([seed, epoch]).random_raw(len(rows) // 2 + 1).view(np.uint32)[: len(rows)]
        shuffled = rows.tolist()
        for at, other in enumerate((draws * np.arange(1, len(rows) + 1, dtype=np.uint64) >> 32).tolist()):
            shuffled[at], shuffled[other] = shuffled[other], shuffled[at]
        into[:] = shuffled


class NumPyExecutable:
    """An `Executable` that computes a program's nodes in the scheduler's order."""

    def __init__(self, program: Program) -> None:
        from graphdl.graph.schedule import Scheduler

        self._program = program
        scheduler = Scheduler(program.roots)
        self._order, self._frees = scheduler.order, scheduler.frees()
        self._formulas = Formulas(self._order, self._frees)
        self._rows_that_fit = -1

    def run(self, values: Mapping[str, Array], rows: int = 0) -> dict[str, Array]:
        if rows > self._rows_that_fit:
            self._require_memory(rows)
        computed = self._formulas(values, rows)
        # Copies first: a result may be state that is about to change, or a view of it.
        outputs = self._program.checked({name: computed[node].copy() for name, node in self._program.outputs.items()})
        updates = {name: _unshared(node, computed[node]) for name, node in self._program.updates.items()}
        for name, value in updates.items():
            values[name][...] = value
        return outputs

    def scan(self, values: Mapping[str, Array], bounds: Array) -> dict[str, Array]:
        program = self._program
        by_row = [name for name, node in program.inputs.items() if has_rows(node)]
        by_step = program.per_step & program.inputs.keys()
        steps = []
        for step, (start, stop) in enumerate(itertools.pairwise(bounds.tolist())):
            given = {name: values[name][start:stop] for name in by_row} | {name: values[name][step] for name in by_step}
            steps.append(self.run({**values, **given}, stop - start))
        found = {name: [outputs[name] for outputs in steps] for name in steps[0]}
        return {name: (np.concatenate if has_rows(program.outputs[name]) else np.stack)(x) for name, x in found.items()}

    def _require_memory(self, rows: int) -> None:
        alive = peak = 0
        for node, frees in zip(self._order, self._frees, strict=True):
            alive += memory.allocated_bytes(node, rows)
            peak = max(peak, alive)
            alive -= sum(memory.allocated_bytes(dead, rows) for dead in frees)
        # The results are copied at the end, when all else has been freed.
        roots = self._program.roots
        peak = max(peak, alive + sum(memory.nbytes(root, rows) for root in roots))
        memory.require_step(peak, self._order, roots, rows)
        self._rows_that_fit = rows


def _unshared(node: Node, value: Array) -> Array:
    return value if node.operands and value.base is None else value.copy()
