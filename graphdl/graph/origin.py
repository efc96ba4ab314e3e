"""The source location that each new node is given."""

from contextvars import ContextVar
from dataclasses import dataclass

from graphdl.errors import Span


@dataclass(frozen=True)
class Origin:
    """Where a node was written: the user's own source, and the block calls around it, outermost first."""

    span: Span | None = None
    scope: tuple[str, ...] = ()
    # Whether it is part of the gradient of what was written there.
    is_backward: bool = False


_origin: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039
# The origin that a node made now would get.
current_origin = _origin.get


class located:
    """Give this origin to the nodes that are made inside. A class, since every pass enters one for each node."""

    __slots__ = ("_origin", "_token")

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._token = _origin.set(self._origin)

    def __exit__(self, *_: object) -> None:
        _origin.reset(self._token)
