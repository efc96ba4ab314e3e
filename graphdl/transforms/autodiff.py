"""Reverse-mode differentiation, from graph to graph, so that it can be applied to its own results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from graphdl.graph import Node, dependents, located
from graphdl.ops.define import composite
from graphdl.ops.shapes import zeros
from graphdl.ops.structural import broadcast, full, unbroadcast
from graphdl.transforms.singularities import Infinite, Singularities
from graphdl.transforms.substitutions import Given, Substitutions


def gradients(
    y: Node, wrt: Sequence[Node], seed: Node | None = None, training: bool | None = None, given: Given = None
) -> list[Node]:
    """The gradient of `sum(y * seed)` by each node of `wrt`, which need not be leaves.

    `training` and `given` are as for a `Substitutions`.
    """
    totals = _backpropagate(y, wrt, seed, training, given)
    return [totals.get(node) or zeros(node.shape) for node in wrt]


def reachable_gradients(y: Node, wrt: Sequence[Node], training: bool | None = None) -> dict[Node, Node]:
    """The gradients of `sum(y)` by those nodes of `wrt` that any gradient reaches."""
    totals = _backpropagate(y, wrt, None, training, None)
    return {node: totals[node] for node in wrt if node in totals}


def _backpropagate(
    y: Node, wrt: Sequence[Node], seed: Node | None, training: bool | None, given: Given
) -> dict[Node, Node]:
    graph = Substitutions([y], training, given, pinned=set(wrt))
    order, replacements = graph.order, graph.replacements
    active = dependents(order, set(wrt).__contains__, graph.reads)
    totals = {y: full(y.shape, 1) if seed is None else seed}
    singularities = Singularities(order, graph.reads)
    infinite: defaultdict[Node, Infinite] = defaultdict(lambda: Infinite.NEVER)

    def send(target: Node, gradient: Node, kind: Infinite) -> None:
        totals[target] = totals[target] + gradient if target in totals else gradient
        infinite[target] = max(infinite[target], kind)

    for node in reversed(order):
        if node not in totals or node not in active:
            continue
        with located(replace(node.origin, is_backward=True)):
            if node in replacements:
                send(replacements[node], totals[node], infinite[node])
                continue
            for position, operand in enumerate(node.operands):
                rule = partial(node.op.gradient, node, position)
                if operand in active and (gradient := singularities.chained(node, rule, totals[node], infinite[node])):
                    kind = singularities.of_gradient(node, infinite[node])
                    send(operand, _unbroadcast(node, position, gradient), kind)
    return totals


def operand_gradient(node: Node, position: int, incoming: Node) -> Node | None:
    """The gradient that one operand gets from a node, in the operand's shape."""
    gradient = node.op.gradient(node, position, incoming)
    return gradient and _unbroadcast(node, position, gradient)


def _unbroadcast(node: Node, position: int, gradient: Node) -> Node:
    if not node.op.pointwise:
        return gradient
    return unbroadcast(broadcast(gradient, node.shape), node.operands[position].shape)


@composite("Derivatives", "grad(sum(sin(a) * b), a)")
def grad(y: Node, x: Node) -> Node:
    """The gradient of `sum(y)` with respect to x, which may be any named value. It can be differentiated again."""
    return gradients(y, [x])[0] * 1.0  # a float, even if it is made of whole numbers
