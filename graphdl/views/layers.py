"""The layer graph of a model: its named values and ops, with each block call folded into one layer."""

import enum
from collections.abc import Container
from dataclasses import dataclass, field

import networkx as nx

from graphdl.graph import Dim, Node, Shape, product, walk
from graphdl.graph.dag import to_networkx
from graphdl.graph.model import BlockCall, ModelGraph
from graphdl.lang.elaborate.operators import ARITHMETIC, COMPARISONS, LOGIC
from graphdl.ops.control import identity

_SIGNS = {name: sign for sign, (name, _) in (ARITHMETIC | COMPARISONS).items()} | {name: x for x, name in LOGIC.items()}
_SIGNS |= {"negative": "-", "matmul": "@", "if_training": "if training", "identity": "="}


class LayerKind(enum.Enum):
    INPUT = "input"
    PARAM = "param"
    STATE = "state"
    FITTED = "fitted"
    CONSTANT = "constant"
    OP = "op"
    BLOCK = "block"
    OUTPUT = "output"
    LOSS = "loss"
    METRIC = "metric"


@dataclass(eq=False)
class Layer:
    """A box of a diagram, or a row of the table of layers."""

    kind: LayerKind
    # The user's name for it, if there is one.
    name: str
    # The op, the block, or a constant's value.
    action: str
    shapes: list[Shape]
    nodes: list[Node] = field(default_factory=list)
    # Parameters that calls of one name share are counted in the first call.
    parameters: Dim = 0
    # The opened block calls that it lies in.
    scope: tuple[str, ...] = ()
    # The ops after it that are drawn as part of it, and how many times it repeats with them.
    merged_ops: list[str] = field(default_factory=list)
    repeats: int = 1


def fold(graph: ModelGraph, expand: bool = False) -> nx.DiGraph:
    """A DAG of layers, each listed after those that it reads.

    An edge has the `values` that pass along it, each with its name if the layer that it leaves does not show that.
    """
    calls = [call for call in graph.calls if len(call.scope) == 1 and not expand]
    params = [param.node for param in graph.params.values()]
    owners = {} if expand else _call_owners(calls, params)
    loss = {"loss": graph.loss} if graph.loss else {}
    for kind, results in [(LayerKind.OUTPUT, graph.outputs), (LayerKind.LOSS, loss), (LayerKind.METRIC, graph.metrics)]:
        for name, node in results.items():
            # A result that is a block's, or a variable, is drawn as a layer of its own after that one.
            shown = identity(node) if node in owners or node.is_variable else node
            owners[shown] = Layer(kind, name, "" if shown.op is identity else _action(node), [node.shape])
    names = {node: name for name, node in graph.values.items() if name not in graph.outputs}
    # A named number, such as a loop's counter, is left out unless a tensor uses it.
    tensors = [node for node in names if node.shape or node.operands]
    dag = to_networkx([*owners, *tensors, *params, *graph.inputs.values()])
    for node in dag:
        # A name that a block gives to a value is not a layer.
        if node.op is identity and node not in owners and node not in names:
            owners[node] = owners[node.operands[0]]
            continue
        layer = owners[node] = owners.get(node) or _plain_layer(node, names.get(node, ""))
        layer.nodes.append(node)
        is_result = layer.kind in (LayerKind.OUTPUT, LayerKind.LOSS, LayerKind.METRIC)
        layer.scope = node.origin.scope if expand and not is_result else ()
    for node in params:
        owners[node].parameters += product(node.shape)
    return _connect(owners, dag, names)


def _call_owners(calls: list[BlockCall], params: list[Node]) -> dict[Node, Layer]:
    owners: dict[Node, Layer] = {}
    first_calls: dict[tuple[str, ...], Layer] = {}
    for call in calls:
        layer = Layer(LayerKind.BLOCK, call.scope[0], call.block, [result.shape for result in call.results])
        first_calls.setdefault(call.scope, layer)
        owners |= dict.fromkeys(_nodes_of(call, owners), layer)
    return owners | {node: first_calls[node.origin.scope[:1]] for node in params if node.origin.scope}


def _nodes_of(call: BlockCall, earlier: Container[Node]) -> list[Node]:
    def is_inside(node: Node) -> bool:
        return node.origin.scope[:1] == call.scope and node not in earlier

    return list(filter(is_inside, walk(call.results, lambda node: node.operands if is_inside(node) else ())))


def _plain_layer(node: Node, name: str) -> Layer:
    if node.is_variable:
        return Layer(LayerKind(node.attrs["role"].value), node.attrs["name"], "", [node.shape])
    return Layer(LayerKind.OP if node.operands else LayerKind.CONSTANT, name, _action(node), [node.shape])


def _action(node: Node) -> str:
    if node.is_constant and not node.shape:
        return f"{float(node.attrs['value']):g}"
    return str(node.attrs["of"]) if node.op.name == "size" else _SIGNS.get(node.op.name, node.op.name)


def _connect(owners: dict[Node, Layer], dag: nx.DiGraph, names: dict[Node, str]) -> nx.DiGraph:
    layers = nx.DiGraph()
    layers.add_nodes_from(sorted({owners[node] for node in dag}, key=lambda layer: max(x.serial for x in layer.nodes)))
    for user in dag:
        for operand in dag.predecessors(user):
            source, target = owners[operand], owners[user]
            is_shared = operand.is_variable and source.kind is target.kind and source.name == target.name
            if source is not target and not is_shared:
                layers.add_edge(source, target)
                name = names.get(operand, "") if source.kind is LayerKind.BLOCK else ""
                layers.edges[source, target].setdefault("values", {})[operand] = name
    return layers
