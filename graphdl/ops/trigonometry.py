"""Trigonometric and hyperbolic functions, and their inverses."""

# Gradient rules name ops that are defined further down.
# mypy: disable-error-code="has-type"

from __future__ import annotations

from typing import Any

from graphdl.graph import Node
from graphdl.graph.interval import Interval
from graphdl.ops.arithmetic import GROUP, abs_, maximum, overflows, sqrt, where
from graphdl.ops.control import stop_gradient
from graphdl.ops.define import elementwise


@elementwise(lambda g, out, x: g * (1 + out * out), group=GROUP, example="tan(a / 2)")
def tan(xp: Any, x: Any) -> Any:
    """The tangent of an angle in radians."""
    return xp.tan(x)


@elementwise(lambda g, out, x: g / (1 + x * x), group=GROUP)
def arctan(xp: Any, x: Any) -> Any:
    """The angle from -π/2 to π/2 whose tangent is x."""
    return xp.arctan(x)


def _over_squares(a: Node, b: Node) -> Node:
    """`a / (a**2 + b**2)`, scaled so that the squares neither overflow nor vanish. It is 0 at the origin."""
    size = stop_gradient(maximum(abs_(a), abs_(b)))
    unit = where(size, size, 1)
    a, b = a / unit, b / unit
    return a / (unit * where(size, a * a + b * b, 1))


@elementwise(lambda g, out, y, x: g * _over_squares(x, y), lambda g, out, y, x: -g * _over_squares(y, x), group=GROUP)
def arctan2(xp: Any, y: Any, x: Any) -> Any:
    """The angle from -π to π of the point (x, y). At the origin its gradient is 0."""
    return xp.arctan2(y, x)


def _reaches_one(x: Interval) -> bool:
    return x.magnitude >= 1


@elementwise(
    lambda g, out, x: g / sqrt((1 - x) * (1 + x)), group=GROUP, example="arcsin(a / 4)", is_singular=_reaches_one
)
def arcsin(xp: Any, x: Any) -> Any:
    """The angle from -π/2 to π/2 whose sine is x."""
    return xp.arcsin(x)


@elementwise(
    lambda g, out, x: -g / sqrt((1 - x) * (1 + x)), group=GROUP, example="arccos(a / 4)", is_singular=_reaches_one
)
def arccos(xp: Any, x: Any) -> Any:
    """The angle from 0 to π whose cosine is x."""
    return xp.arccos(x)


@elementwise(lambda g, out, x: g * cosh(x), group=GROUP, is_singular=lambda x: overflows(abs(x)))
def sinh(xp: Any, x: Any) -> Any:
    """The hyperbolic sine."""
    return xp.sinh(x)


@elementwise(lambda g, out, x: g * sinh(x), group=GROUP, is_singular=lambda x: overflows(abs(x)))
def cosh(xp: Any, x: Any) -> Any:
    """The hyperbolic cosine."""
    return xp.cosh(x)
