"""Writes each node by its rule, with casts between the types."""

from collections.abc import Mapping

from graphdl.graph import Array, Node
from graphdl.interop.onnx_out.dtypes import Typing
from graphdl.interop.onnx_out.rules import RULES, operand_types, result_type
from graphdl.interop.onnx_out.writer import Writer
from graphdl.ops.casts import convert
from graphdl.transforms.integers import WRAPPED

_GROWING = ("add", "subtract", "multiply", "power", "reduce", "contract", "matmul", "running_sum")


class NodeWriter:
    """The name of each node's ONNX value, in any type. A cast or a constant is written once for each type."""

    def __init__(
        self, writer: Writer, typing: Typing, fixed: Mapping[Node, Array], replacements: Mapping[Node, Node]
    ) -> None:
        self._writer, self._typing, self._fixed, self._replacements = writer, typing, fixed, replacements
        # By type, with the node's own first.
        self._names: dict[Node, dict[str, str]] = {}
        # The integers that may have wrapped round. Each also has a float64 value that is right in any case.
        self._wrapping: set[Node] = set()

    def write(self, node: Node) -> None:
        if node.is_variable:
            self._names[node] = {self._typing.inputs[node.attrs["name"]]: node.attrs["name"]}
            return
        dtype = self._typing.computed_in(node)
        self._names[node] = {result_type(node, dtype): self._applied(node, dtype)}
        if dtype == "int64" and self._may_wrap(node):
            w, rounded = self._writer, self._applied(node, "float64")
            exact = w.cast(self._names[node][dtype])
            fits = w.op("Less", w.op("Abs", w.op("Sub", rounded, exact)), w.constant(WRAPPED))
            self._names[node]["float64"] = w.op("Where", fits, exact, rounded)
            self._wrapping.add(node)

    def of(self, node: Node, dtype: str) -> str:
        node = self._source(node)
        names = self._names.setdefault(node, {})
        if dtype not in names and node in self._fixed:
            names[dtype] = self._writer.constant(self._fixed[node], dtype, node.attrs.get("name", "constant"))
        elif dtype not in names:
            source = "float64" if node in self._wrapping and dtype == "float32" else self._own_type(node)
            names[dtype] = self._writer.cast(names[source], dtype)
        return names[dtype]

    def _applied(self, node: Node, dtype: str) -> str:
        self._writer.dtype = dtype
        operands = map(self.of, node.operands, operand_types(node, dtype, self._own_type))
        return RULES[node.op.name](self._writer, node, *operands)

    def _may_wrap(self, node: Node) -> bool:
        if node not in self._typing.large or result_type(node, "float64") != "float64" or node.op is convert:
            return False
        return node.op.name in _GROWING or any(self._source(x) in self._wrapping for x in node.operands)

    def _own_type(self, node: Node) -> str:
        node = self._source(node)
        return self._fixed[node].dtype.name if node in self._fixed else next(iter(self._names[node]))

    def _source(self, node: Node) -> Node:
        while node in self._replacements and node not in self._fixed:
            node = self._replacements[node]
        return node
