"""The functions that op formulas call on `xp`, for vectors.

LLVM would turn exp, log and the like into one scalar call per lane, so they are polynomials here. Rarely hot ones
(`power`, `mod`, and in float64 `erf`) do call the C library.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from graphdl.backends.native.codegen.vector import SCALARS, Vector
from graphdl.ops.coefficients import ARCTAN

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4
# π/2 in three parts, of which the first two are as short.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_BITS = {"float32": "int32", "float64": "int64"}


def where(mask: Vector, a: Vector | float, b: Vector | float) -> Vector:
    model = a if isinstance(a, Vector) else b
    assert isinstance(model, Vector)
    return mask.select(model.like(a), model.like(b))


def where_rare(mask: Vector, compute: Callable[[], Vector], usual: Vector) -> Vector:
    """`where(mask, compute(), usual)`, which skips the computation for a vector that does not need it."""
    function = usual.function
    is_needed = function.call("i1", f"llvm.vector.reduce.or.v{mask.lanes}i1", (mask.type, mask.name))
    before = function.block
    with function.when(is_needed):
        mixed, after = where(mask, compute(), usual), function.block
    return usual.emit(f"phi {usual.type} [{usual.name}, %{before}], [{mixed.name}, %{after}]")


def maximum(a: Vector, b: Vector | float) -> Vector:
    return where(a != a, a, where(a > b, a, b))


def minimum(a: Vector, b: Vector | float) -> Vector:
    return where(a != a, a, where(a < b, a, b))


def abs(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.is_float else where(x < 0, -x, x)


def sqrt(x: Vector) -> Vector:
    return x.intrinsic("sqrt")


def floor(x: Vector) -> Vector:
    return x.intrinsic("floor") if x.is_float else x


def round(x: Vector) -> Vector:
    return x.intrinsic("rint") if x.is_float else x


def power(a: Vector, b: Vector) -> Vector:
    return a.intrinsic("pow", b)


def _truncated_division(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The quotient rounded towards 0, and the remainder."""
    if a.is_float:
        rest = a.emit(f"frem {a.typed}, {b.name}")
        return where(b == 0, a / b, ((a - rest) / b).intrinsic("rint")), rest
    # The processor traps on a divisor of 0, and on the least integer over -1.
    is_special = (b == 0) | (b == -1)
    divisor = where(is_special, 1, b)
    quotient = a.emit(f"sdiv {a.typed}, {divisor.name}")
    return where(is_special, a * b, quotient), a - quotient * divisor


def _is_rounded_up(rest: Vector, b: Vector) -> Vector:
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def mod(a: Vector, b: Vector) -> Vector:
    rest = _truncated_division(a, b)[1]
    return where(_is_rounded_up(rest, b), rest + b, rest)


def floor_divide(a: Vector, b: Vector) -> Vector:
    quotient, rest = _truncated_division(a, b)
    return where(_is_rounded_up(rest, b), quotient - 1, quotient)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Evaluate a polynomial whose coefficients start with the constant term."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def polyval(coefficients: Sequence[float], x: Vector) -> Vector:
    return _polynomial(x, coefficients[::-1])


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """h and p such that exp(x) = 2h(1 + p), where h is a power of two. Halving it keeps the largest results finite."""
    kind = np.finfo(x.dtype)
    low, high = (kind.minexp - 0.25) * math.log(2), (kind.maxexp + 0.25) * math.log(2)
    x = where(x < low, low, x)
    x = where(x > high, high, x)
    # Adding this rounds to a whole number, and leaves it, with the exponent's bias, in the low bits.
    shifter = 1.5 * 2.0**kind.nmant + kind.maxexp - 2
    shifted = x.multiply_add(1 / math.log(2), shifter)
    exponent = shifted - shifter
    r = exponent.multiply_add(-_LN2_LOW, exponent.multiply_add(-_LN2_HIGH, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.dtype == "float32" else 14)]
    half_scale = (shifted.bits_as(_BITS[x.dtype]) << kind.nmant).bits_as(x.dtype)
    return half_scale, (r * r).multiply_add(_polynomial(r, series), r)


def exp(x: Vector) -> Vector:
    half_scale, rest = _exp_parts(x)
    return half_scale * rest.multiply_add(2, 2)


def expm1(x: Vector) -> Vector:
    half_scale, rest = _exp_parts(x)
    return half_scale.multiply_add(rest, half_scale - 0.5) * 2


def tanh(x: Vector) -> Vector:
    size = abs(x)
    grown = expm1(where(size > 20, 20, size) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    kind, integer = np.finfo(x.dtype), _BITS[x.dtype]
    # Split x into 2**exponent times a number between sqrt(1/2) and sqrt(2).
    bits = x.bits_as(integer)
    above = bits - int(np.array(math.sqrt(0.5), x.dtype).view(integer))
    whole = above.emit(f"ashr {above.typed}, {above.like(kind.nmant).name}")
    f = (bits - (whole << kind.nmant)).bits_as(x.dtype) - 1
    exponent = whole.astype("int32").astype(x.dtype)
    # log(1 + f) = 2 atanh(s) = f - s(f - tail)
    s = f / (f + 2)
    tail = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(4 if x.dtype == "float32" else 10)])
    result = exponent.multiply_add(_LN2_HIGH, exponent.multiply_add(_LN2_LOW, s.multiply_add(tail - f, f)))
    edge = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, edge)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    return log(rounded) + where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, x.like(0))


def _sine(x: Vector, name: str, phase: int) -> Vector:
    """sin(x + phase*π/2), with the quarter turns taken off in float64."""
    r = x.astype("float64")
    turns = (r * (2 / math.pi)).intrinsic("rint")
    for part in _HALF_PI:
        r = turns.multiply_add(-part, r)
    r, turns, terms = r.astype(x.dtype), turns.astype(x.dtype) + phase, range(1, 6 if x.dtype == "float32" else 9)
    sine = (r * r * r).multiply_add(_polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    cosine = (r * r).multiply_add(_polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in terms]), 1)
    quarter = floor(turns * 0.25).multiply_add(-4, turns)
    near = where((quarter == 0) | (quarter == 2), sine, cosine)
    return where_rare(abs(x) > 1e6, lambda: x.intrinsic(name), where(quarter < 2, near, -near))


def sin(x: Vector) -> Vector:
    return where(x == 0, x, _sine(x, "sin", 0))


def cos(x: Vector) -> Vector:
    return _sine(x, "cos", 1)


def _angle(rise: Vector, run: Vector) -> Vector:
    """The angle of a point in the first quadrant, as 0, 1 or 2 eighths of a turn and an arctangent of at most 1/2."""
    is_low, is_high = rise * 2 <= run, rise > run * 2
    above = where(is_low, rise, where(is_high, -run, rise - run))
    ratio = above / where(is_low, run, where(is_high, rise, rise + run))
    eighths = where(is_low, 0, where(is_high, 2, rise.like(1)))
    square, eighth = ratio * ratio, float(np.dtype(rise.dtype).type(math.pi / 4))
    # The sine of π as it is rounded is what the rounding lost.
    rest = (ratio * square).multiply_add(polyval(ARCTAN[rise.dtype], square), eighths * (math.sin(4 * eighth) / 4))
    return eighths.multiply_add(eighth, ratio + rest)


def arctan(x: Vector) -> Vector:
    return _angle(abs(x), x.like(1)).intrinsic("copysign", x)


def _fitted(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """A near-best polynomial on an interval, in powers of x - low."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(lambda t: function(t + low)), degree, [0, high - low])
    return [float(coefficient) for coefficient in series.convert(kind=np.polynomial.Polynomial).coef]


@cache
def _erf_polynomials() -> tuple[list[float], list[float]]:
    near = _fitted(lambda square: math.erf(math.sqrt(square)) / math.sqrt(square), 6, 0, 1)
    return near, _fitted(lambda x: math.log(math.erfc(x)), 8, 1, 4)


def erf(x: Vector) -> Vector:
    if x.dtype == "float64":
        result, scalar = x, SCALARS[x.dtype]
        for lane in range(x.lanes):
            result = result.with_lane(lane, x.function.call(scalar, "erf", (scalar, x.lane(lane))))
        return result
    near, far = _erf_polynomials()
    size = abs(x)
    outer = 1 - exp(_polynomial(where(size > 4, 4, size) - 1, far))
    return where(size < 1, x * _polynomial(x * x, near), outer.intrinsic("copysign", x))
