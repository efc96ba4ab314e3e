"""Rewrites a formula over lagged rows, such as `mse(a * y[:-1], y[1:])`, as one with a row for each of its terms.

Each lag of an input becomes an input of its own. Terms can then be left out, or batched, as rows can.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from graphdl.graph import Dim, N, Node, bind, dependents, size_names, walk
from graphdl.graph.walk import with_expansion
from graphdl.ops import Role, variable
from graphdl.ops.leaves import in_role
from graphdl.ops.structural import view
from graphdl.transforms.row_positions import is_sized, position_readers

# A node, and the first of its rows that the first term reads
_Shifted = tuple[Node, int]


@dataclass(frozen=True)
class Terms:
    roots: list[Node]
    # How many rows a term reads before its own, which is its last
    reach: int
    # The new inputs with rows, each with the name of the input that it is a lag of, and the offset: 0 or less
    lags: dict[Node, tuple[str, int]]
    # The new inputs without rows, each with the statistic of the original rows that it stands for
    totals: dict[Node, Node]


def as_terms(roots: Sequence[Node]) -> Terms | None:
    """None unless the roots have no rows, read positions only by lags, and reduce over the same terms throughout."""
    offsets = {node: _offset(node) for node in position_readers(roots)}
    if None in offsets.values() or any(map(is_sized, roots)):
        return None
    nodes = walk(roots, with_expansion)
    of_rows = dependents(nodes, lambda node: node.is_variable and is_sized(node), with_expansion)
    moving = dependents(nodes, lambda node: node in offsets or in_role(Role.PARAM, Role.STATE)(node), with_expansion)
    statistics = {node for node in of_rows - moving if not is_sized(node)}

    def reads(item: _Shifted) -> list[_Shifted]:
        node, shift = item
        if node in statistics:
            return []
        read = with_expansion(node)
        # A composite that holds a lag, as `diff` does, gives way to its expansion.
        if node.expansion is not None and len({_lost(each) for each in read if is_sized(each)}) > 1:
            read = [node.expansion]
        return [(each, shift + (offsets.get(node) or 0) if is_sized(each) else 0) for each in read]

    order = walk([(root, 0) for root in roots], reads)
    reductions = [item for item in order if not is_sized(item[0]) and item[0].expansion is None]
    reaches = {_lost(each) for item in reductions for each, _ in reads(item) if is_sized(each)}
    if len(reaches) != 1:
        return None
    terms = Terms([], reaches.pop(), {}, {})
    made: dict[_Shifted, Node] = {}
    for node, shift in order:
        if node in statistics:
            made[node, shift] = variable(f"@statistic {len(terms.totals)}", node.shape)
            terms.totals[made[node, shift]] = node
        else:
            made[node, shift] = _rebuilt(node, shift, [made[item] for item in reads((node, shift))], terms)
    terms.roots.extend(made[root, 0] for root in roots)
    return terms


def _rebuilt(node: Node, shift: int, read: list[Node], terms: Terms) -> Node:
    sizes = {"N": N + (_lost(node) if is_sized(node) else terms.reach)}
    attrs = {key: bind(value, sizes) for key, value in node.attrs.items()}
    if node.is_variable:
        if not is_sized(node):
            return node
        name, offset = attrs["name"], shift - terms.reach
        lag = Node(node.op, (), {**attrs, "name": f"{name}[{offset}]"}, node.shape, node.dtype, origin=node.origin)
        terms.lags[lag] = name, offset
        return lag
    if node.op is view and is_sized(node.operands[0]) and _lost(node) != _lost(node.operands[0]):
        pairs = zip(attrs["index"], node.operands[0].shape, strict=True)
        attrs["index"] = tuple(each._replace(offset=0) if "N" in size_names(dim) else each for each, dim in pairs)
    expansion = None if node.expansion is None else read.pop()
    if expansion is not None and len(read) < len(node.operands):
        return expansion
    return Node(node.op, tuple(read), attrs, bind(node.shape, sizes), node.dtype, expansion, node.origin)


def _lost(node: Node) -> int:
    """k, for a value that has N - k rows, or a multiple of that."""
    dim: Dim = next(dim for dim in node.shape if "N" in size_names(dim))
    at_0, at_1 = (bind(dim, dict.fromkeys(size_names(dim), 1) | {"N": rows}) for rows in (0, 1))
    return int(-at_0 // max(1, at_1 - at_0))


def _offset(node: Node) -> int | None:
    """The first row that a lag takes of its operand. None if the node is no lag."""
    if node.op is not view or not is_sized(node):
        return None
    (base,) = node.operands
    along = [(each, dim) for each, dim in zip(node.attrs["index"], base.shape, strict=True) if "N" in size_names(dim)]
    ((offset, steps), length), *others = along
    if others or not isinstance(offset, int) or len(steps) != 1 or steps[0][1] != 1:
        return None
    return offset if (length, node.shape[steps[0][0]]) == (N - _lost(base), N - _lost(node)) else None
