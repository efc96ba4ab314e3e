"""Elaborate a model a line at a time, for a program that writes one and needs the shapes as it goes."""

from graphdl.errors import Source
from graphdl.graph import Node
from graphdl.lang.files import Files, source_of
from graphdl.lang.parser import parse
from graphdl.lang.store import Store
from graphdl.lang.top_level import FileInterpreter
from graphdl.lang.values import tensor


class Draft:
    def __init__(self) -> None:
        files = Files("", Source("", ""), lambda key: Source(key, ""))
        self._scope = FileInterpreter(Store({}), files, files.main, {})

    def run(self, line: str) -> None:
        self._scope.run(parse(source_of("<draft>", line)))

    def node(self, name: str) -> Node:
        return tensor(self._scope.names[name])
