"""The initial values of parameters, computed in float64 without a float64 copy of a large one."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from graphdl.graph import Array, Kind, Node, bind, memory, size_names, walk
from graphdl.graph.cache import derived
from graphdl.graph.model import Variable
from graphdl.ops import interpret
from graphdl.ops.leaves import iota
from graphdl.transforms import build_program
from graphdl.transforms.requirements import require_sizes

# So many entries at a time stay in the cache.
_BLOCK = 1 << 15


class InitialValue:
    """An expression in NumPy. The element-wise ops that end it, such as a random draw's, run a block at a time."""

    def __init__(self, value: Node) -> None:
        self._program = build_program({"value": value})
        self._root = root = self._program.outputs["value"]
        is_large = _entries(root) > _BLOCK and len(self._program.outputs) == 1

        def is_blocked(node: Node) -> bool:
            return is_large and node.shape == root.shape and (node.op.kind is Kind.ELEMENTWISE or node.op is iota)

        order = walk(self._program.roots, lambda node: node.operands if is_blocked(node) else ())
        self._blocked = list(filter(is_blocked, order))
        self._whole = [node for node in order if not is_blocked(node)]
        self._formulas = interpret.Formulas(walk(self._whole))

    @property
    def working_bytes(self) -> int:
        return sum(map(memory.allocated_bytes, walk(self._whole)))

    def fill(self, array: Array, values: Mapping[str, Array]) -> None:
        """Write the value into a contiguous array of its shape."""
        whole = self._formulas(values)
        with np.errstate(over="ignore"):
            if not self._blocked:
                array[...] = self._program.checked({key: whole[x] for key, x in self._program.outputs.items()})["value"]
                return
            operands = [array, *(whole[node] for node in self._whole)]
            modes: list[Any] = [["writeonly"], *[["readonly"]] * len(self._whole)]
            with np.nditer(operands, ["external_loop", "buffered"], modes, order="C", buffersize=_BLOCK) as blocks:
                for _ in blocks:
                    block, *parts = blocks[:]  # iterating gives no tuple if there is only one operand
                    computed = dict(zip(self._whole, parts, strict=True))
                    for node in self._blocked:
                        if node.op is iota:
                            computed[node] = np.arange(
                                blocks.iterindex, blocks.iterindex + len(block), dtype=node.dtype
                            )
                        else:
                            computed[node] = interpret.apply(node, [computed[x] for x in node.operands])
                    block[...] = computed[self._root]


def initial_values(variables: Mapping[str, Variable]) -> dict[str, InitialValue]:
    """Those of these variables, in an order in which each comes after any that it reads."""

    def make() -> dict[str, InitialValue]:
        in_order = sorted(variables.items(), key=lambda item: item[1].node.serial)
        require_sizes([node for _, each in in_order for node in (each.node, each.value)])
        return {name: InitialValue(each.value) for name, each in in_order}

    return derived("initial values", make, [each.value for each in variables.values()], *variables)


def require_memory(variables: Mapping[str, Variable], started: Container[str], precision: str) -> None:
    """Refuse variables whose initial values do not fit in memory. They are computed one by one."""
    waiting = [each for name, each in variables.items() if name not in started and not size_names(each.node.shape)]
    kept = peak = 0
    for each in sorted(waiting, key=lambda each: each.node.serial):
        kept += _entries(each.node) * np.dtype(precision).itemsize
        if _entries(each.node) > 32 * _BLOCK and not size_names(tuple(node.shape for node in walk([each.value]))):
            peak = max(peak, kept + InitialValue(each.value).working_bytes)
    memory.require(max(peak, kept), "starting the parameters", (each.node for each in waiting))


def _entries(node: Node) -> int:
    return int(math.prod(bind(node.shape, {})))
