"""How much memory the process may take, and what happens when it runs out."""

import functools
import gc
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

from graphdl._util.cgroups import group_settings, read_if_present
from graphdl.errors import GraphdlError

_P = ParamSpec("_P")
_T = TypeVar("_T")

_PROC = Path("/proc")


class MemoryLimit(NamedTuple):
    size: float
    bound_by: str


def reports_out_of_memory(function: Callable[_P, _T]) -> Callable[_P, _T]:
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
def gc_paused() -> Iterator[None]:
    """For passes that make many small objects and no garbage, where looking for some takes a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def available_memory(in_all: bool = False) -> MemoryLimit:
    """The most that the process could take on top of what it has, or else in all. Only Linux says."""
    return min(_limits(in_all) if sys.platform == "linux" else (), default=MemoryLimit(math.inf, ""))


def _limits(in_all: bool) -> Iterator[MemoryLimit]:
    import resource

    machine, own = _sizes(_PROC / "meminfo"), {} if in_all else _sizes(_PROC / "self/status")
    # Pages of files, such as mapped data, can be given back.
    swap_less_used = machine.get("SwapTotal", 0) - own.get("RssAnon", 0)
    if "MemTotal" in machine:
        yield MemoryLimit(machine["MemTotal"] + swap_less_used, "this machine's memory")
    for (limit,) in group_settings("memory", ("memory.limit_in_bytes",), "memory.max"):
        yield MemoryLimit(limit + swap_less_used, "the container's limit")
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap != resource.RLIM_INFINITY:
        yield MemoryLimit(cap - own.get("VmSize", 0), "the limit on address space (ulimit -v)")


def _sizes(file: Path) -> dict[str, int]:
    return {name: int(size) << 10 for name, size in re.findall(r"(?m)^(\w+):\s+(\d+) kB$", read_if_present(file))}
