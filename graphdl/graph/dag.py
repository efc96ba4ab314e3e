"""Conversion of a graph to a networkx DAG."""

from collections.abc import Iterable

import networkx as nx

from graphdl.graph.core import Node
from graphdl.graph.walk import walk


def to_networkx(roots: Iterable[Node]) -> nx.DiGraph:
    """A DAG of nodes that carry `op`, `shape`, `span` and `scope`.

    An edge runs from an operand to its user, and lists the `positions` that it fills, since `x * x` has one edge.
    """
    dag = nx.DiGraph()
    for node in walk(roots):
        dag.add_node(node, op=node.op.name, shape=node.shape, span=node.origin.span, scope=node.origin.scope)
        positions: dict[Node, list[int]] = {}
        for position, operand in enumerate(node.operands):
            positions.setdefault(operand, []).append(position)
        dag.add_edges_from((operand, node, {"positions": filled}) for operand, filled in positions.items())
    return dag
