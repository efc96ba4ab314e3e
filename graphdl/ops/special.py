"""The gamma function's logarithm and the normal distribution's tails, which NumPy, LLVM and ONNX all lack."""

# Gradient rules name ops that are defined further down.
# mypy: disable-error-code="has-type"

from __future__ import annotations

import math
from typing import Any

from graphdl.graph import Array, Kind, Node, Shape, has_rows
from graphdl.graph.interval import ZERO_TO_ONE
from graphdl.graph.rules import always
from graphdl.ops import coefficients
from graphdl.ops.arithmetic import GROUP, exp, where
from graphdl.ops.define import elementwise, primitive
from graphdl.ops.structural import append_axis

# From here on, the gamma family follows its asymptotic series.
_FAR = 7.25
# In three parts, as the distance from it must keep its digits. The first is exact in float32.
_DIGAMMA_ROOT = (1.4616317749023438, 3.700660184957627e-07, 9.549995429965697e-17)
# Beyond this, the normal density is 0 in any precision.
_NO_TAIL = 40
_PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


def _fitted(xp: Any, table: dict[str, tuple[float, ...]], x: Any) -> Any:
    return xp.polyval(table[str(x.dtype)], x)


def _near_two(xp: Any, size: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """t from -3/4 to 1/4 such that `size - t` is whole, and the factors that lead from gamma(2 + t) to gamma(size).

    Each factor comes with whether it is needed.
    """
    steps = xp.floor(size + 0.75)
    return size - steps, [(steps > k + 1, size - k) for k in range(1, int(_FAR) - 1)]


def _has_poles(x: Any) -> bool:
    return bool(x.low <= 0)


@elementwise(lambda g, out, x: g * digamma(x), group=GROUP, is_singular=_has_poles)
def lgamma(xp: Any, x: Any) -> Any:
    """The logarithm of the gamma function's absolute value. `lgamma(n + 1)` is the logarithm of n factorial."""
    size = xp.abs(x)
    t, factors = _near_two(xp, size)
    product = xp.where(size < 0.25, size * (size + 1), xp.where(size < 1.25, size, 1))
    for is_needed, factor in factors:
        product = xp.where(is_needed, product * factor, product)
    logarithm, inverse = xp.log(xp.where(size < _FAR, product, size)), 1 / size
    near = t * _fitted(xp, coefficients.LGAMMA_NEAR, t) + xp.where(size < 1.25, -logarithm, logarithm)
    rest = inverse * _fitted(xp, coefficients.LGAMMA_FAR, inverse * inverse) + (math.log(2 * math.pi) - 1) / 2
    result = xp.where(size < _FAR, near, (size - 0.5) * (logarithm - 1) + rest)

    def reflected() -> Any:
        sine = xp.abs(xp.sin(math.pi * (x - xp.rint(x)))) / math.pi
        value = xp.where(size < 1e-17, result, -xp.log(sine * size) - result)
        return xp.where(size == math.inf, size, value)

    return xp.where_rare(x < 0, reflected, result)


@elementwise(lambda g, out, x: g * trigamma(x), is_singular=_has_poles)
def digamma(xp: Any, x: Any) -> Any:
    size = xp.abs(x)
    t, factors = _near_two(xp, size)
    # The sum of the factors' inverses is the derivative of their product over the product.
    product = xp.where(size < 0.25, size * (size + 1), xp.where(size < 1.25, size, 1))
    derivative = xp.where(size < 0.25, -2 * size - 1, xp.where(size < 1.25, -1, 0 * size))
    for is_needed, factor in factors:
        derivative = xp.where(is_needed, derivative * factor + product, derivative)
        product = xp.where(is_needed, product * factor, product)
    ratio = xp.where(size < _FAR, derivative, 1) / xp.where(size < _FAR, product, size)
    from_root = t + (2 - _DIGAMMA_ROOT[0]) - _DIGAMMA_ROOT[1] - _DIGAMMA_ROOT[2]
    near = from_root * _fitted(xp, coefficients.DIGAMMA_NEAR, t) + ratio
    far = xp.log(size) - ratio * (0.5 + ratio * _fitted(xp, coefficients.DIGAMMA_FAR, ratio * ratio))
    result = xp.where(size < _FAR, near, far)

    def reflected() -> Any:
        part = x - xp.rint(x)
        cotangent = xp.sin(math.pi * (0.5 - xp.abs(part))) / xp.sin(math.pi * part)
        return xp.where(part == 0, math.nan, result + 1 / size - math.pi * cotangent)

    return xp.where_rare(x < 0, reflected, result)


@elementwise(lambda g, out, x: g * polygamma(x, 2), is_singular=_has_poles)
def trigamma(xp: Any, x: Any) -> Any:
    start = xp.where(x < 0, 1 - x, x)
    inverse = 1 / (start + int(_FAR))
    square = inverse * inverse
    result = inverse + square * (0.5 + inverse * _fitted(xp, coefficients.TRIGAMMA_FAR, square))
    for k in reversed(range(int(_FAR))):
        result = result + 1 / ((start + k) * (start + k))

    def reflected() -> Any:
        cosecant = math.pi / xp.sin(math.pi * (x - xp.rint(x)))
        return cosecant * cosecant - result

    return xp.where_rare(x < 0, reflected, result)


def _polygamma(xp: Any, x: Array, order: int) -> Any:
    from scipy import special

    return special.polygamma(order, x)


@primitive(
    Kind.HOST,
    _polygamma,
    (lambda g, out, x, order: g * polygamma(x, order + 1),),
    pointwise=True,
    row_rule=lambda out, x, order: has_rows(x),
    jvp=lambda _, t, out, x, order: t * append_axis(polygamma(x, order + 1)),
    is_singular=_has_poles,
)
def polygamma(x: Node, order: int) -> Shape:
    """The derivatives of `digamma` beyond the first, which are too rare to compile."""
    return x.shape


def _erfcx(xp: Any, size: Any) -> Any:
    """`exp(size**2) * erfc(size)`, for a size that is not negative."""
    ratio = xp.where(size < math.inf, (size - 4) / (size + 4), 1)
    return (0.5 + 0.5 * _fitted(xp, coefficients.ERFCX, ratio)) / (size + 0.5)


def _gaussian(xp: Any, size: Any, factor: float) -> Any:
    """`exp(-factor * size**2)`, corrected for the rounding of the square, which `exp` would magnify."""
    size = xp.minimum(size, _NO_TAIL)
    short, square = xp.rint(size * 256) * (1 / 256), size * size
    lost = (short * short - square) + (size - short) * (size + short)
    return xp.exp(-factor * square) * (1 - factor * lost)


def _normal_tail(xp: Any, x: Any) -> tuple[Any, Any]:
    """The probability beyond x in two factors, of which the second is `exp(-x**2 / 2)`."""
    size = xp.abs(x)
    return 0.5 * _erfcx(xp, size * math.sqrt(0.5)), _gaussian(xp, size, 0.5)


@elementwise(lambda g, out, x: g * exp(-(x * x)) * (-2 / math.sqrt(math.pi)), group=GROUP)
def erfc(xp: Any, x: Any) -> Any:
    """`1 - erf(x)`, accurate for large x."""
    tail = _erfcx(xp, xp.abs(x)) * _gaussian(xp, xp.abs(x), 1)
    return xp.where(x > 0, tail, xp.where(x == 0, 1, 2 - tail))


@elementwise(
    lambda g, out, x: g * exp(-0.5 * (x * x)) * _PEAK_DENSITY,
    group=GROUP,
    bounds=lambda out, x: ZERO_TO_ONE,
    is_increasing=always,
)
def normal_cdf(xp: Any, x: Any) -> Any:
    """The standard normal distribution's probability of a value below x."""
    scaled, gaussian = _normal_tail(xp, x)
    return xp.where(x < 0, scaled * gaussian, xp.where(x == 0, 0.5, 1 - scaled * gaussian))


@elementwise(lambda g, out, x: g * inverse_mills_ratio(x))
def log_normal_cdf(xp: Any, x: Any) -> Any:
    scaled, gaussian = _normal_tail(xp, x)
    tail = scaled * gaussian
    rounded = xp.where(x < 0, scaled, 1 - tail)
    return xp.log(rounded) + xp.where(x < 0, -0.5 * x * x, (1 - rounded - tail) / rounded)


def _mills_gradient(g: Node, out: Node, x: Node) -> Node:
    """Far in the tail `x + out` would cancel, so it follows its asymptotic series."""
    inverse = 1 / where(x < -50, x, -50)
    series = -inverse * (1 - inverse**2 * (2 - inverse**2 * (10 - inverse**2 * (74 - 706 * inverse**2))))
    return -g * (out * where(x < -50, series, x + out))


@elementwise(_mills_gradient)
def inverse_mills_ratio(xp: Any, x: Any) -> Any:
    """The normal density over `normal_cdf`."""
    scaled, gaussian = _normal_tail(xp, x)
    return _PEAK_DENSITY * xp.where(x < 0, 1, gaussian) / xp.where(x < 0, scaled, 1 - scaled * gaussian)
