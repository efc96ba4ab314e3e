"""The band around a fitted value."""

from __future__ import annotations

import math
from typing import Any

from graphdl.errors import GraphdlError
from graphdl.graph import Node, variables, walk
from graphdl.ops.define import composite
from graphdl.ops.leaves import Role, in_role
from graphdl.ops.shapes import stack

AFTER_FIT = "it comes from the covariance of the parameters, which is known only after the fit"


def _no_gradient(position: int, g: Node, out: Node, *_: Node, **__: Any) -> Node:
    raise GraphdlError("interval has no gradient, and cannot be part of the loss", out.origin.span, [AFTER_FIT])


@composite("Uncertainty", "interval(dense(a, 1), 0.95)", _no_gradient)
def interval(x: Node, level: float = 0.95, observation: bool = False) -> Node:
    """The lower and upper confidence limits of x on a new last axis, by the delta method, once a solver has fitted it.

    With `observation=true`, they are the limits for a new measurement of x.
    """
    if not 0 < level < 1:
        raise GraphdlError(f"the level of interval must lie between 0 and 1, such as 0.95, but it is {level:g}")
    if intervals_in([x]):
        raise GraphdlError("interval cannot take a value that comes from another interval")
    if not any(map(in_role(Role.PARAM), variables([x]).values())):
        raise GraphdlError("interval needs a value that depends on a parameter")
    # The formula needs the whole model, so `inference.intervals` puts it in later.
    return stack([x, x], -1) * math.nan


def intervals_in(roots: list[Node]) -> list[Node]:
    return [node for node in walk(roots) if node.op is interval]
