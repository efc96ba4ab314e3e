"""Nodes: immutable values of a graph, each an op applied to ordered operands."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from graphdl.errors import Span
from graphdl.graph.size import Shape, Size, show

if TYPE_CHECKING:
    from graphdl.graph.op import Op

Array: TypeAlias = NDArray[Any]

# Every op by name. The ops package fills it, which is how `a + b` reaches an op that is defined above this package.
OPS: dict[str, Op] = {}


@dataclass(frozen=True)
class Origin:
    """Where a node was written: the user's own source, and the block calls around it, outermost first."""

    span: Span | None = None
    scope: tuple[str, ...] = ()
    # Whether it is part of the gradient of what was written there.
    is_backward: bool = False


_origin: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039
_serials = itertools.count()


def current_origin() -> Origin:
    """The origin that a node made now would get."""
    return _origin.get()


class located:
    """Give this origin to the nodes that are made inside. A class, since every pass enters one for each node."""

    __slots__ = ("_origin", "_token")

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._token = _origin.set(self._origin)

    def __exit__(self, *_: object) -> None:
        _origin.reset(self._token)


def _operator(name: str, swapped: bool = False) -> Any:
    def apply(self: Node, other: Operand) -> Node:
        return OPS[name](other, self) if swapped else OPS[name](self, other)

    return apply


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """Nodes compare by identity. A node's serial exceeds its operands', so serials give a topological order."""

    op: Op
    operands: tuple[Node, ...]
    attrs: Mapping[str, Any]
    shape: Shape
    dtype: str = "float64"
    # What a composite op stands for, in terms of the same operands.
    expansion: Node | None = None
    origin: Origin = field(default_factory=_origin.get)
    serial: int = field(default_factory=_serials.__next__)

    __array_ufunc__ = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_operands(self, *operands: Node) -> Node:
        """The same primitive on other operands of the same shapes."""
        if operands == self.operands:
            return self
        return Node(self.op, operands, self.attrs, self.shape, self.dtype, origin=self.origin)

    def __repr__(self) -> str:
        return f"{self.attrs.get('name', self.op.name)}#{self.serial}{show(self.shape)}"

    def __neg__(self) -> Node:
        return OPS["negative"](self)

    if TYPE_CHECKING:

        def _binary(self, other: Operand) -> Node: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _binary
        __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = __matmul__ = __lt__ = __le__ = __gt__ = __ge__ = _binary
    else:
        __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
        __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
        __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
        __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
        __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", swapped=True)
        __pow__, __rpow__ = _operator("power"), _operator("power", swapped=True)
        __matmul__ = _operator("matmul")
        __lt__, __le__ = _operator("less"), _operator("less_equal")
        __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


Operand: TypeAlias = Node | Size | float
