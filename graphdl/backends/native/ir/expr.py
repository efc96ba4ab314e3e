"""What kernels are made of: loops, buffers, indices and expressions."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from graphdl.graph import Op, walk
from graphdl.ops.arithmetic import multiply
from graphdl.ops.casts import cast

_serials = itertools.count()
_LINE_BYTES = 64
# Rows that lie a multiple of this apart fall into the same few sets of a cache.
CONFLICTING_BYTES = 512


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

    @property
    def is_dot_product(self) -> bool:
        """Whether it is a sum of products, so that each term takes one fused multiply-add."""
        (body,) = self.args
        return self.combiner == "sum" and isinstance(body, Apply) and body.op is multiply


Term: TypeAlias = Axis | Expr


def subexpressions(roots: Iterable[Expr]) -> list[Expr]:
    """The roots and the expressions in them, each after those that it reads."""
    return walk(roots, lambda expr: expr.reads)


def dense_index(axes: Sequence[Axis]) -> Index:
    """Row-major over these loops."""
    strides = dense_strides([axis.extent for axis in axes])
    return Index.total(0, zip(map(Index.of, axes), strides, strict=True))


def dense_strides(extents: Sequence[int]) -> list[int]:
    return [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]


def row_pitch(entries: int, itemsize: int) -> int:
    """The entries from one row to the next: whole cache lines, and a number of them that does not conflict."""
    size = -(-entries * itemsize // _LINE_BYTES) * _LINE_BYTES
    return (size + _LINE_BYTES * (size % CONFLICTING_BYTES == 0)) // itemsize


def load(buffer: Buffer, index: Index) -> Load:
    return Load(buffer.dtype, index, buffer)


def converted(expr: Expr, dtype: str) -> Expr:
    return expr if expr.dtype == dtype else Apply(dtype, cast, args=(expr,))
