"""Kernels: loop nests written as index expressions. Every pass up to emission reads and writes only these."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from graphdl.graph import Node, Op, Origin

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop. One with `per_row` runs for that many turns per row of the call, and `extent` is the most it can."""

    extent: int
    per_row: int = 0
    serial: int = field(default_factory=_serials.__next__)


# Two numbers that a kernel is called with, and that an index may use as it would a loop's counter.
START = Axis(0)
TASK = Axis(0)


class Home(enum.Enum):
    ARGUMENT = "an array of the caller's"
    ARENA = "shared by all threads"
    SCRATCH = "one for each thread, holding one block at a time"


@dataclass(eq=False)
class Buffer:
    """Flat memory. If it has rows, they come outermost, `row_size` entries each."""

    dtype: str
    size: int
    row_size: int = 0
    home: Home = Home.ARENA
    # For an argument, which one: ("input", name), ("output", name), ("constant", position) or ("size", name).
    source: tuple[str, str | int] | None = None

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def bytes(self) -> int:
        return self.size * self.itemsize


@dataclass(frozen=True)
class Index:
    """An offset plus a multiple of each term: a loop's counter, or a position that is looked up in memory."""

    offset: int = 0
    steps: tuple[tuple[Term, int], ...] = ()

    @staticmethod
    def of(term: Term) -> Index:
        return Index() if isinstance(term, Axis) and term.extent == 1 and not term.per_row else Index(0, ((term, 1),))

    @staticmethod
    def total(offset: int, parts: Iterable[tuple[Index, int]]) -> Index:
        """The offset plus a multiple of each index."""
        steps: dict[Term, int] = {}
        for index, factor in parts:
            offset += index.offset * factor
            for term, step in index.steps:
                steps[term] = steps.get(term, 0) + step * factor
        return Index(offset, tuple(sorted((item for item in steps.items() if item[1]), key=lambda s: s[0].serial)))

    def step(self, axis: Axis) -> int:
        return self._step_of.get(axis, 0)

    @cached_property
    def _step_of(self) -> dict[Term, int]:
        return dict(self.steps)

    def substitute(self, terms: Mapping[Any, Index]) -> Index:
        return Index.total(self.offset, ((terms.get(t, Index(0, ((t, 1),))), step) for t, step in self.steps))

    @cached_property
    def lookups(self) -> tuple[Expr, ...]:
        return tuple(term for term, _ in self.steps if isinstance(term, Expr))

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return frozenset(axis for term, _ in self.steps for axis in ([term] if isinstance(term, Axis) else term.axes))


@dataclass(frozen=True, eq=False)
class Expr:
    dtype: str
    args: tuple[Expr, ...] = field(default=(), kw_only=True)
    serial: int = field(default_factory=_serials.__next__, kw_only=True, compare=False)

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.args

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """The loops along which it varies."""
        return frozenset().union(*(arg.axes for arg in self.args))


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: float


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    op: Op


@dataclass(frozen=True, eq=False)
class Lookup(Expr):
    """Its first argument as a position, clamped below its second, so that no data can lead outside a buffer."""


@dataclass(frozen=True, eq=False)
class Position(Expr):
    """An index as a number."""

    index: Index

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.index.lookups

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return self.index.axes


@dataclass(frozen=True, eq=False)
class Load(Position):
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """Its one argument, combined over loops of its own. Reductions do not nest, but one may read another's result."""

    combiner: str
    over: tuple[Axis, ...]

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return self.args[0].axes.difference(self.over)

    @property
    def steps(self) -> int:
        return math.prod(axis.extent for axis in self.over)


Term: TypeAlias = Axis | Expr


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    index: Index
    value: Expr
    # How the value meets what is there: "sum", "max" or "min". With none, it replaces it.
    combiner: str | None = None


@dataclass(frozen=True, eq=False)
class Kernel:
    """For each point of `axes`, in any order, compute all the values and then make all the stores."""

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    origin: Origin = field(default_factory=Origin)

    @cached_property
    def exprs(self) -> list[Expr]:
        return subexpressions(root for store in self.stores for root in (*store.index.lookups, store.value))

    @cached_property
    def loads(self) -> list[Load]:
        return [expr for expr in self.exprs if isinstance(expr, Load)]

    @cached_property
    def reductions(self) -> list[Reduce]:
        return [expr for expr in self.exprs if isinstance(expr, Reduce)]

    @cached_property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for load in self.loads))

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores))

    @cached_property
    def buffers(self) -> list[Buffer]:
        """In the order in which the emitted function takes them."""
        return list(dict.fromkeys(self.reads + self.writes))

    @cached_property
    def bases(self) -> dict[Buffer, int]:
        """Where the pointer to each buffer points. Kernels that work on different slices can so share their code."""
        accesses: list[Load | Store] = [*self.loads, *self.stores]
        return {access.buffer: access.index.offset for access in reversed(accesses)}

    @property
    def indices(self) -> list[Index]:
        return [expr.index for expr in self.exprs if isinstance(expr, Position)] + [s.index for s in self.stores]

    @cached_property
    def all_axes(self) -> list[Axis]:
        return [*self.axes, *(axis for reduction in self.reductions for axis in reduction.over)]

    @property
    def row_axis(self) -> Axis | None:
        return next((axis for axis in self.all_axes if axis.per_row), None)

    def changed(
        self,
        access: Callable[[Buffer | None, Index], tuple[Buffer | None, Index]] = lambda buffer, index: (buffer, index),
        loops: Mapping[Axis, Sequence[Axis]] | None = None,
        exprs: Mapping[Expr, Expr] | None = None,
    ) -> Kernel:
        """A copy with each access (or bare index) mapped, some loops exchanged, and some expressions replaced."""
        new: dict[Expr, Expr] = dict(exprs or {})

        def looped(axes: Iterable[Axis]) -> tuple[Axis, ...]:
            return tuple(each for axis in axes for each in (loops or {}).get(axis, [axis]))

        def accessed(buffer: Buffer | None, index: Index) -> dict[str, object]:
            if index.lookups:
                index = index.substitute({lookup: Index.of(new[lookup]) for lookup in index.lookups})
            buffer, index = access(buffer, index)
            return {"index": index} if buffer is None else {"index": index, "buffer": buffer}

        for expr in self.exprs:
            fields: dict[str, object] = {"args": tuple(new[arg] for arg in expr.args)}
            if isinstance(expr, Position):
                fields |= accessed(expr.buffer if isinstance(expr, Load) else None, expr.index)
            elif isinstance(expr, Reduce):
                fields["over"] = looped(expr.over)
            new.setdefault(expr, replace(expr, **fields))  # type: ignore[arg-type]
        stores = [replace(s, value=new[s.value], **accessed(s.buffer, s.index)) for s in self.stores]  # type: ignore[arg-type]
        return Kernel(looped(self.axes), tuple(stores), self.origin)

    @cached_property
    def text(self) -> str:
        """A listing in which names depend only on structure, so kernels with equal text can share their code."""
        names: dict[object, str] = {START: "start", TASK: "task"}
        names |= {axis: f"i{number}" for number, axis in enumerate(self.all_axes)}
        names |= {buffer: f"b{number}" for number, buffer in enumerate(self.buffers)}
        names |= {expr: f"v{number}" for number, expr in enumerate(self.exprs)}

        def loops(axes: Iterable[Axis]) -> str:
            return ", ".join(f"{names[a]} < {f'{a.per_row}n <= ' * bool(a.per_row)}{a.extent}" for a in axes)

        def index(at: Index, base: int = 0) -> str:
            terms = sorted(f"{names[term]}{f'*{step}' * (step != 1)}" for term, step in at.steps)
            return " + ".join(terms + [str(at.offset - base)] * bool(at.offset - base or not terms))

        def entry(access: Load | Store) -> str:
            return f"{names[access.buffer]}[{index(access.index, self.bases[access.buffer])}]"

        def formula(expr: Expr) -> str:
            args = ", ".join(names[arg] for arg in expr.args)
            match expr:
                case Const():
                    return repr(expr.value)
                case Load():
                    return entry(expr)
                case Position():
                    return index(expr.index)
                case Reduce():
                    return f"{expr.combiner}({args} for {loops(expr.over)})"
            return f"{expr.op.name if isinstance(expr, Apply) else 'lookup'}({args})"

        lines = [f"{names[expr]}: {expr.dtype} = {formula(expr)}" for expr in self.exprs]
        lines += [f"{entry(s)} {s.combiner or ''}= {names[s.value]}" for s in self.stores]
        return "\n    ".join([f"for {loops(self.axes)}:", *lines])


@dataclass(frozen=True, eq=False)
class HostCall:
    """An op that runs in NumPy between kernels, on dense buffers in the arena."""

    node: Node
    reads: list[Buffer]
    writes: list[Buffer]

    @property
    def buffers(self) -> list[Buffer]:
        return self.reads + self.writes


def subexpressions(roots: Iterable[Expr]) -> list[Expr]:
    """Each expression after those that it reads. Lowering bounds their depth, so this may recurse."""
    found: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in found:
            for read in expr.reads:
                visit(read)
            found[expr] = None

    for root in roots:
        visit(root)
    return list(found)


def dense_index(axes: Sequence[Axis]) -> Index:
    """Row-major over these loops."""
    strides = dense_strides([axis.extent for axis in axes])
    return Index.total(0, zip(map(Index.of, axes), strides, strict=True))


def dense_strides(extents: Sequence[int]) -> list[int]:
    return [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]


def load(buffer: Buffer, index: Index) -> Load:
    return Load(buffer.dtype, index, buffer)
