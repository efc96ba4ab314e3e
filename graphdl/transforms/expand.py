"""Expansion: from the graph that the user wrote to primitives."""

from collections.abc import Iterable, Mapping

from graphdl.graph import Node
from graphdl.transforms.substitutions import Substitutions


def expand(roots: Iterable[Node], training: bool = False, given: Mapping[Node, Node] | None = None) -> list[Node]:
    """Open every composite, pick the branches of `if training`, use stable forms, and put in what is `given`."""
    roots = list(roots)
    graph = Substitutions(roots, training, given, open_all=True)
    expanded: dict[Node, Node] = {}
    for node in graph.order:
        read = [expanded[other] for other in graph.reads(node)]
        expanded[node] = read[0] if node in graph.replacements else node.with_operands(*read)
    return [expanded[root] for root in roots]
