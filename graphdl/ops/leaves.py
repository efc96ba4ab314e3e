"""Values that depend on no other: constants, variables, sizes and positions."""

from __future__ import annotations

import enum
from collections.abc import Callable

import numpy as np

from graphdl.graph import Array, Dim, Kind, Node, Shape, Size, as_node, bind, size_names, variables
from graphdl.graph.interval import ANY, Interval
from graphdl.graph.rules import gives_integer
from graphdl.graph.size import at_most
from graphdl.ops.define import primitive


class Role(enum.Enum):
    INPUT = "input"
    PARAM = "param"
    STATE = "state"
    # A float64 statistic of the data. What it is subtracted from stays float64 until then.
    FITTED = "fitted"
    # Supplied by the engine: seeds, counts and rates. As float64 scalars they stay exact under float32.
    CONTROL = "control"


def in_role(*roles: Role) -> Callable[[Node], bool]:
    """A test for the variables that have one of these roles."""
    return lambda node: node.attrs.get("role") in roles


def variable_names(node: Node, role: Role) -> set[str]:
    """The names of the variables with this role that a node reads."""
    return {name for name, each in variables([node]).items() if each.attrs["role"] is role}


def _constant_bounds(node: Node) -> Interval:
    value = node.attrs["value"]
    return Interval(value.min().item(), value.max().item()) if value.size and not np.isnan(value).any() else ANY


def _variable_bounds(node: Node) -> Interval:
    return ANY if node.attrs["classes"] is None else Interval(0, at_most(node.attrs["classes"]))


@primitive(
    Kind.LEAF,
    lambda xp, value: xp.asarray(value),
    type_rule=lambda value: value.dtype.kind == "i",
    bounds=_constant_bounds,
)
def constant(value: Array) -> Shape:
    """Fixed numbers. `as_node` makes these."""
    return value.shape


@primitive(Kind.LEAF, None, type_rule=lambda classes, **_: classes is not None, bounds=_variable_bounds)
def variable(name: str, shape: Shape, role: Role = Role.INPUT, classes: Dim | None = None) -> Shape:
    """A value that is supplied by name. With `classes`, its entries are known to be indices below that."""
    return shape


def _simplify_size(out: Node, of: Dim) -> Node | None:
    """Turn arithmetic on sizes into arithmetic on numbers, so that back ends need only know the names."""
    names = {name: Size.named(name) for name in size_names(of)}
    return None if of in names.values() else as_node(bind(of, {name: as_node(each) for name, each in names.items()}))


@primitive(
    Kind.LEAF,
    lambda xp, of: xp.asarray(of),
    simplify=_simplify_size,
    type_rule=gives_integer,
    bounds=lambda out: Interval(1, at_most(out.attrs["of"])),
)
def size(of: Dim) -> Shape:
    """A size, such as `N`, as a number."""
    return ()


@primitive(
    Kind.LEAF,
    lambda xp, count: xp.arange(count),
    type_rule=gives_integer,
    bounds=lambda out: Interval(0, at_most(out.shape[0])),
)
def iota(count: Dim) -> Shape:
    """0, 1, ... up to `count`."""
    return (count,)
