"""Elaborate a model a line at a time, for a program that writes one and needs the shapes as it goes."""

from graphdl.errors import Source
from graphdl.graph import Node
from graphdl.lang.elaborate.builder import GraphBuilder
from graphdl.lang.elaborate.top_level import FileElaborator
from graphdl.lang.elaborate.values import tensor
from graphdl.lang.syntax.files import Files, source_of
from graphdl.lang.syntax.parser import parse


class IncrementalElaborator:
    def __init__(self) -> None:
        files = Files("", Source("", ""), lambda key: Source(key, ""))
        self._scope = FileElaborator(GraphBuilder({}), files, files.main, {})

    def run(self, line: str) -> None:
        self._scope.run(parse(source_of("<draft>", line)))

    def node(self, name: str) -> Node:
        return tensor(self._scope.names[name])
