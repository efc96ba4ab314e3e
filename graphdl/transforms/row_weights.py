"""Sums over rows, with a weight for each row."""

from graphdl.errors import GraphdlError
from graphdl.graph import Dim, N, Node, bind, size_names
from graphdl.ops.structural import contract, raw_reshape, reduce, spread


def summed_axes(node: Node) -> list[int]:
    """The axes of its first operand that a primitive sums over."""
    if node.op is contract:
        return [axis for axis, label in enumerate(node.attrs["left"]) if label not in node.attrs["result"]]
    return list(node.attrs["axes"]) if node.op is reduce and node.combiner == "sum" else []


def with_row_weights(node: Node, operands: tuple[Node, ...], weights: Node) -> Node:
    """A primitive on these operands. If it sums over rows, each row is multiplied by its weight."""
    for axis in summed_axes(node):
        x, *others = operands
        if "N" in size_names(x.shape[axis]):
            along = raw_reshape(spread(weights, (N, entries_per_row(x.shape[axis], node)), (1,)), (x.shape[axis],))
            operands = (x * spread(along, x.shape, tuple(other for other in range(x.rank) if other != axis)), *others)
    return node.with_operands(*operands)


def entries_per_row(count: Dim, node: Node) -> Dim:
    entries: Dim = bind(count, {"N": 1})
    if entries * N != count:
        message = f"sample_weight cannot be applied here: {count} entries cannot be shared out among N rows"
        raise GraphdlError(message, node.origin.span)
    return entries
