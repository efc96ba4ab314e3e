"""Rules that many ops share."""

from collections.abc import Callable
from typing import Any

# (whether each operand that is not a selector is an integer, the attrs as keywords) -> whether the result is one
TypeRule = Callable[..., bool]
# (the positions of the operands that vary, the attrs as keywords) -> whether the op is linear in those together
LinearityRule = Callable[..., bool]


def gives_float(*_: bool, **attrs: Any) -> bool:
    return False


def gives_integer(*_: bool, **attrs: Any) -> bool:
    return True


def keeps_integer(*operands: bool, **attrs: Any) -> bool:
    return all(operands)


def always(_: object) -> bool:
    return True


def additive(varying: list[int], **attrs: Any) -> bool:
    """Linear in all operands together, as a sum is."""
    return True


def multilinear(varying: list[int], **attrs: Any) -> bool:
    """Linear in any one operand while the others are fixed, as a product is."""
    return len(varying) == 1


def linear_in(*positions: int) -> LinearityRule:
    """Linear in these operands while the others are fixed."""
    return lambda varying, **attrs: set(varying) <= set(positions)
