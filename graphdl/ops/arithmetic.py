"""Element-wise primitives. `xp` is NumPy or the vector emitter, so each formula serves every back end."""

# Gradient rules name ops that are defined further down.
# mypy: disable-error-code="has-type"

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphdl.graph import Node
from graphdl.graph.interval import ANY, NOT_NEGATIVE, ZERO_TO_ONE, Interval, exactly
from graphdl.graph.rules import additive, gives_integer, keeps_integer, linear_in, multilinear
from graphdl.ops.define import composite, elementwise

GROUP = "Element-wise"
# Above this, exp overflows in float32.
_LARGEST_EXPONENT = 88


def int_rules(bounds: Callable[..., Interval]) -> dict[str, Any]:
    """The rules of an op that keeps whole numbers whole, given how it bounds its result."""
    return {"type_rule": keeps_integer, "bounds": bounds}


_GIVES_0_OR_1: dict[str, Any] = {"type_rule": gives_integer, "bounds": lambda *_: ZERO_TO_ONE}
_COMPARISON = {**_GIVES_0_OR_1, "is_comparison": True}


@elementwise(
    lambda g, out, a, b: g,
    lambda g, out, a, b: g,
    example="a + v",
    linearity=additive,
    **int_rules(lambda out, a, b: a + b),
)
def add(xp: Any, a: Any, b: Any) -> Any:
    return a + b


@elementwise(
    lambda g, out, a, b: g,
    lambda g, out, a, b: -g,
    example="a - b[:, :1]",
    linearity=additive,
    **int_rules(lambda out, a, b: a - b),
)
def subtract(xp: Any, a: Any, b: Any) -> Any:
    return a - b


@elementwise(
    lambda g, out, a, b: g * b,
    lambda g, out, a, b: g * a,
    example="a * t",
    linearity=multilinear,
    **int_rules(lambda out, a, b: abs(a) * abs(b) if out.operands[0] is out.operands[1] else a * b),
)
def multiply(xp: Any, a: Any, b: Any) -> Any:
    return a * b


@elementwise(
    lambda g, out, a, b, has_nan: chain(g, b, has_nan),
    lambda g, out, a, b, has_nan: chain(g, a, has_nan),
    linearity=multilinear,
)
def chain(xp: Any, gradient: Any, derivative: Any, has_nan: Any) -> Any:
    """The chain rule's product, in which a factor of 0 wins over an infinite one.

    A gradient of 0 also wins over a NaN derivative, as of `0 / 0`, except where `has_nan` says the data held a NaN.
    """
    product = gradient * derivative
    is_blocked = (gradient == 0) & ((derivative == derivative) | (has_nan == 0))
    return xp.where((product != product) & (is_blocked | ((derivative == 0) & (gradient == gradient))), 0, product)


@elementwise(**_GIVES_0_OR_1)
def is_nan(xp: Any, x: Any) -> Any:
    return x != x


def _divides_by_zero(a: Interval, b: Interval) -> bool:
    return 0 in b


def _signed(interval: Interval) -> Interval:
    return interval | -interval


@elementwise(
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -g * out / b,
    example="a / b",
    linearity=linear_in(0),
    bounds=lambda out, a, b: NOT_NEGATIVE if a.low >= 0 and b.low >= 0 else ANY,
    is_singular=_divides_by_zero,
)
def divide(xp: Any, a: Any, b: Any) -> Any:
    return a / b


@elementwise(
    example="a // b",
    is_singular=_divides_by_zero,
    **int_rules(
        lambda out, a, b: ANY if abs(b).low < 1 else (a | exactly(0) if b.low > 0 else _signed(a)) | exactly(-1)
    ),
)
def floor_divide(xp: Any, a: Any, b: Any) -> Any:
    return xp.floor_divide(a, b)


@elementwise(
    lambda g, out, a, b: g,
    lambda g, out, a, b: -g * floor_divide(a, b),
    example="a % b",
    is_singular=_divides_by_zero,
    **int_rules(lambda out, a, b: ANY if 0 in b else b | exactly(0)),
)
def mod(xp: Any, a: Any, b: Any) -> Any:
    return xp.mod(a, b)


def _is_polynomial(exponent: Interval) -> bool:
    return exponent.low == exponent.high >= 0 and exponent.low % 1 == 0


# A small whole power becomes products, which keep whole numbers whole, before types are assigned.
@elementwise(
    lambda g, out, a, b: g * chain(b, a ** (b - 1), 1),
    lambda g, out, a, b: g * chain(out, log(a), 1),
    example="abs(a) ** b + a ** 3",
    bounds=lambda out, a, b: NOT_NEGATIVE if a.low >= 0 or (_is_polynomial(b) and b.low % 2 == 0) else ANY,
    is_singular=lambda a, b: not _is_polynomial(b),
)
def power(xp: Any, a: Any, b: Any) -> Any:
    return xp.power(a, b)


@elementwise(lambda g, out, x: -g, example="-a", linearity=additive, **int_rules(lambda out, x: -x))
def negative(xp: Any, x: Any) -> Any:
    return -x


@elementwise(example="a < b", **_COMPARISON)
def less(xp: Any, a: Any, b: Any) -> Any:
    return a < b


@elementwise(example="a <= b", **_COMPARISON)
def less_equal(xp: Any, a: Any, b: Any) -> Any:
    return a <= b


@elementwise(example="a > b", **_COMPARISON)
def greater(xp: Any, a: Any, b: Any) -> Any:
    return a > b


@elementwise(example="a >= b", **_COMPARISON)
def greater_equal(xp: Any, a: Any, b: Any) -> Any:
    return a >= b


@elementwise(example="sign(a) == sign(b)", is_symmetric=True, **_COMPARISON)
def equal(xp: Any, a: Any, b: Any) -> Any:
    return a == b


@elementwise(example="sign(a) != sign(b)", is_symmetric=True, **_COMPARISON)
def not_equal(xp: Any, a: Any, b: Any) -> Any:
    return a != b


@elementwise(example="a > 0 and b > 0", is_logical=True, **_GIVES_0_OR_1)
def logical_and(xp: Any, a: Any, b: Any) -> Any:
    return (a != 0) & (b != 0)


@elementwise(example="a > 0 or b > 0", is_logical=True, **_GIVES_0_OR_1)
def logical_or(xp: Any, a: Any, b: Any) -> Any:
    return (a != 0) | (b != 0)


@elementwise(example="not a > 0", is_logical=True, **_GIVES_0_OR_1)
def logical_not(xp: Any, x: Any) -> Any:
    return x == 0


def overflows(x: Interval) -> bool:
    return x.high > _LARGEST_EXPONENT


@elementwise(lambda g, out, x: g * out, group=GROUP, bounds=lambda out, x: NOT_NEGATIVE, is_singular=overflows)
def exp(xp: Any, x: Any) -> Any:
    """e to the power x."""
    return xp.exp(x)


@elementwise(lambda g, out, x: g * (out + 1), group=GROUP, is_singular=overflows)
def expm1(xp: Any, x: Any) -> Any:
    """`exp(x) - 1`, accurate for small x."""
    return xp.expm1(x)


@elementwise(lambda g, out, x: g / x, group=GROUP, example="log(abs(a))", is_singular=lambda x: x.low <= 0)
def log(xp: Any, x: Any) -> Any:
    """The natural logarithm.

    It stays accurate far in the tails of `exp`, `softmax`, `sigmoid`, `1 - sigmoid`, `normal_cdf` and `1 - normal_cdf`.
    """
    return xp.log(x)


@elementwise(lambda g, out, x: g / (x * math.log(2)), group=GROUP, example="log2(abs(a))", is_singular=log.is_singular)
def log2(xp: Any, x: Any) -> Any:
    """The logarithm to base 2."""
    return xp.log2(x)


@elementwise(
    lambda g, out, x: g / (x * math.log(10)), group=GROUP, example="log10(abs(a))", is_singular=log.is_singular
)
def log10(xp: Any, x: Any) -> Any:
    """The logarithm to base 10."""
    return xp.log10(x)


@elementwise(lambda g, out, x: g / (x + 1), group=GROUP, example="log1p(abs(a))", is_singular=lambda x: x.low <= -1)
def log1p(xp: Any, x: Any) -> Any:
    """`log(1 + x)`, accurate for small x."""
    return xp.log1p(x)


@elementwise(
    lambda g, out, x: g / (2 * out),
    group=GROUP,
    example="sqrt(abs(a))",
    bounds=lambda out, x: Interval(math.sqrt(max(x.low, 0))),
    is_singular=lambda x: x.low <= 0,
)
def sqrt(xp: Any, x: Any) -> Any:
    """The square root."""
    return xp.sqrt(x)


@elementwise(lambda g, out, x: g * sign(x), group=GROUP, **int_rules(lambda out, x: abs(x)))
def abs_(xp: Any, x: Any) -> Any:
    """The absolute value. Its gradient at 0 is 0."""
    return xp.abs(x)


@elementwise(lambda g, out, x: g * cos(x), group=GROUP)
def sin(xp: Any, x: Any) -> Any:
    """The sine of an angle in radians."""
    return xp.sin(x)


@elementwise(lambda g, out, x: -g * sin(x), group=GROUP)
def cos(xp: Any, x: Any) -> Any:
    """The cosine of an angle in radians."""
    return xp.cos(x)


@elementwise(lambda g, out, x: g * exp(-(x * x)) * (2 / math.sqrt(math.pi)), group=GROUP)
def erf(xp: Any, x: Any) -> Any:
    """The error function."""
    return xp.erf(x)


@elementwise(group=GROUP, **int_rules(lambda out, x: Interval(-1, 1)))
def sign(xp: Any, x: Any) -> Any:
    """-1, 0 or 1."""
    return xp.where(x > 0, 1, xp.where(x < 0, -1, x))


@elementwise(group=GROUP, **int_rules(lambda out, x: Interval(x.low // 1 if math.isfinite(x.low) else x.low, x.high)))
def floor(xp: Any, x: Any) -> Any:
    """The greatest whole number that is not above x."""
    return xp.floor(x)


def _extremum_gradient(g: Node, winner: Node, loser: Node) -> Node:
    return where(winner > loser, g, where(equal(winner, loser), g * 0.5, 0))


@elementwise(
    lambda g, out, a, b: _extremum_gradient(g, a, b),
    lambda g, out, a, b: _extremum_gradient(g, b, a),
    group=GROUP,
    **int_rules(lambda out, a, b: a.maximum(b)),
)
def maximum(xp: Any, a: Any, b: Any) -> Any:
    """The greater of the two. At a tie, each gets half of the gradient."""
    return xp.maximum(a, b)


@elementwise(
    lambda g, out, a, b: _extremum_gradient(g, b, a),
    lambda g, out, a, b: _extremum_gradient(g, a, b),
    group=GROUP,
    **int_rules(lambda out, a, b: a.minimum(b)),
)
def minimum(xp: Any, a: Any, b: Any) -> Any:
    """The lesser of the two. At a tie, each gets half of the gradient."""
    return xp.minimum(a, b)


@elementwise(
    None,
    lambda g, out, condition, a, b: where(condition, g, 0),
    lambda g, out, condition, a, b: where(condition, 0, g),
    group=GROUP,
    example="where(a > 0, a, b)",
    selectors=(0,),
    linearity=linear_in(1, 2),
    **int_rules(lambda out, condition, a, b: a | b),
)
def where(xp: Any, condition: Any, a: Any, b: Any) -> Any:
    """a where the condition is not 0, and b elsewhere."""
    return xp.where(condition != 0, a, b)


@composite(GROUP, "clip(a, -1, 1)")
def clip(x: Node, low: Node, high: Node) -> Node:
    """x, held between two bounds."""
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)
