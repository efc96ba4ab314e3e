"""Type rules: whether an op gives whole numbers or floats. The precision pass turns that into machine types."""

from collections.abc import Callable
from typing import Any

# (whether each operand that is not a selector is whole, the attrs as keywords) -> whether the result is whole
TypeRule = Callable[..., bool]


def gives_float(*_: bool, **attrs: Any) -> bool:
    return False


def gives_whole(*_: bool, **attrs: Any) -> bool:
    return True


def keeps_whole(*operands: bool, **attrs: Any) -> bool:
    return all(operands)
