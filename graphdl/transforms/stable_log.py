"""Rewrites that keep a formula's meaning and avoid its overflow."""

from collections.abc import Container

from graphdl.graph import Node
from graphdl.ops.activations import log_softmax, sigmoid, softmax, softplus
from graphdl.ops.arithmetic import log, subtract


def stable_form(node: Node, pinned: Container[Node] = ()) -> Node | None:
    """`log` of a softmax, a sigmoid or `1 - sigmoid`, computed from the logits.

    It never steps over a pinned node: one that is being differentiated by, or whose value is supplied.
    """
    if node.op is not log:
        return None
    moves: list[Node] = []
    source, flipped = node.operands[0], False
    while source not in pinned:
        if source.op.is_movement:
            moves.append(source)
            source = source.operands[0]
        elif source.op is subtract and not flipped and _is_one(source.operands[0]):
            source, flipped = source.operands[1], True
        elif source.op is sigmoid or (source.op is softmax and not flipped):
            logits = source.operands[0]
            if source.op is sigmoid:
                result = -softplus(logits if flipped else -logits)
            else:
                result = log_softmax(logits, **source.attrs)
            for move in reversed(moves):
                result = move.op(result, **move.attrs)
            return result
        else:
            break
    return None


def _is_one(node: Node) -> bool:
    return node.is_constant and not node.shape and bool(node.attrs["value"] == 1)
