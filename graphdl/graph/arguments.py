"""The arguments of a call, matched to its parameters. Ops, blocks, built-ins and optimisers all follow this rule."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from graphdl._util.wording import counted
from graphdl.errors import GraphdlError, did_you_mean


def matched_arguments(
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
