"""Finds where the gradient of a loss may jump as the parameters move."""

from collections.abc import Container, Sequence

from graphdl.graph import Node, Op, through_expansion, walk, with_expansion
from graphdl.ops.activations import relu
from graphdl.ops.arithmetic import abs_, maximum, minimum, sign, where
from graphdl.ops.control import stop_gradient
from graphdl.ops.losses import mae
from graphdl.transforms.least_squares import param_dependents

CHOICES = (abs_, maximum, minimum, relu, sign, where)


def is_corner(node: Node, varying: Container[Node], more: Container[Op] = ()) -> bool:
    op = node.op
    is_choice = op in CHOICES or op in more or op.is_comparison or op.sorts or node.combiner in ("max", "min")
    return is_choice and any(x in varying for x in (node.operands[:1] if op is where else node.operands))


def corners(loss: Node, more: Container[Op] = ()) -> list[Node]:
    """Ops with gradient rules of their own, and losses but `mae`, are smooth whatever they are written in."""

    def reads(node: Node) -> Sequence[Node]:
        if node.op is stop_gradient:
            return ()
        is_smooth = node.op.gradients is not None or (node.op.is_score and node.op is not mae)
        return node.operands if is_smooth else through_expansion(node)

    varying = param_dependents(walk([loss], with_expansion))
    return [node for node in walk([loss], reads) if is_corner(node, varying, more)]
