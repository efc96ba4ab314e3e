"""Interval arithmetic, with which an op's record bounds its result."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Interval:
    """The numbers from `low` to `high`. Whole bounds are Python ints, so they neither round nor overflow."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def magnitude(self) -> float:
        """The greatest absolute value."""
        return max(-self.low, self.high)

    def __contains__(self, number: float) -> bool:
        return self.low <= number <= self.high

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __abs__(self) -> Interval:
        return Interval(max(self.low, -self.high, 0), self.magnitude)

    def __add__(self, other: Interval) -> Interval:
        return _widened(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        corners = [a * b if a and b else 0 for a in (self.low, self.high) for b in (other.low, other.high)]
        return _widened(min(corners), max(corners))

    def maximum(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), max(self.high, other.high))

    def minimum(self, other: Interval) -> Interval:
        return -(-self).maximum(-other)


def _widened(low: float, high: float) -> Interval:
    """Give up on a bound that is huge or NaN, so that a long chain of products makes no enormous ints."""
    return Interval(low if abs(low) < 1e100 else -math.inf, high if abs(high) < 1e100 else math.inf)


def exactly(number: float) -> Interval:
    return Interval(number, number)


ANY = Interval()
NOT_NEGATIVE = Interval(0)
ZERO_TO_ONE = Interval(0, 1)
