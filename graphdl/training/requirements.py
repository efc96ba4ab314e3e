"""What a graph needs before it can be computed: its sizes, its data, and memory for its starting values."""

import math
from collections.abc import Container, Mapping

import numpy as np

from graphdl import memory
from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Node, bind, size_names, walk
from graphdl.graph.model import Variable
from graphdl.ops import Role
from graphdl.recent import derived
from graphdl.transforms import build_program

_NO_DATA = "fit(data) or prepare(data) takes the sizes from data"
# The entries of a starting value that is not worth planning.
_SMALL_START = 1_000_000


def require_sizes(roots: list[Node]) -> None:
    def check() -> None:
        for node in walk(roots):
            for name in sorted(size_names((node.shape, *node.attrs.values())) - {"N"}):
                raise GraphdlError(f"the size {name} is not known without the data", node.origin.span, [_NO_DATA])

    derived(check, roots)


def require_data(read: Mapping[str, Node], data: Dataset) -> None:
    for name, node in read.items():
        if node.attrs["role"] is Role.INPUT and name not in data.arrays:
            raise GraphdlError(f"there is no data for the input {name}", node.origin.span)


def require_starts(variables: Mapping[str, Variable], started: Container[str], precision: str) -> None:
    """Refuse variables that cannot be given their starting values, which NumPy works out one by one in float64."""
    waiting = [each for name, each in variables.items() if name not in started and not size_names(each.node.shape)]
    kept = peak = 0
    for each in sorted(waiting, key=lambda each: each.node.serial):
        entries = math.prod(bind(each.node.shape, {}))
        if entries > _SMALL_START and not size_names(tuple(node.shape for node in walk([each.value]))):
            work = walk(build_program({"start": each.value}).roots)
            peak = max(peak, kept + sum(map(memory.made_size, work)))
        kept += entries * np.dtype(precision).itemsize
    memory.require(max(peak, kept), "starting the parameters", (each.node for each in waiting))
