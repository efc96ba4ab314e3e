"""Reverse-mode differentiation, from graph to graph, so that it can be applied to its own results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphdl.graph import Kind, Node, dependents, located
from graphdl.ops.define import composite
from graphdl.ops.shapes import ones, zeros
from graphdl.ops.structural import broadcast, unbroadcast
from graphdl.transforms import poles
from graphdl.transforms.stand_ins import Reading


def gradients(
    y: Node,
    wrt: Sequence[Node],
    seed: Node | None = None,
    training: bool | None = None,
    given: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """The gradient of `sum(y * seed)` by each node of `wrt`, which need not be leaves.

    `training` and `given` are as for a `Reading`.
    """
    totals = _totals(y, wrt, seed, training, given)
    return [totals.get(node) or zeros(node.shape) for node in wrt]


def reached(y: Node, wrt: Sequence[Node], training: bool | None = None) -> dict[Node, Node]:
    """The gradients of `sum(y)` by those nodes of `wrt` that any gradient reaches."""
    totals = _totals(y, wrt, None, training, None)
    return {node: totals[node] for node in wrt if node in totals}


def _totals(
    y: Node, wrt: Sequence[Node], seed: Node | None, training: bool | None, given: Mapping[Node, Node] | None
) -> dict[Node, Node]:
    reading = Reading([y], training, given, pinned=set(wrt))
    order, stand_ins = reading.order, reading.stand_ins
    active = dependents(order, set(wrt).__contains__, reading.reads)
    totals = {y: ones(y.shape) if seed is None else seed}
    steep: set[Node] = set()  # the nodes whose gradient may be infinite where they are 0

    def send(target: Node, gradient: Node) -> None:
        totals[target] = totals[target] + gradient if target in totals else gradient

    for node in reversed(order):
        if node not in totals or node not in active:
            continue
        with located(replace(node.origin, is_backward=True)):
            if node in stand_ins:
                send(stand_ins[node], totals[node])
                steep.update([stand_ins[node]] if node in steep else ())
                continue
            for position, operand in enumerate(node.operands):
                if operand in active and (gradient := passed_back(node, position, totals[node], node in steep)):
                    send(operand, gradient)
                    if poles.has_pole(node, position) or (node in steep and poles.passes_zeros(node)):
                        steep.add(operand)
    return totals


def passed_back(node: Node, position: int, incoming: Node, is_steep: bool = False) -> Node | None:
    """The gradient that one operand gets from a node, in the operand's shape."""
    gradient = node.op.gradient(node, position, incoming)
    if gradient is None or node.op.kind is not Kind.ELEMENTWISE:
        return gradient
    if is_steep and (factor := poles.zero_factor(node, position)):
        gradient = poles.settled(gradient, factor)
    return unbroadcast(broadcast(gradient, node.shape), node.operands[position].shape)


@composite("Derivatives", "grad(sum(sin(a) * b), a)")
def grad(y: Node, x: Node) -> Node:
    """The gradient of `sum(y)` with respect to x, which may be any named value. It can be differentiated again."""
    return gradients(y, [x])[0]
