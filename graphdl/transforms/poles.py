"""A root has an infinite slope at 0. Yet where t is 0, the slope of `sqrt(k * t)` by k is 0, and not NaN."""

import math

from graphdl.graph import Node
from graphdl.ops.arithmetic import abs_, divide, logical_or, multiply, negative, power, sqrt, where
from graphdl.ops.define import unmoved


def has_pole(node: Node, position: int) -> bool:
    """Whether its slope by this operand can be infinite where its own value is not."""
    if node.op is not power or position:
        return node.op is sqrt
    exponent = unmoved(node.operands[1]).attrs.get("value")
    return exponent is None or bool(((exponent > 0) & (exponent < 1)).any())


def passes_zeros(node: Node) -> bool:
    return node.op.moves or node.op in (multiply, divide, negative)


def zero_factor(node: Node, position: int) -> Node | None:
    """The operand that, where it is 0, keeps the one at this position from having any effect."""
    is_product = node.op is multiply or (node.op is divide and position == 1)
    return node.operands[1 - position] if is_product else None


def settled(slope: Node, factor: Node) -> Node:
    """A slope that has this factor, with 0 for 0 times infinity."""
    return where(logical_or(factor, abs_(slope) < math.inf), slope, 0)
