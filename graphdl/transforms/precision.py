"""The precision pass: give every node a machine type, and cast between them.

Under float32 a few values stay float64: arithmetic on the engine's own scalars, and data up to the point where a
fitted statistic has been subtracted from it, since narrowing first would merge numbers such as Unix times.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from graphdl import interpret
from graphdl.graph import Kind, Node, dependents, walk
from graphdl.ops import Role
from graphdl.ops.arithmetic import add, cast, subtract
from graphdl.ops.leaves import in_role
from graphdl.ops.structural import gather, scatter

_FLOAT64_ROLES = (Role.FITTED, Role.CONTROL)


def assign_types(
    roots: list[Node], wanted: list[str | None], precision: str, stored: Mapping[str, str], wide: Iterable[Node] = ()
) -> list[Node]:
    """The typed roots, each in its `wanted` type, or with None in the float type that it is computed in."""
    order = walk(roots)
    float64 = _float64_nodes(order, wide) if precision == "float32" else set()
    typed: dict[Node, Node] = {}
    converted: dict[tuple[Node, str], Node] = {}

    def as_type(node: Node, dtype: str) -> Node:
        """A typed node in another type. Casts go under views, where a window has not yet multiplied the entries."""
        if node.dtype == dtype:
            return node
        if (node, dtype) not in converted:
            op, operands, attrs = cast, (node,), node.attrs
            if node.op.moves:
                op, operands = node.op, (as_type(node.operands[0], dtype),)
            elif node.op.name in ("constant", "iota", "size"):
                op, operands = node.op, ()  # type: ignore[assignment]
            if op.name == "constant":
                with np.errstate(all="ignore"):
                    attrs = {"value": interpret.as_type(attrs["value"], np.dtype(dtype))}
            converted[node, dtype] = Node(
                op, operands, {} if op is cast else attrs, node.shape, dtype, None, node.origin
            )
        return converted[node, dtype]

    for node in order:
        operands = [typed[operand] for operand in node.operands]
        dtype = "float64" if node in float64 else precision
        if node.op.name == "variable":
            dtype = stored_type(node, precision, stored)
        elif node.op.kind is Kind.LEAF:
            dtype = "float64"
        elif node.op.moves or node.op is gather:
            dtype = operands[0].dtype
        elif node.op.dtype == "uint32":
            dtype = "uint32"
        is_indexed = node.op in (gather, scatter)
        operands = [x if is_indexed and position else as_type(x, dtype) for position, x in enumerate(operands)]
        typed[node] = Node(node.op, tuple(operands), node.attrs, node.shape, dtype, None, node.origin)
    natural = ["float64" if root in float64 else precision for root in roots]
    return [as_type(typed[root], dtype or own) for root, dtype, own in zip(roots, wanted, natural, strict=True)]


def stored_type(variable: Node, precision: str, stored: Mapping[str, str]) -> str:
    return stored.get(variable.attrs["name"], "float64" if variable.attrs["role"] in _FLOAT64_ROLES else precision)


def _float64_nodes(order: list[Node], wide: Iterable[Node]) -> set[Node]:
    learned = dependents(order, in_role(Role.PARAM, Role.STATE))
    exact: set[Node] = set()  # depends on float64 variables, and otherwise only on constants
    shifted: set[Node] = set()  # may carry a statistic's large offset
    ends = set(wide)
    for node in order:
        role = node.attrs.get("role")
        varying = [operand for operand in node.operands if operand.op.name != "constant"]
        if role in _FLOAT64_ROLES or (varying and exact.issuperset(varying) and _stays_small(node, varying)):
            exact.add(node)
        is_fed = not shifted.isdisjoint(node.operands)
        if role is Role.FITTED or (is_fed and (node.op.moves or node.op is add or node in exact)):
            shifted.add(node)
        elif is_fed and node.op is subtract:
            ends.add(node)
    return exact | shifted | set(walk(ends, lambda node: [x for x in node.operands if x not in learned]))


def _stays_small(node: Node, varying: list[Node]) -> bool:
    return node.op.dtype != "uint32" and any(node.shape == x.shape or node.op.moves for x in varying)
