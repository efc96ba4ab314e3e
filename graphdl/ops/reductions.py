"""Reductions over axes."""

from __future__ import annotations

import math

from graphdl.errors import GraphdlError
from graphdl.graph import Dim, Node, product, show
from graphdl.ops.arithmetic import abs_, equal, exp, log, logical_or, not_equal, sqrt, where
from graphdl.ops.control import stop_gradient
from graphdl.ops.define import Axes, checked_axes, composite
from graphdl.ops.leaves import iota
from graphdl.ops.structural import keep_axes, reduce, spread

GROUP = "Reductions"


def _reduced(x: Node, combiner: str, axis: Axes, keepdims: bool) -> Node:
    axes = checked_axes(axis, x)
    if combiner != "sum" and _count(x, axis) == 0:
        raise GraphdlError(f"cannot take the {combiner} of nothing: the shape is {show(x.shape)}")
    result = reduce(x, combiner, axes)
    return keep_axes(result, x.shape, axes) if keepdims else result


def _count(x: Node, axis: Axes) -> Dim:
    return product(x.shape[each] for each in checked_axes(axis, x))


@composite(GROUP, "sum(t, axis=[0, 2])")
def sum_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The sum over the given axes, or all of them."""
    return _reduced(x, "sum", axis, keepdims)


@composite(GROUP, "mean(a, axis=0)")
def mean(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The average over the given axes, or all of them."""
    return sum_(x, axis, keepdims) / _count(x, axis)


@composite(GROUP, "max(a, axis=1, keepdims=true)")
def max_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The greatest entry. Ties share the gradient equally."""
    return _reduced(x, "max", axis, keepdims)


@composite(GROUP, "min(a)")
def min_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The least entry. Ties share the gradient equally."""
    return _reduced(x, "min", axis, keepdims)


@composite(GROUP, "var(a, axis=0)")
def var(x: Node, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Node:
    """The variance: the squared deviations from the mean, summed and divided by their count less `ddof`."""
    deviation = x - mean(x, axis, keepdims=True)
    return sum_(deviation * deviation, axis, keepdims) / (_count(x, axis) - ddof)


@composite(GROUP, "std(a, axis=1)")
def std(x: Node, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Node:
    """The standard deviation: the square root of `var`. Where it is 0, so is its gradient."""
    return root(var(x, axis, keepdims, ddof))


@composite(gradients=(lambda g, out, x: where(out, g / (2 * out), 0),), pointwise=True, bounds=sqrt.bounds)
def root(x: Node) -> Node:
    """The square root of a mean of squares, with a gradient of 0 at 0. Tiny numbers have squares of 0 too."""
    return sqrt(x)


@composite(GROUP, "logsumexp(a, axis=1)")
def logsumexp(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """`log(sum(exp(x)))`, without overflow."""
    axes = checked_axes(axis, x)
    peak = max_(x, axes)
    shift = stop_gradient(where(abs_(peak) < math.inf, peak, 0))
    result = log(sum_(exp(x - keep_axes(shift, x.shape, axes)), axes)) + shift
    return keep_axes(result, x.shape, axes) if keepdims else result


def positions(x: Node, axis: int) -> Node:
    """For each entry of x, its position along an axis."""
    return spread(iota(x.shape[axis]), x.shape, tuple(other for other in range(x.rank) if other != axis))


def _first_at(x: Node, combiner: str, axis: int, keepdims: bool) -> Node:
    found = logical_or(equal(x, _reduced(x, combiner, axis, keepdims=True)), not_equal(x, x))
    return min_(where(found, positions(x, axis % x.rank), x.shape[axis]), axis, keepdims)


@composite(GROUP, "argmax(a)", gradients=(None,), gives_index=True)
def argmax(x: Node, axis: int = -1, keepdims: bool = False) -> Node:
    """The position of the first greatest entry along an axis."""
    return _first_at(x, "max", axis, keepdims)


@composite(GROUP, "argmin(a, axis=0)", gradients=(None,), gives_index=True)
def argmin(x: Node, axis: int = -1, keepdims: bool = False) -> Node:
    """The position of the first least entry along an axis."""
    return _first_at(x, "min", axis, keepdims)
