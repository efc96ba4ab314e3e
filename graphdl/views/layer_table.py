"""The table of a model's layers, with their shapes, parameters and FLOPs."""

from collections.abc import Mapping

from graphdl._util.wording import grouped, printable
from graphdl.graph import Dim, Kind, Node, bind, product, show, walk
from graphdl.graph.model import ModelGraph
from graphdl.ops import variable
from graphdl.ops.control import if_training
from graphdl.ops.structural import contract, multiplications, reduce
from graphdl.transforms import to_primitives
from graphdl.views.layers import LayerKind, fold
from graphdl.views.text import table


def layer_table(graph: ModelGraph) -> str:
    """The table as text. FLOPs are for one row, as written: a multiply-add is two, and any other function one."""
    layers = [layer for layer in fold(graph) if layer.kind is not LayerKind.CONSTANT or layer.name]
    written = [node for layer in layers for node in layer.nodes if not node.is_constant]
    computed = {node: variable(repr(node), node.shape) for node in written}
    rows = [["name", "layer", "shape", "parameters", "FLOPs per row"]]
    totals: list[Dim] = [0, 0]
    for layer in layers:
        counts = [layer.parameters, bind(sum(_flops(node, computed) for node in layer.nodes), {"N": 1})]
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        texts = [printable(layer.name), layer.action or layer.kind.value, ", ".join(map(show, layer.shapes))]
        rows.append([*texts, *(grouped(count) if count else "" for count in counts)])
    return table([*rows, ["total", "", "", *map(grouped, totals)]], text_columns=3)


def _flops(node: Node, computed: Mapping[Node, Node]) -> Dim:
    """The FLOPs of one op, given the values that are computed elsewhere."""
    primitives = walk(to_primitives([node.expansion], given=computed)) if node.expansion else [node]
    return sum(map(_primitive_flops, primitives))


def _primitive_flops(node: Node) -> Dim:
    if node.op is contract:
        return 2 * multiplications(node)
    if node.op is reduce:
        return product(node.operands[0].shape)
    return product(node.shape) if node.op.kind is Kind.ELEMENTWISE and node.op is not if_training else 0
