"""Functions of a square matrix, or of each in a stack. LAPACK computes them in float64.

A matrix that does not suit gives NaN and no error, so that a solver can take a shorter step.
"""

# Gradient rules name ops that are defined further down.
# mypy: disable-error-code="has-type"

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array, Dim, Kind, Node, Op, Shape, has_rows, mismatch, show
from graphdl.ops.arithmetic import where
from graphdl.ops.define import composite, primitive
from graphdl.ops.host import balanced, flipped
from graphdl.ops.leaves import iota
from graphdl.ops.linalg import GROUP
from graphdl.ops.reductions import sum_
from graphdl.ops.shapes import index, pad, transpose
from graphdl.ops.structural import append_axis

_EXAMPLE = "{}(t @ transpose(t, [0, 2, 1]))"


def _depths(size: Dim) -> Node:
    """How far below the diagonal each entry of a square matrix is."""
    return append_axis(iota(size)) - index(iota(size), None)


@composite(GROUP, "diag(v) + diag(diag(a), 1)")
def diag(x: Node, k: int = 0) -> Node:
    """The diagonal of a matrix or of each in a stack, or the matrix that has a vector there. k > 0 moves it up."""
    right, down = max(k, 0), max(-k, 0)
    if not x.rank:
        raise GraphdlError("diag needs a vector or a matrix, but got a single number")
    if x.rank == 1:
        square = where(_depths(x.shape[0]), 0, x)
        return pad(square, ((down, right), (right, down))) if k else square
    x = index(x, (..., slice(down, None), slice(right, None)))
    height, width = x.shape[-2:]
    if not isinstance(excess := height - width, int):
        raise mismatch(f"diag cannot tell which side of {show(x.shape)} is shorter", height, width)
    size = width if excess > 0 else height
    return sum_(where(_depths(size), 0, index(x, (..., slice(size), slice(size)))), -1)


def _square(what: str, a: Node) -> Shape:
    complaint = f"{what} needs a square matrix, or a stack of them, but got {show(a.shape)}"
    if a.rank < 2:
        raise GraphdlError(complaint)
    if a.shape[-2] != a.shape[-1]:
        raise mismatch(complaint, *a.shape[-2:])
    return a.shape


def _or_nan(function: Callable[[Array], Array], a: Array) -> Array:
    """NumPy refuses a whole stack for one matrix, which halving finds."""
    try:
        return function(a)
    except np.linalg.LinAlgError:
        stack = a.reshape(-1, *a.shape[-2:])
    if len(stack) == 1:
        return np.full_like(a, np.nan)
    return np.concatenate([_or_nan(function, half) for half in np.array_split(stack, 2)]).reshape(a.shape)


def _of_matrices(
    formula: Callable[[Array], Array], gradient: Callable[..., Node], jvp: Callable[..., Node]
) -> Callable[[Callable[[Node], Shape]], Op]:
    """An op from its shape rule. `jvp` takes and gives tangents that have their own axis first."""

    def forwards(position: int, t: Node, out: Node, a: Node) -> Node:
        moved = jvp(transpose(t, (-1, *range(a.rank))), out, a)
        return transpose(moved, (*range(1, moved.rank), 0))

    return lambda rule: primitive(
        Kind.HOST,
        lambda xp, a: formula(a),
        (gradient,),
        group=GROUP,
        example=_EXAMPLE.format(rule.__name__),
        jvp=forwards,
        row_rule=lambda out, a: has_rows(a) and a.rank > 2,
    )(rule)


def _inverse(a: Array) -> Array:
    inverse, is_doubtful = _inverse_and_doubt(a)
    if is_doubtful.any():
        scaled, rows, columns = balanced(a[is_doubtful])
        again, is_singular = _inverse_and_doubt(scaled)
        again[is_singular] = np.nan
        inverse[is_doubtful] = again / rows.swapaxes(-1, -2) / columns.swapaxes(-1, -2)
    return inverse


def _inverse_and_doubt(a: Array) -> tuple[Array, Array]:
    """The inverse, and for each matrix whether its condition number leaves that no digits."""
    inverse = _or_nan(np.linalg.inv, a)
    sizes = [np.einsum("...ij,...ij", each, each) for each in (a, inverse)]
    return inverse, ~(np.sqrt(sizes[0] * sizes[1]) * np.finfo(a.dtype).eps < 0.25)


@_of_matrices(_inverse, lambda g, out, a: -(flipped(out) @ g @ flipped(out)), lambda t, out, a: -(out @ t @ out))
def inv(a: Node) -> Shape:
    """The inverse of a matrix, or of each in a stack. It is NaN for one that is singular to within rounding."""
    return _square("inv", a)


def _lower_half(x: Node) -> Node:
    """What is below the diagonal, and half of what is on it."""
    depths = _depths(x.shape[-1])
    return where(depths > 0, x, where(depths, 0, 0.5 * x))


def _symmetric(x: Node) -> Node:
    return x + flipped(x)


def _cholesky(a: Array) -> Array:
    factor = _or_nan(np.linalg.cholesky, a)
    factor[np.isnan(factor.diagonal(0, -2, -1)).any(-1)] = np.nan
    return factor


def _cholesky_gradient(g: Node, out: Node, a: Node) -> Node:
    return _lower_half(_symmetric(flipped(inverse := inv(out)) @ _lower_half(flipped(out) @ g) @ inverse))


def _cholesky_jvp(t: Node, out: Node, a: Node) -> Node:
    return out @ _lower_half((inverse := inv(out)) @ _symmetric(_lower_half(t)) @ flipped(inverse))


@_of_matrices(_cholesky, _cholesky_gradient, _cholesky_jvp)
def cholesky(a: Node) -> Shape:
    """The lower triangular L for which `L @ L.T` is a, or NaN if a is not positive definite. Leading axes are stacks.

    As in NumPy, it reads only the lower triangle.
    """
    return _square("cholesky", a)


def asymmetry(dtype: str) -> float:
    """How far, relative to the diagonal, a matrix may be from symmetric. Its determinant changes by the square."""
    return float(np.sqrt(np.finfo(dtype).eps))


def _log_determinant(a: Array) -> Array:
    """The determinant's sign would not show two negative eigenvalues, and a likelihood would lead a solver there."""
    if np.array_equal(a, mirrored := a.swapaxes(-1, -2)):
        factors = _or_nan(np.linalg.cholesky, a.astype(np.float64, copy=False))
        return np.asarray(2 * np.einsum("...i->...", np.log(factors.diagonal(0, -2, -1))))
    deviations = np.sqrt(np.abs(a.diagonal(0, -2, -1)))
    allowed = asymmetry(a.dtype.name) * deviations[..., None] * deviations[..., None, :]
    is_symmetric = (np.abs(a - mirrored) <= allowed).all((-2, -1))
    result = np.empty(a.shape[:-2])
    result[is_symmetric] = _log_determinant((0.5 * a + 0.5 * mirrored)[is_symmetric])
    sign, logarithm = np.linalg.slogdet(a[~is_symmetric])
    result[~is_symmetric] = np.where(sign >= 0, logarithm, np.nan)
    return result


@_of_matrices(
    _log_determinant,
    lambda g, out, a: append_axis(append_axis(g)) * flipped(inv(a)),
    lambda t, out, a: sum_(t * flipped(inv(a)), (-2, -1)),
)
def logdet(a: Node) -> Shape:
    """The logarithm of the determinant, without overflow: NaN if that is negative. Leading axes are stacks.

    A symmetric matrix is taken for a covariance, and gives NaN unless it is positive definite.
    """
    return _square("logdet", a)[:-2]
