"""The bounds of a parameter: `param k = 0.3 in [0.01, 2]`."""

from typing import Any

from graphdl.errors import GraphdlError, Span
from graphdl.graph import Array, Node, Shape, variables
from graphdl.lang.elaborate.builder import broadcast_to_declared
from graphdl.lang.elaborate.values import is_list, plain, tensor
from graphdl.lang.syntax import ast
from graphdl.transforms import evaluate


def split_bounds(start: ast.Expression) -> tuple[ast.Expression | None, ast.Expression | None]:
    """A declaration's expression as its start and what follows a last `in`. Either may be absent."""
    if isinstance(start, ast.Unary) and start.operator.text == "in":
        return None, start.operand
    if isinstance(start, ast.Conditional):
        otherwise, bounds = split_bounds(start.otherwise)
        return start._replace(otherwise=otherwise or start.otherwise), bounds
    if not isinstance(start, ast.Chain) or start.operators[-1].text != "in":
        return start, None
    *rest, bounds = start.operands
    return ast.Chain(start.span, tuple(rest), start.operators[:-1]) if rest[1:] else rest[0], bounds


def are_bounds(value: Any) -> bool:
    """Whether it is a pair of numbers or tensors. After any other list, `in` asks whether the start is one of them."""
    value = plain(value)
    return is_list(value) and len(value) == 2 and not any(isinstance(each, str) for each in value)


def bounds_of(name: str, pair: Any, shape: Shape, span: Span) -> tuple[Array, Array]:
    sides: list[Node] = [tensor(side) for side in plain(pair)]
    if variables(sides):
        notes = ["to keep one parameter below another, learn their difference, with the bounds [0, inf]"]
        raise GraphdlError(f"the bounds of {name} must be constants", span, notes)
    for side in sides:
        broadcast_to_declared(f"a bound of {name}", side, shape, span)
    low, high = (side.astype(float) for side in evaluate(sides))
    return low, high
