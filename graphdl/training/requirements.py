"""What a graph needs before it can be computed: its sizes and its data."""

from collections.abc import Mapping

from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Node, size_names, walk
from graphdl.ops import Role
from graphdl.recent import derived

_NO_DATA = "fit(data) or prepare(data) takes the sizes from data"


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
