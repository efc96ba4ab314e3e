"""Values of a graph on a whole set, computed a chunk of rows at a time."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphdl.backends import Backend
from graphdl.data import Dataset
from graphdl.graph import Array, Executable, Node, Program, bind, has_rows, product, size_names, variables, walk
from graphdl.interpret import Formulas
from graphdl.ops import Role
from graphdl.transforms import Types, build_program, every_value, to_primitives
from graphdl.transforms.shortcuts import shortcuts
from graphdl.transforms.stages import FIRST_ROW, combiner, cut_stages

_MOST_CHUNK_ROWS = 1024
# Entries that one chunk, and one call of a back end, may compute. They bound memory, and the wait for Ctrl-C.
_CHUNK_ENTRIES = 1 << 22
_CALL_ENTRIES = 1 << 24
_COMBINE: dict[str, Any] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class Evaluation:
    """Named expressions with `training` false. It compiles on first use, and threads may share it."""

    def __init__(
        self, roots: Mapping[str, Node], backend: Backend, precision: str, given: Mapping[Node, Node] | None = None
    ) -> None:
        given = dict(given or {})
        quicker = shortcuts(roots.values(), pinned=given)
        primitives = dict(zip(roots, to_primitives(roots.values(), given=quicker | given), strict=True))
        self.variables = variables(primitives.values())
        self.inputs = {name: node for name, node in self.variables.items() if node.attrs["role"] is Role.INPUT}
        self.counts_rows = any("N" in size_names((x.shape, *x.attrs.values())) for x in walk(primitives.values()))
        self._primitives = primitives
        self._backend = backend
        self._precision = precision
        self._stages = stages = cut_stages(primitives)
        self._row_entries = sum(map(_entries_per_row, walk(primitives.values())))
        fitting = max(1, _CHUNK_ENTRIES // max(1, self._row_entries))
        self.chunk = min(_MOST_CHUNK_ROWS, 1 << fitting.bit_length() - 1)
        # What follows from the reductions is a little float64 arithmetic, which is not worth compiling.
        self._finish = build_program(stages.finished)
        self._executables: dict[tuple[object, ...], Executable] = {}
        self._streamed: dict[Program, Formulas] = {}
        self._lock = threading.Lock()

    def __call__(self, values: Mapping[str, Array], data: Dataset) -> dict[str, Array]:
        stages, known = self._stages, self._after_passes(values, data)
        results = self._join(known, data) if stages.chunked else {}
        if stages.finished:
            computed = every_value(self._finish, known)
            results |= self._finish.checked({name: np.array(computed[x]) for name, x in self._finish.outputs.items()})
        if stages.whole:
            capacity = 1 << max(data.rows - 1, 63).bit_length()
            executable = self._executable(stages.whole, known, capacity)
            results |= executable.run(known | self._rows(data, 0, data.rows), data.rows)
        return {name: results[name] for name in self._primitives}

    def stream(
        self, values: Mapping[str, Array], data: Dataset, rows: int, compiled: bool = False
    ) -> Iterator[dict[str, Array]]:
        """The float64 results for up to so many rows at a time, and then those without rows.

        Unless they are `compiled`, they come from NumPy and are not copied, so an axis that only repeats has a stride
        of 0. If any result mixes rows, they all come at once.
        """
        stages = self._stages
        roots = stages.chunked | stages.finished
        by_row = {name: node for name, node in roots.items() if has_rows(node)}
        if not self._streamed:
            others = {name: node for name, node in roots.items() if name not in by_row}
            programs = map(build_program, ({}, self._primitives) if stages.whole else (by_row, others))
            self._streamed = {program: Formulas(walk(program.roots)) for program in programs}
        chunked, once = self._streamed
        known = self._after_passes(values, data)

        def results(program: Program, start: int, stop: int) -> dict[str, Array]:
            given = known | self._rows(data, start, stop) | {FIRST_ROW.attrs["name"]: np.array(float(start))}
            computed = self._streamed[program](given, stop - start)
            return program.checked({name: computed[node] for name, node in program.outputs.items()})

        rows = max(1, min(rows, _CALL_ENTRIES // max(1, self._row_entries)))
        if chunked.outputs and compiled:
            yield from self._scan(by_row, known, data, rows)
        elif chunked.outputs:
            yield from (results(chunked, start, min(start + rows, data.rows)) for start in range(0, data.rows, rows))
        yield results(once, 0, data.rows if stages.whole else 0)

    def in_one_step(self, arrays: Mapping[str, Array]) -> Executable | None:
        """An executable whose `run` gives every result for up to `chunk` rows of such arrays, if there is one."""
        stages = self._stages
        if stages.passes or stages.whole or stages.sizes or FIRST_ROW in walk(stages.chunked.values()):
            return None
        return self._executable(stages.chunked, arrays, self.chunk)

    def _after_passes(self, values: Mapping[str, Array], data: Dataset) -> dict[str, Array]:
        """The values, the inputs, and the sizes and reductions of the whole set."""
        known = {**values, **{name: data.arrays[name] for name in self.inputs}}
        known |= {name: np.array(float(bind(size, {"N": data.rows}))) for name, size in self._stages.sizes.items()}
        for reductions in self._stages.passes:
            known |= self._reduce(reductions, known, data)
        return known

    def _reduce(self, reductions: dict[str, Node], known: dict[str, Array], data: Dataset) -> dict[str, Array]:
        totals: dict[str, Array] = {}
        for results in self._scan(reductions, known, data):
            for name, node in reductions.items():
                combine = _COMBINE[combiner(node)]
                part = combine.reduce(results[name], axis=0, dtype=np.float64)
                totals[name] = np.asarray(combine(totals[name], part) if name in totals else part)
        return totals

    def _join(self, known: dict[str, Array], data: Dataset) -> dict[str, Array]:
        roots = self._stages.chunked
        by_row = [name for name, node in roots.items() if has_rows(node)]
        results: dict[str, Array] = {}
        done = 0
        for part in self._scan(roots, known, data if by_row else Dataset(data.arrays, 0)):
            if not results:
                results = {name: part[name][0, ...] for name in roots if name not in by_row}
                results |= {name: np.empty((data.rows, *part[name].shape[1:]), part[name].dtype) for name in by_row}
            for name in by_row:
                results[name][done : done + len(part[name])] = part[name]
            done += len(part[by_row[0]]) if by_row else 0
        return results

    def _scan(
        self, roots: dict[str, Node], known: dict[str, Array], data: Dataset, stride: int | None = None
    ) -> Iterator[dict[str, Array]]:
        """The results of each run of chunks, of `stride` rows. Even an empty set is one chunk."""
        executable = self._executable(roots, known, self.chunk)
        kept = sum(bind(product(node.shape), {"N": 0}) for node in roots.values())
        chunks = max(1, _CALL_ENTRIES // max(1, self.chunk * self._row_entries + kept))
        stride = stride or self._backend.ranks * self.chunk * chunks
        for start in range(0, max(1, data.rows), stride):
            count = min(stride, data.rows - start)
            bounds = np.append(np.arange(0, max(1, count), self.chunk), count)
            first_rows = {FIRST_ROW.attrs["name"]: bounds[:-1] + float(start)}
            yield executable.scan(known | self._rows(data, start, start + count) | first_rows, bounds)

    def _rows(self, data: Dataset, start: int, stop: int) -> dict[str, Array]:
        chosen = slice(start, stop) if data.index is None else data.index[start:stop]
        return {name: data.arrays[name][chosen] for name, node in self.inputs.items() if has_rows(node)}

    def _executable(self, roots: dict[str, Node], arrays: Mapping[str, Array], capacity: int) -> Executable:
        key = (*roots, capacity, *(arrays[name].dtype for name in self.inputs))
        with self._lock:
            if key not in self._executables:
                stored = {name: arrays[name].dtype.name for name in self.inputs}
                wide = frozenset(name for name, node in roots.items() if _is_total_of_data(node))
                types = Types(self._precision, stored, wide)
                program = build_program(roots, types=types, per_step=[FIRST_ROW.attrs["name"]])
                self._executables[key] = self._backend.compile(program, capacity)
            return self._executables[key]


def _entries_per_row(node: Node) -> int:
    """What a row adds to the memory that the node takes. A view takes none."""
    if node.op.moves or not size_names(node.shape):
        return 0
    return max(0, int(bind(product(node.shape), {"N": 1})))


def _is_total_of_data(node: Node) -> bool:
    roles = {leaf.attrs["role"] for leaf in variables([node]).values()}
    return not has_rows(node) and Role.INPUT in roles and roles.isdisjoint((Role.PARAM, Role.STATE))
