"""Fits the polynomials behind the special functions: python tools/fit_polynomials.py > graphdl/ops/coefficients.py"""

import itertools
import textwrap
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.dps = 60
HEADER = '''"""Polynomials for each precision, highest power first. tools/fit_polynomials.py writes this file."""

# fmt: off'''
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def arctan(s: Any) -> Any:
    """(arctan(x) - x) / x**3, in s = x**2."""
    return (mp.atan(mp.sqrt(s)) / mp.sqrt(s) - 1) / s


def lgamma_near(t: Any) -> Any:
    """lgamma(2 + t) / t"""
    return mp.loggamma(2 + t) / t


def lgamma_far(s: Any) -> Any:
    """x times what Stirling's formula leaves of lgamma(x), in s = 1 / x**2."""
    x = 1 / mp.sqrt(s)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_near(t: Any) -> Any:
    """digamma(2 + t) over the distance from its root."""
    return mp.digamma(2 + t) / (2 + t - DIGAMMA_ROOT)


def digamma_far(s: Any) -> Any:
    """(log(x) - 1 / (2x) - digamma(x)) * x**2, in s = 1 / x**2."""
    x = 1 / mp.sqrt(s)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / s


def trigamma_far(s: Any) -> Any:
    """(trigamma(x) - 1 / x - 1 / (2 * x**2)) * x**3, in s = 1 / x**2."""
    x = 1 / mp.sqrt(s)
    return (mp.psi(1, x) - 1 / x - s / 2) * x**3


def erfcx(q: Any) -> Any:
    """(1 + 2x) * exp(x**2) * erfc(x) - 1, in q = (x - 4) / (x + 4)."""
    x = 4 * (1 + q) / (1 - q)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


# Each function, its interval, and the error that would be as large as the rounding of the result it is part of, in ulp.
FITS = [
    (arctan, 0, 0.25, 4),
    (lgamma_near, -0.75, 0.25, 0.13),
    (lgamma_far, 0, 1 / 7**2, 40),
    (digamma_near, -0.75, 0.25, 0.7),
    (digamma_far, 0, 1 / 7**2, 40),
    (trigamma_far, 0, 1 / 7**2, 40),
    (erfcx, -1, 1, 1),
]


def fitted(function: Callable[[Any], Any], low: float, high: float, error: float) -> list[float]:
    """The shortest Chebyshev interpolant that is within the error."""
    ends = [mp.mpf(low) + 1e-12, mp.mpf(high) - 1e-12]
    fits = (mp.chebyfit(function, ends, terms, error=True) for terms in itertools.count(2))
    return next([float(each) for each in coefficients] for coefficients, worst in fits if worst < error)


def main() -> None:
    print(HEADER)
    for function, low, high, scale in FITS:
        print(f"# {function.__doc__.rstrip('.')}, from {low:.3g} to {high:.3g}\n{function.__name__.upper()} = {{")
        for dtype in ("float32", "float64"):
            coefficients = fitted(function, low, high, scale * float(np.finfo(dtype).eps) / 8)
            listed = ", ".join(str(np.dtype(dtype).type(each)) for each in coefficients)
            print(f'    "{dtype}": (', *textwrap.wrap(listed + ",", 112), sep="\n        ", end="\n    ),\n")
        print("}")


if __name__ == "__main__":
    main()
