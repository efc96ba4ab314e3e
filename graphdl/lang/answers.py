"""The inputs that a loss holds predictions against. No gap in one may be filled, even if an output reads it too."""

from collections.abc import Sequence

from graphdl.graph import Node, dependents, variables, walk
from graphdl.ops import Role, losses
from graphdl.ops.leaves import in_role


def answers(loss: Node) -> frozenset[str]:
    """Those of the outermost comparisons: a loss function, or a difference between a prediction and some data."""
    order = walk([loss])
    learnt = dependents(order, in_role(Role.PARAM))
    of_data = dependents(order, in_role(Role.INPUT))
    read: dict[bool, list[Node]] = {True: [], False: []}

    def above_comparisons(node: Node) -> Sequence[Node]:
        sides = node.operands[:2]
        compares = node.op.name == "subtract" or (node.op.group == losses.GROUP and node.op.name not in ("l1", "l2"))
        if not (compares and sum(side in learnt for side in sides) == 1 and of_data.issuperset(sides)):
            return node.operands
        for side in sides:
            read[side in learnt].append(side)
        return ()

    walk([loss], above_comparisons)
    return frozenset(_inputs(read[False]) - _inputs(read[True]))


def _inputs(roots: list[Node]) -> set[str]:
    return {name for name, node in variables(roots).items() if node.attrs["role"] is Role.INPUT}
