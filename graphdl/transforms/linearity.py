"""Which primitives are linear in which of their operands."""

from collections.abc import Container

from graphdl.graph import Node
from graphdl.ops.casts import is_float
from graphdl.transforms.stages import combiner

ADDITIVE = ("add", "subtract", "negative", "view", "regroup", "place")
PRODUCTS = ("multiply", "chain", "contract")


def is_linear(node: Node, varying: Container[Node]) -> bool:
    """Whether its slope by the `varying` operands does not change with them."""
    fed = [position for position, operand in enumerate(node.operands) if operand in varying]
    match node.op.name:
        case "divide" | "gather" | "scatter":
            return fed == [0]
        case "convert":
            return is_float(node.dtype)
        case "where":
            return 0 not in fed
        case "solve_matrices":
            return fed == [1]
        case "reduce":
            return combiner(node) == "sum"
    return len(fed) == 1 if node.op.name in PRODUCTS else node.op.name in ADDITIVE
