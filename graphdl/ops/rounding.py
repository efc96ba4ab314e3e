"""Rounding to the nearest number."""

from __future__ import annotations

import math
from typing import Any

from graphdl.errors import GraphdlError
from graphdl.graph import Node
from graphdl.graph.interval import Interval
from graphdl.ops.arithmetic import GROUP, abs_, equal, int_rules, logical_and, logical_or, mod, where
from graphdl.ops.casts import is_float
from graphdl.ops.define import composite, elementwise

# The greatest power of ten in int64.
_MOST_DECIMALS = 18


@elementwise(**int_rules(lambda out, x: x + Interval(-1, 1)))
def rint(xp: Any, x: Any) -> Any:
    return xp.rint(x) if is_float(str(x.dtype)) else x


@elementwise(**int_rules(lambda out, x, parts: x + Interval(-1, 1)))
def round_fraction(xp: Any, x: Any, parts: Any) -> Any:
    """The nearest multiple of `1 / parts`. Unlike a division written out, it keeps whole numbers whole."""
    return xp.where(x == xp.rint(x), x, xp.rint(x * parts) / parts) if is_float(str(x.dtype)) else x


@composite(GROUP, "round(a) + round(b, 1)", gradients=(None,), pointwise=True)
def round_(x: Node, decimals: int = 0) -> Node:
    """The nearest number with so many decimals, or for -2 the nearest hundred. A tie goes to the even one."""
    if abs(decimals) > _MOST_DECIMALS:
        raise GraphdlError(f"round takes from -{_MOST_DECIMALS} to {_MOST_DECIMALS} decimals, but got {decimals}")
    unit = 10 ** abs(decimals)
    if decimals >= 0:
        return round_fraction(x, unit) if decimals else rint(x)
    count, rest = x // unit, mod(x, unit)
    is_up = logical_or(rest > unit // 2, logical_and(equal(rest, unit // 2), mod(count, 2)))
    return where(abs_(x) < math.inf, (count + is_up) * unit, x)
