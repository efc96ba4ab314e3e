"""Rewrites that keep a formula's meaning and avoid its overflow."""

from collections.abc import Container

from graphdl.graph import Node
from graphdl.ops.activations import log_softmax, sigmoid, softmax, softplus
from graphdl.ops.arithmetic import exp, log, multiply, subtract
from graphdl.ops.special import log_normal_cdf, normal_cdf


def stable_form(node: Node, pinned: Container[Node] = ()) -> Node | None:
    """`log` of a multiple of `exp`, a softmax, or p or `1 - p` from `sigmoid` or `normal_cdf`, taken from the operand.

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
        elif result := _logarithm(source, flipped, pinned):
            for move in reversed(moves):
                result = move.op(result, **move.attrs)
            return result
        else:
            break
    return None


def _logarithm(source: Node, flipped: bool, pinned: Container[Node]) -> Node | None:
    """The logarithm of the source, or if flipped of `1 - source`."""
    if source.op is sigmoid:
        return -softplus(source.operands[0] if flipped else -source.operands[0])
    if source.op is normal_cdf:
        return log_normal_cdf(-source.operands[0] if flipped else source.operands[0])
    if flipped:
        return None
    if source.op is softmax:
        return log_softmax(source.operands[0], **source.attrs)
    if source.op is exp:
        return source.operands[0] * 1.0  # a float, even of whole numbers
    if source.op is multiply and any(x.op is exp and x not in pinned for x in source.operands):
        return log(source.operands[0]) + log(source.operands[1])
    return None


def _is_one(node: Node) -> bool:
    return node.is_constant and not node.shape and bool(node.attrs["value"] == 1)
