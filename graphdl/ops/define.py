"""Decorators that turn a function into an op's record."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from graphdl.errors import GraphdlError
from graphdl.graph import Dim, Kind, Node, Op, Shape, mismatch, show, size_names
from graphdl.graph.core import GradientRule

# Annotations that `Op` reads to check a caller's arguments.
Nodes: TypeAlias = tuple[Node, ...]
Dims: TypeAlias = Dim | tuple[Dim, ...]
Ints: TypeAlias = int | tuple[int, ...]
Axes: TypeAlias = int | tuple[int, ...] | None

# The tensors that an op's example may use. Their entries lie between -2 and 2, away from 0.
EXAMPLE_SHAPES = {"a": (3, 4), "b": (3, 4), "v": (4,), "m": (4, 2), "t": (2, 3, 4)}
EXAMPLE_SHAPES |= {"image": (2, 5, 6, 2), "kernel": (3, 3, 2, 4)}

_Gradients: TypeAlias = tuple[GradientRule | None, ...] | GradientRule | None
_Decorator: TypeAlias = Callable[[Callable[..., Any]], Op]


def _name(function: Callable[..., Any]) -> str:
    """`sum_` is the op `sum`; the underscore keeps Python's own name in reach."""
    return function.__name__.removesuffix("_")


def elementwise(*gradients: GradientRule | None, group: str = "", example: str = "", **extras: Any) -> _Decorator:
    """An op from its formula `f(xp, *operands)`, with a gradient rule for each operand that has one."""

    def define(formula: Callable[..., Any]) -> Op:
        name = _name(formula)
        call = f"{name}({', '.join('ab'[: len(inspect.signature(formula).parameters) - 1])})"

        def shape_rule(**operands: Node) -> Shape:
            return broadcast_shape(name, *(operand.shape for operand in operands.values()))

        shown = example or (call if group else "")
        return Op(
            name, Kind.ELEMENTWISE, formula, group, shown, shape_rule, formula, gradients, pointwise=True, **extras
        )

    return define


def primitive(kind: Kind, formula: Callable[..., Any] | None, gradients: _Gradients = (), **extras: Any) -> _Decorator:
    """An op from its shape rule, and its formula `f(xp, *arrays, **settings)`."""
    return lambda rule: Op(_name(rule), kind, rule, shape_rule=rule, formula=formula, gradients=gradients, **extras)


def composite(group: str = "", example: str = "", gradients: _Gradients = None, **extras: Any) -> _Decorator:
    """An op from its expansion into other ops. Gradient rules, if given, replace those of the expansion."""
    return lambda body: Op(_name(body), Kind.COMPOSITE, body, group, example, gradients=gradients, **extras)


def broadcast_shape(what: str, *shapes: Shape) -> Shape:
    """NumPy's rule, except that operands of different rank may not put `N` on two axes."""
    if len(set(shapes) - {()}) <= 1:
        return max(shapes, key=len)
    rank = max(map(len, shapes))
    complaint = f"cannot {_VERBS.get(what, f'apply {what} to')} {' and '.join(map(show, shapes))}"
    result: list[Dim] = []
    for dims in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        first, *others = dict.fromkeys(dim for dim in dims if dim != 1) or [1]
        if others:
            raise mismatch(f"{complaint}: {first} and {others[0]} differ", first, others[0])
        result.append(first)
    if _row_axes(tuple(result)) > max(map(_row_axes, shapes)) and len({len(s) for s in shapes if _row_axes(s)}) > 1:
        raise GraphdlError(
            f"{complaint}: it would pair every row with every other, giving {show(result)}",
            notes=["to work row by row, give both the same shape: x[:, 0] turns [N, 1] into [N]"],
        )
    return tuple(result)


# Ops that users write as signs, and so do not know by name.
_VERBS = {
    **{verb: verb for verb in ("add", "subtract", "multiply", "divide")},
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"), "compare"),
    **dict.fromkeys(("floor_divide", "mod"), "divide"),
    **dict.fromkeys(("logical_and", "logical_or"), "combine"),
    "power": "apply ** to",
    "if_training": "choose between",
}


def _row_axes(shape: Shape) -> int:
    return sum("N" in size_names(dim) for dim in shape)


def with_rank(shape: Shape) -> str:
    return f"{show(shape)}, which has {len(shape)} {'axis' if len(shape) == 1 else 'axes'}"


def checked_axis(axis: int, rank: int, shape: Shape) -> int:
    if not -rank <= axis < rank:
        raise GraphdlError(f"axis {axis} is out of range for {with_rank(shape)}")
    return axis % rank


def checked_axes(axis: Axes, x: Node) -> tuple[int, ...]:
    """The axes in rising order, counted from the front. None is all of them."""
    listed = range(x.rank) if axis is None else as_tuple(axis)
    axes = sorted(checked_axis(each, x.rank, x.shape) for each in listed)
    if len(set(axes)) < len(axes):
        raise GraphdlError(f"an axis is listed twice in {show(listed)}")
    return tuple(axes)


def checked_shape(shape: Dims) -> Shape:
    if any(isinstance(dim, int) and dim < 0 for dim in as_tuple(shape)):
        raise GraphdlError(f"a size cannot be negative, but the shape is {show(as_tuple(shape))}")
    return as_tuple(shape)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def skip_movement(x: Node) -> Node:
    """The node that computed x's entries, looking through names, reshapes and slices."""
    while x.op.is_movement:
        x = x.operands[0]
    return x
