"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from graphdl.graph import Node
from graphdl.graph.interval import NOT_NEGATIVE, ZERO_TO_ONE, exactly
from graphdl.graph.rules import always
from graphdl.ops.arithmetic import abs_, erf, exp, expm1, int_rules, log, log1p, maximum, where
from graphdl.ops.define import composite, elementwise
from graphdl.ops.reductions import max_, sum_

GROUP = "Activations"


@composite(GROUP, "sigmoid(a)", (lambda g, out, x: g * (out * (1 - out)),), pointwise=True, is_increasing=always)
def sigmoid(x: Node) -> Node:
    """`1 / (1 + exp(-x))`: a probability from a logit."""
    return 1 / (1 + exp(-x))


@elementwise(lambda g, out, x: g * (1 - out * out), group=GROUP, is_increasing=always)
def tanh(xp: Any, x: Any) -> Any:
    """The hyperbolic tangent."""
    return xp.tanh(x)


# The gradient reads the result, not x, so that x need not be kept.
@elementwise(
    lambda g, out, x: where(out > 0, g, 0),
    group=GROUP,
    is_increasing=always,
    **int_rules(lambda out, x: x.maximum(exactly(0))),
)
def relu(xp: Any, x: Any) -> Any:
    """x where it is positive, and 0 elsewhere."""
    return xp.where(x < 0, 0, x)


@composite(
    GROUP, "leaky_relu(a, slope=0.1)", pointwise=True, is_increasing=lambda out: (out.operands[1].scalar_value or 0) > 0
)
def leaky_relu(x: Node, slope: Node = 0.01) -> Node:  # type: ignore[assignment]
    """x where it is positive, and `slope * x` elsewhere."""
    return x * where(x > 0, 1, slope)


@composite(
    GROUP,
    "elu(a)",
    (lambda g, out, x, alpha: where(x > 0, g, g * (out + alpha)),),
    pointwise=True,
    is_increasing=lambda out: out.attrs["alpha"] > 0,
)
def elu(x: Node, alpha: float = 1.0) -> Node:
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return where(x > 0, x, alpha * expm1(x))


@composite(GROUP, "gelu(a)", pointwise=True)
def gelu(x: Node) -> Node:
    """x times the normal distribution's probability of a value below x."""
    return x * (0.5 + 0.5 * erf(x * math.sqrt(0.5)))


@composite(GROUP, "silu(a)", pointwise=True)
def silu(x: Node) -> Node:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


@composite(
    GROUP,
    "softplus(a)",
    (lambda g, out, x: g * sigmoid(x),),
    pointwise=True,
    is_increasing=always,
    bounds=lambda out, x: NOT_NEGATIVE,
)
def softplus(x: Node) -> Node:
    """`log(1 + exp(x))`, without overflow."""
    # Unlike relu, maximum has a slope of a half at 0, which forward mode needs.
    return maximum(x, 0) + log1p(exp(-abs_(x)))


@composite(
    GROUP,
    "softmax(a)",
    (lambda g, out, x, axis: out * (g - sum_(g * out, axis, keepdims=True)),),
    bounds=lambda out, x: ZERO_TO_ONE,
)
def softmax(x: Node, axis: int = -1) -> Node:
    """Probabilities that sum to 1 along an axis, from logits."""
    weights = exp(x - max_(x, axis, keepdims=True))
    return weights / sum_(weights, axis, keepdims=True)


@composite(GROUP, "log_softmax(a)", (lambda g, out, x, axis: g - softmax(x, axis) * sum_(g, axis, keepdims=True),))
def log_softmax(x: Node, axis: int = -1) -> Node:
    """`log(softmax(x))`, without underflow."""
    shifted = x - max_(x, axis, keepdims=True)
    return shifted - log(sum_(exp(shifted), axis, keepdims=True))
