"""Ops that users add from Python. They run in NumPy on both back ends, between stretches of native code."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Any

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array, Dim, Kind, Node, Op, Shape, show
from graphdl.lang.elaborate.builtins import KEYWORDS
from graphdl.lang.elaborate.reserved_names import RESERVED_NAMES
from graphdl.ops.define import broadcast_shape

_GROUP = "Registered from Python"
# The relative step of central differences, which balances their truncation error against rounding.
_STEP = 5e-6


def register_op(
    name: str,
    forward: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    shape: Callable[..., Sequence[Dim]] | None = None,
) -> None:
    """Let models that are loaded from now on call `name`.

    `forward(*arrays)` gives the result. `backward(gradient, *arrays)` gives the gradient of each argument, as a tuple
    if there are several. `shape(*shapes)` gives the result's shape; by default the arguments broadcast, and a
    gradient may then have the result's shape.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in (*RESERVED_NAMES, *KEYWORDS):
        raise GraphdlError(f"an op cannot be named {name!r}: it needs a plain name that graphdl does not use")
    arguments = _arguments(name, forward)

    def result_shape(*shapes: Shape) -> Shape:
        return tuple(_called(name, shape, *shapes)) if shape else broadcast_shape(name, *shapes)

    def derivative_ops(position: int) -> tuple[Op, Op]:
        """The ops that take a gradient backwards to an argument, and its tangent forwards."""

        def pull(gradient: Array, *arrays: Array) -> Any:
            assert backward is not None
            found = backward(gradient, *arrays)
            if len(arguments) == 1 and not isinstance(found, tuple):
                found = (found,)
            if not isinstance(found, tuple | list) or len(found) != len(arguments):
                raise TypeError(f"backward must give a tuple with a gradient for each of {', '.join(arguments)}")
            return found[position]

        def vjp(gradient: Array, *arrays: Array) -> Any:
            found = pull(gradient, *arrays)
            is_broadcast = not shape and np.shape(found) == gradient.shape
            return _summed_to(found, arrays[position].shape) if is_broadcast else found

        def jvp(tangent: Array, *arrays: Array) -> Array:
            diagonal = None if shape else _diagonal(pull, arrays)
            return _differences(forward, arrays, position, tangent) if diagonal is None else diagonal * tangent

        def tangent_shape(tangent: Shape, *shapes: Shape) -> Shape:
            return *result_shape(*shapes), tangent[-1]

        of = f"of {name}" + f" by {arguments[position]}" * (len(arguments) > 1)
        return (
            _host_op(f"the gradient {of}", ["gradient_", *arguments], vjp, lambda _, *shapes: shapes[position]),
            _host_op(f"the derivative {of}", ["tangent_", *arguments], jvp, tangent_shape),
        )

    ops = [derivative_ops(position) for position in range(len(arguments))]
    rules = {
        "gradients": lambda position, gradient, node, *operands: ops[position][0](gradient, *operands),
        "jvp": lambda position, tangent, node, *operands: ops[position][1](tangent, *operands),
    }
    _host_op(name, arguments, forward, result_shape, group=_GROUP, is_registered=True, **(rules if backward else {}))


def _diagonal(pull: Callable[..., Any], arrays: Sequence[Array]) -> Array | None:
    """The derivative of each entry by its own argument, with a last axis of 1. None if the op is not element-wise."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    # Powers of two scale a gradient without rounding.
    weights = np.exp2(np.random.default_rng(0).integers(-8, 9, shape))
    plain, weighted = (np.asarray(pull(each, *map(np.array, arrays))) for each in (np.ones(shape), np.array(weights)))
    is_diagonal = plain.shape == shape and np.allclose(plain * weights, weighted, 1e-12, 0, equal_nan=True)
    return plain[..., None] if is_diagonal else None


def _differences(forward: Callable[..., Any], arrays: Sequence[Array], position: int, tangent: Array) -> Array:
    """Derivatives by central differences. `backward` would need a call for each entry of the result."""
    x, columns = arrays[position], []
    for direction in np.moveaxis(tangent, -1, 0):
        step = _STEP * (np.linalg.norm(x * (direction != 0)) or 1) / (np.linalg.norm(direction) or 1)
        above, below = (
            forward(*(np.array(x + sign * step * direction if at == position else y) for at, y in enumerate(arrays)))
            for sign in (1, -1)
        )
        columns.append(np.subtract(above, below) / (2 * step))
    return np.stack(columns, axis=-1)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """An argument that was broadcast gets the sum of the gradients of its copies."""
    padded = (1,) * (np.ndim(gradient) - len(shape)) + shape
    return np.reshape(np.sum(gradient, tuple(axis for axis, dim in enumerate(padded) if dim == 1)), shape)


def _arguments(name: str, forward: Callable[..., Any]) -> list[str]:
    if isinstance(forward, np.ufunc):
        return [f"x{number}" for number in range(1, forward.nin + 1)]
    try:
        declared = signature(forward).parameters.values()
    except (TypeError, ValueError):
        declared = {}.values()
    positional = (p for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    found = [p.name for p in positional if p.default is p.empty]
    if not found:
        raise GraphdlError(f"{name} needs a function with a named argument for each tensor, such as lambda x: ...")
    return found


def _host_op(
    name: str, arguments: list[str], function: Callable[..., Any], shape: Callable[..., Shape], **extras: Any
) -> Op:
    def rule(**operands: Node) -> Shape:
        return shape(*(operands[each].shape for each in arguments))

    def formula(xp: Any, *arrays: Array) -> Array:
        # Copies, since the function may write to its arguments or keep them.
        result = np.asarray(_called(name, function, *map(np.array, arrays)))
        expected = shape(*(array.shape for array in arrays))
        if result.shape != expected or result.dtype.kind not in "biuf":
            found = f"{result.dtype} {show(result.shape)}"
            raise GraphdlError(f"{name} must give numbers of the shape {show(expected)}, not {found}")
        return result

    parameters = [Parameter(each, Parameter.POSITIONAL_OR_KEYWORD, annotation="Node") for each in arguments]
    rule.__signature__, rule.__doc__ = Signature(parameters), function.__doc__  # type: ignore[attr-defined]
    return Op(name, Kind.HOST, rule, shape_rule=rule, formula=formula, **extras)


def _called(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise GraphdlError(f"{name} failed: {type(error).__name__}: {error}") from error
