"""Ops that users add from Python. They run in NumPy on both back ends, between stretches of native code."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Any

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import OPS, Array, Dim, Kind, Node, Op, Shape, show
from graphdl.lang.elaborate.builtins import KEYWORDS, builtin_names
from graphdl.ops.define import broadcast_shape

REGISTERED_GROUP = "Registered from Python"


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
    is_ours = name in OPS and OPS[name].group == REGISTERED_GROUP
    is_free = is_ours or name not in (*OPS, *KEYWORDS, *builtin_names())
    if not (isinstance(name, str) and name.isidentifier() and is_free):
        raise GraphdlError(f"an op cannot be named {name!r}: it needs a plain name that graphdl does not use")
    arguments = _arguments(name, forward)

    def result_shape(*shapes: Shape) -> Shape:
        return tuple(_called(name, shape, *shapes)) if shape else broadcast_shape(name, *shapes)

    def slope(position: int) -> Callable[..., Node]:
        def pick(gradient: Array, *arrays: Array) -> Any:
            assert backward is not None
            found = backward(gradient, *arrays)
            if len(arguments) == 1 and not isinstance(found, tuple):
                found = (found,)
            if not isinstance(found, tuple | list) or len(found) != len(arguments):
                raise TypeError(f"backward must give a tuple with a gradient for each of {', '.join(arguments)}")
            is_broadcast = not shape and np.shape(found[position]) == gradient.shape
            return _summed_to(found[position], arrays[position].shape) if is_broadcast else found[position]

        title = f"the gradient of {name}" + f" by {arguments[position]}" * (len(arguments) > 1)
        op = _host_op(title, ["gradient_", *arguments], pick, lambda _, *shapes: shapes[position])
        return lambda gradient, node, *operands: op(gradient, *operands)

    slopes = tuple(map(slope, range(len(arguments)))) if backward else None
    _host_op(name, arguments, forward, result_shape, group=REGISTERED_GROUP, gradients=slopes)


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
