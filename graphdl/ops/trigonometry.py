"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

from typing import Any

from graphdl.ops.arithmetic import GROUP
from graphdl.ops.define import elementwise


@elementwise(lambda g, out, x: g / (1 + x * x), group=GROUP)
def arctan(xp: Any, x: Any) -> Any:
    """The angle from -π/2 to π/2 whose tangent is x."""
    return xp.arctan(x)
