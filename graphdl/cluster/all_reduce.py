"""Rewrite a training step for one rank's part of a batch, with an all-reduce after each reduction over rows."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from graphdl.backends.native.ir.expr import dense_strides
from graphdl.cluster.mpi import MPI, WORLD
from graphdl.errors import GraphdlError
from graphdl.graph import Array, Kind, Node, Program, Shape, bind, located, per_row
from graphdl.ops import Role, variable
from graphdl.ops.affine import Coordinate
from graphdl.ops.casts import cast
from graphdl.ops.define import Nodes, primitive
from graphdl.ops.leaves import iota
from graphdl.ops.structural import view
from graphdl.transforms.rows import Rows, analyse_rows
from graphdl.transforms.stages import FIRST_ROW, is_row_count, needs_all_rows

# The rows of the whole batch. `FIRST_ROW` is where this rank's part of it starts.
BATCH_ROWS = variable("@batch rows", (), Role.CONTROL)
_combiner = attrgetter("combiner")


@cache
def _message_buffer(stage: int, size: int, dtype: np.dtype) -> Array:
    """A buffer that every step reuses, since fresh pages take several times as long as the all-reduce."""
    return np.empty(size, dtype)


def _all_reduce(xp: Any, *parts: Array, combiners: tuple[str, ...], stage: int) -> Array:
    whole, start = _message_buffer(stage, sum(part.size for part in parts), parts[0].dtype), 0
    for kind, pairs in itertools.groupby(zip(combiners, parts, strict=True), key=lambda pair: pair[0]):
        pieces = [part.ravel() for _, part in pairs]
        flat = np.concatenate(pieces, out=whole[start : (start := start + sum(map(len, pieces)))])
        if kind == "sum":
            WORLD.Allreduce(MPI.IN_PLACE, flat)
        else:
            # MPI's own extremes may drop a NaN.
            WORLD.Allgather(flat, every := np.empty((WORLD.size, len(flat)), flat.dtype))
            getattr(every, kind)(axis=0, out=flat)
    return whole


@primitive(Kind.HOST, _all_reduce)
def all_reduce(parts: Nodes, combiners: tuple[str, ...], stage: int) -> Shape:
    """The sum or extreme of each part over all ranks, one after another in a vector."""
    return (sum(map(_size, parts)),)


def with_all_reduce(program: Program) -> Program:
    """Add one all-reduce for each stage's reductions. Each depends on the last, so all ranks keep one order."""
    analysis = analyse_rows(program.roots)
    for node in (node for node, info in analysis.items() if needs_all_rows(node, info)):
        notes = ["a row may meet others only in a sum, mean or extreme over all rows", "it can run as a single process"]
        raise GraphdlError("this mixes rows, so a batch cannot be split across ranks", node.origin.span, notes)
    new: dict[Node, Node] = {}
    for number in sorted({info.stage for info in analysis.values()}):
        stage = [node for node, info in analysis.items() if info.stage == number]
        for node in stage:
            with located(node.origin):
                new[node] = _within_batch(node.with_operands(*(new[operand] for operand in node.operands)))
        if reductions := sorted((node for node in stage if analysis[node].kind is Rows.REDUCTION), key=_combiner):
            new |= zip(reductions, _all_reduced([new[node] for node in reductions], number), strict=True)
    outputs, updates = ({name: new[x] for name, x in roots.items()} for roots in (program.outputs, program.updates))
    per_step = program.per_step | {BATCH_ROWS.attrs["name"], FIRST_ROW.attrs["name"]}
    return replace(program, outputs=outputs, updates=updates, per_step=per_step)


def _within_batch(node: Node) -> Node:
    """Make counts and positions of rows refer to the whole batch, so that means and random draws do too."""
    if is_row_count(node):
        return _converted(BATCH_ROWS, node.dtype)
    if node.op is iota and (entries := per_row(node.shape[0])):
        return replace(node + _converted(FIRST_ROW * float(entries), node.dtype), dtype=node.dtype)
    return node


def _all_reduced(parts: list[Node], stage: int) -> list[Node]:
    dtype = np.result_type(*(part.dtype for part in parts)).name
    operands = [_converted(part, dtype) for part in parts]
    whole = replace(all_reduce(operands, tuple(map(_combiner, parts)), stage), dtype=dtype)
    results = []
    for part, start in zip(parts, itertools.accumulate(map(_size, parts), initial=0), strict=False):
        index = Coordinate(start, tuple(enumerate(dense_strides(part.shape))))  # type: ignore[arg-type]
        with located(part.origin):
            results.append(_converted(replace(view(whole, part.shape, (index,)), dtype=dtype), part.dtype))
    return results


def _converted(node: Node, dtype: str) -> Node:
    return node if node.dtype == dtype else Node(cast, (node,), {}, node.shape, dtype)


def _size(node: Node) -> int:
    return int(math.prod(bind(node.shape, {})))
