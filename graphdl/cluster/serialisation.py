"""Serialisation of a program, to send it to another rank."""

from dataclasses import dataclass, replace
from typing import Any

from graphdl.graph import OPS, Node, Program, walk


@dataclass(frozen=True)
class FlatProgram:
    """A program that pickles at any depth: a flat list of nodes, with each op by its name."""

    nodes: list[tuple[Any, ...]]
    outputs: dict[str, int]
    updates: dict[str, int]
    rest: Program

    @staticmethod
    def of(program: Program) -> "FlatProgram":
        at = {node: position for position, node in enumerate(walk(program.roots))}
        nodes = [(x.op.key, [at[y] for y in x.operands], x.attrs, x.shape, x.dtype, None, x.origin) for x in at]
        outputs, updates = ({name: at[x] for name, x in roots.items()} for roots in (program.outputs, program.updates))
        return FlatProgram(nodes, outputs, updates, replace(program, outputs={}, updates={}))

    def program(self) -> Program:
        made: list[Node] = []
        for name, operands, *fields in self.nodes:
            made.append(Node(OPS[name], tuple(made[at] for at in operands), *fields))
        outputs, updates = ({name: made[at] for name, at in roots.items()} for roots in (self.outputs, self.updates))
        return replace(self.rest, outputs=outputs, updates=updates)
