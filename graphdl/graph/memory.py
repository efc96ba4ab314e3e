"""Memory estimates, by which work that cannot fit is refused before any memory is taken.

Each estimate is a least need, held against the most that the process could get, so what would have run is not refused.
"""

import math
from collections.abc import Iterable

import numpy as np

from graphdl._util.memory import available_memory
from graphdl._util.wording import counted
from graphdl.errors import GraphdlError
from graphdl.graph.core import Node
from graphdl.graph.size import bind, show

# Needs below this are not worth asking the system about.
_NEGLIGIBLE = 1 << 26
_SIZES = "lower its sizes"
_ROWS = "lower train.batch, or use fewer rows: a value that mixes rows, as x @ x.T does, takes a whole set at once"


def nbytes(node: Node, rows: int = 0) -> int:
    """In bytes. A size that is still a name counts as 0."""
    shape = bind(node.shape, {"N": rows})
    return math.prod(dim if isinstance(dim, int) else 0 for dim in shape) * np.dtype(node.dtype).itemsize


def allocated_bytes(node: Node, rows: int = 0) -> int:
    """The new memory that NumPy takes to compute it. A view or a given value takes none."""
    return nbytes(node, rows) if node.operands and not node.op.is_movement else 0


def require(needed: int, what: str, suspects: Iterable[Node], rows: int = 0, held: bool = False) -> None:
    """Refuse work that needs more bytes than there are. With `held`, the process may have them already."""
    if needed < _NEGLIGIBLE or needed <= (free := available_memory(held)).size:
        return
    message = f"this is past the limit on memory: {what} needs at least {_format_bytes(needed)}"
    message += f", and {free.bound_by} leaves {_format_bytes(max(free.size, 0))}"
    largest = max((node for node in suspects if node.origin.span), key=lambda node: nbytes(node, rows), default=None)
    if largest is None:
        raise GraphdlError(message)
    shape = bind(largest.shape, {"N": rows})
    found = f"its largest value is here, and has the shape {show(shape)}"
    raise GraphdlError(message, largest.origin.span, [found, _ROWS if rows > 1 and rows in shape else _SIZES])


def require_step(needed: int, nodes: Iterable[Node], results: Iterable[Node], rows: int) -> None:
    """For one step of a program."""
    ends = set(results)
    suspects = (node for node in nodes if node in ends or allocated_bytes(node, rows))
    what = f"working on {counted(rows, 'row')}" if rows else "working this out"
    require(needed, what, suspects, rows)


def _format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
