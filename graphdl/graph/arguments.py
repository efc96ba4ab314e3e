"""The arguments of a call, matched to its parameters. Ops, blocks, built-ins and optimisers all follow this rule."""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from graphdl._util.wording import counted
from graphdl.errors import GraphdlError, did_you_mean
from graphdl.graph.size import Size, is_int


class Parameter:
    """One parameter of an op. Its annotation says whether it takes tensors or a setting, and which kind."""

    def __init__(self, name: str, annotation: str, default: Any = inspect.Parameter.empty) -> None:
        self.name, self.annotation, self.default = name, annotation, default
        self.required = default is inspect.Parameter.empty
        self.takes_tensor, self.takes_tensors = annotation in ("Node", "Node | None"), annotation == "Nodes"


def bind_arguments(
    callee: str,
    names: Sequence[str],
    optional: Container[str],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    signature: Callable[[], str],
    is_block: bool = False,
) -> dict[str, Any]:
    """The given arguments by name, without defaults."""

    def misuse(complaint: str, *notes: str) -> GraphdlError:
        return GraphdlError(f"{callee} {complaint}", notes=[*notes, f"it is called as {signature()}"])

    if len(args) > len(names):
        raise misuse(f"takes at most {counted(len(names), 'argument')}, but got {len(args)}")
    given = dict(zip(names, args, strict=False))
    for name, value in kwargs.items():
        if name not in names:
            notes = did_you_mean(name, [*names, *["name"] * is_block])
            if is_block and name == "activation":
                notes = ["an activation is a step of its own: x |> dense(32) |> relu"]
            raise misuse(f"has no argument named {name}", *notes)
        if name in given:
            raise misuse(f"got {name} twice")
        given[name] = value
    for name in names[len(args) :]:
        if name not in given and name not in optional:
            pipe = ["its first argument can come from a pipe: x |> f(…)"] if is_block else []
            raise misuse(f"needs the argument {name}", *pipe)
    return given


def _is_size(value: Any) -> bool:
    return is_int(value) or isinstance(value, Size)


def _one_or_list(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: all(map(accepts, value)) if isinstance(value, tuple) else accepts(value)


# Settings with any other annotation are checked by the op itself.
SETTING_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "bool": ("true or false", lambda value: isinstance(value, bool)),
    "int": ("a whole number", is_int),
    "int | None": ("a whole number or none", lambda value: value is None or is_int(value)),
    "float": ("a number", lambda value: is_int(value) or isinstance(value, float)),
    "str": ("a string", lambda value: isinstance(value, str)),
    "Dim": ("a whole number", _is_size),
    "Dims": ("a whole number or a list of them", _one_or_list(_is_size)),
    "Ints": ("a whole number or a list of them", _one_or_list(is_int)),
    "Axes": ("an axis or a list of axes", lambda value: value is None or _one_or_list(is_int)(value)),
}
