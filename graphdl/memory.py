"""Whether work fits in memory, decided before any is taken.

Each estimate is a least need, held against the most that the process could get, so what would have run is not refused.
"""

import functools
import gc
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np

from graphdl.cgroups import group_settings, read_if_present
from graphdl.errors import GraphdlError
from graphdl.graph import Node, bind, show
from graphdl.wording import counted

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Needs below this are not worth asking the system about.
_NEGLIGIBLE = 1 << 26
_PROC = Path("/proc")
_SIZES = "lower its sizes"
_ROWS = "lower train.batch, or use fewer rows: a value that mixes rows, as x @ x.T does, takes a whole set at once"


class Room(NamedTuple):
    size: float
    bound_by: str


def size_of(node: Node, rows: int = 0) -> int:
    """In bytes. A size that is still a name counts as 0."""
    shape = bind(node.shape, {"N": rows})
    return math.prod(dim if isinstance(dim, int) else 0 for dim in shape) * np.dtype(node.dtype).itemsize


def made_size(node: Node, rows: int = 0) -> int:
    """The new memory that NumPy takes to compute it. A view or a given value takes none."""
    return size_of(node, rows) if node.operands and not node.op.moves else 0


def require(needed: int, what: str, suspects: Iterable[Node], rows: int = 0, held: bool = False) -> None:
    """Refuse work that needs more bytes than there are. With `held`, the process may have them already."""
    if needed < _NEGLIGIBLE or needed <= (free := room(held)).size:
        return
    message = f"this is past the limit on memory: {what} needs at least {_amount(needed)}"
    message += f", and {free.bound_by} leaves {_amount(max(free.size, 0))}"
    largest = max((node for node in suspects if node.origin.span), key=lambda node: size_of(node, rows), default=None)
    if largest is None:
        raise GraphdlError(message)
    shape = bind(largest.shape, {"N": rows})
    found = f"its largest value is here, and has the shape {show(shape)}"
    raise GraphdlError(message, largest.origin.span, [found, _ROWS if rows > 1 and rows in shape else _SIZES])


def require_step(needed: int, nodes: Iterable[Node], results: Iterable[Node], rows: int) -> None:
    """For one step of a program."""
    ends = set(results)
    suspects = (node for node in nodes if node in ends or made_size(node, rows))
    what = f"working on {counted(rows, 'row')}" if rows else "working this out"
    require(needed, what, suspects, rows)


def guarded(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Report a lack of memory that no estimate foresaw as a GraphdlError."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except MemoryError as error:
            message = f"out of memory: {error}".removesuffix(": ")
        # Outside the handler, so that the error does not keep the failed work's arrays alive.
        raise GraphdlError(message, notes=["lower train.batch or the model's sizes, or use fewer rows"])

    return call


@contextmanager
def collector_paused() -> Iterator[None]:
    """For passes that make many small objects and no garbage, where looking for some takes a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def room(in_all: bool = False) -> Room:
    """The most that the process could take on top of what it has, or else in all. Only Linux says."""
    return min(_rooms(in_all) if sys.platform == "linux" else (), default=Room(math.inf, ""))


def _rooms(in_all: bool) -> Iterator[Room]:
    import resource

    machine, own = _sizes(_PROC / "meminfo"), {} if in_all else _sizes(_PROC / "self/status")
    # Pages of files, such as mapped data, can be given back.
    swap_less_used = machine.get("SwapTotal", 0) - own.get("RssAnon", 0)
    if "MemTotal" in machine:
        yield Room(machine["MemTotal"] + swap_less_used, "this machine's memory")
    for (limit,) in group_settings("memory", ("memory.limit_in_bytes",), "memory.max"):
        yield Room(limit + swap_less_used, "the container's limit")
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap != resource.RLIM_INFINITY:
        yield Room(cap - own.get("VmSize", 0), "the limit on address space (ulimit -v)")


def _sizes(file: Path) -> dict[str, int]:
    return {name: int(size) << 10 for name, size in re.findall(r"(?m)^(\w+):\s+(\d+) kB$", read_if_present(file))}


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
