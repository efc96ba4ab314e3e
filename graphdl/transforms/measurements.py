"""A least-squares loss read as measurements: the residuals, and the weight of each."""

from typing import NamedTuple

from graphdl.graph import Node, as_node, size_names, walk
from graphdl.graph.cache import derived
from graphdl.ops.arithmetic import divide, equal, multiply, not_equal, where
from graphdl.ops.define import skip_movement
from graphdl.ops.structural import broadcast
from graphdl.transforms.build import to_primitives
from graphdl.transforms.least_squares import param_dependents, weighted_squares


class Measurements(NamedTuple):
    """One term of the loss, which is `scale * sum(weights * residuals ** 2)`. All are primitives."""

    residuals: Node
    # In the shape of the term. They are 0 for an entry that is masked out.
    weights: Node
    # The single numbers in the weights, such as the `1 / N` of a mean
    scale: Node


def measurements(loss: Node) -> list[Measurements]:
    """The terms of a loss, in the order of `residuals`. The error names a term that is no square."""
    return derived("measurements", lambda: [_term(*each) for each in weighted_squares(loss)], [loss])


def _term(residuals: Node, weights: Node) -> Measurements:
    scale, rest = _split(to_primitives([weights])[0])
    if residuals.op is where and residuals.operands[0] not in param_dependents(walk([residuals])):
        mask, chosen, otherwise = residuals.operands
        if otherwise.scalar_value == 0 or chosen.scalar_value == 0:
            rest = rest * (not_equal if otherwise.scalar_value == 0 else equal)(mask, 0)
    return Measurements(*to_primitives([residuals, broadcast(rest, weights.shape), scale]))


def _split(weights: Node) -> tuple[Node, Node]:
    """A single number, and what it multiplies."""
    if not (source := skip_movement(weights)).rank:
        return source, as_node(1)
    if weights.op in (multiply, divide):
        (a, rest_a), (b, rest_b) = map(_split, weights.operands)
        return weights.op(a, b), broadcast(weights.op(rest_a, rest_b), weights.shape)
    if weights.op.is_movement and size_names(weights.shape):
        scale, rest = _split(inner := weights.operands[0])
        return scale, weights.with_operands(broadcast(rest, inner.shape))
    return as_node(1), weights
