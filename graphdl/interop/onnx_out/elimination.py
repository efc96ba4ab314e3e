"""`inv`, `logdet` and `cholesky`, which ONNX lacks, as Gaussian elimination with every step written out."""

import math
from collections.abc import Callable

from graphdl.graph import Node, Op, as_node
from graphdl.ops.arithmetic import abs_, equal, is_nan, log, logical_and, logical_or, sign, sqrt, where
from graphdl.ops.host import flipped
from graphdl.ops.leaves import iota
from graphdl.ops.matrices import asymmetry, cholesky, diag, inv, logdet
from graphdl.ops.reductions import argmax, min_, sum_
from graphdl.ops.shapes import concat, eye, index
from graphdl.ops.structural import append_axis, broadcast

# Each column adds some thirty nodes to the model.
_MOST_COLUMNS = 32
_ALL = slice(None)


def eliminated(node: Node) -> Node | None:
    """None for any other op, and for a matrix that is too large."""
    size = node.operands[0].shape[-1] if node.op in _FORMS else None
    if not isinstance(size, int) or not 0 < size <= _MOST_COLUMNS:
        return None
    return _FORMS[node.op](node.operands[0], size)


def _gauss_jordan(table: Node, size: int) -> tuple[Node, Node]:
    """The table with its first columns reduced to the identity, and the pivots, negated where rows were swapped."""
    rows, pivots = append_axis(iota(size)), []
    for step in range(size):
        here = slice(step, step + 1)
        sizes = abs_(index(table, (..., here)))
        # ArgMax would pass over a NaN.
        best = argmax(where(rows >= step, where(is_nan(sizes), math.inf, sizes), -1), -2, keepdims=True)
        chosen = sum_(where(equal(rows, best), table, 0), -2, keepdims=True)
        table = where(equal(rows, best), index(table, (..., here, _ALL)), table)
        pivot = index(chosen, (..., here))
        scaled = chosen / where(pivot, pivot, 1)
        table = where(equal(rows, step), scaled, table - index(table, (..., here)) * scaled)
        pivots.append(where(equal(best, step), pivot, -pivot))
    return table, concat(pivots, -1)


def _inverse(a: Node, size: int) -> Node:
    table, pivots = _gauss_jordan(concat([a, broadcast(eye(size), a.shape)], -1), size)
    return where(min_(abs_(pivots) > 0, -1, keepdims=True), index(table, (..., slice(size, None))), math.nan)


def _log_determinant(a: Node, size: int) -> Node:
    pivots = index(_gauss_jordan(a, size)[1], (..., 0, _ALL))
    signs = math.prod((sign(index(pivots, (..., step))) for step in range(size)), start=as_node(1))
    deviations = append_axis(sqrt(abs_(diag(a))))
    is_symmetric = abs_(a - flipped(a)) <= asymmetry("float64") * deviations * flipped(deviations)
    is_indefinite = is_nan(index(_cholesky(a, size), (..., 0, 0)))
    is_refused = logical_or(signs < 0, logical_and(min_(is_symmetric, (-2, -1)), is_indefinite))
    return where(is_refused, math.nan, sum_(log(abs_(pivots)), -1))


def _cholesky(a: Node, size: int) -> Node:
    rows, columns, pivots = append_axis(iota(size)), [], []
    for step in range(size):
        here = slice(step, step + 1)
        pivots.append(index(a, (..., here, here)))
        columns.append(where(rows >= step, index(a, (..., here)) / sqrt(pivots[-1]), 0))
        a = a - columns[-1] * index(columns[-1], (..., None, _ALL, 0))
    return where(min_(concat(pivots, -1) > 0, -1, keepdims=True), concat(columns, -1), math.nan)


_FORMS: dict[Op, Callable[[Node, int], Node]] = {inv: _inverse, logdet: _log_determinant, cholesky: _cholesky}
