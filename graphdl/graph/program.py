"""A program is what a back end runs: a pure function from inputs and state to outputs and new state."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from graphdl.errors import GraphdlError, Span
from graphdl.graph.node import Array, Node
from graphdl.graph.size import N, size_names
from graphdl.graph.walk import variables

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_SKEW_BYTES = 1280


@dataclass(frozen=True)
class Check:
    """The error to raise when an output that counts faults is not 0."""

    message: str
    span: Span | None


@dataclass(frozen=True, eq=False)
class Program:
    """Typed primitives, as `transforms.build_program` makes them. `N` is the only name that is iterated over."""

    outputs: Mapping[str, Node]
    # The new value of each state variable, all computed from the old ones.
    updates: Mapping[str, Node] = field(default_factory=dict)
    # Inputs that take another value in each step of a scan, such as the learning rate.
    per_step: frozenset[str] = frozenset()
    checks: Mapping[str, Check] = field(default_factory=dict)

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs.values(), *self.updates.values()]

    @cached_property
    def inputs(self) -> dict[str, Node]:
        """The variables that it reads and does not update."""
        return {name: node for name, node in variables(self.roots).items() if name not in self.updates}

    def checked(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """The outputs without the counts of faults, if there were none."""
        for name, check in self.checks.items():
            if outputs.pop(name).any():
                raise GraphdlError(check.message, check.span)
        return outputs


def has_rows(node: Node) -> bool:
    """Whether its first axis, and no other, is `N`: a scan slices such inputs and joins such outputs."""
    return node.shape[:1] == (N,) and "N" not in size_names(node.shape[1:])


class Executable(Protocol):
    """A program on a back end. It is thread-safe as long as callers do not share state arrays.

    `values` holds an array of the right shape for each input and state variable, and may hold more. Updates are
    written into the state arrays, which must be contiguous and of the variable's type.
    """

    def run(self, values: Mapping[str, Array], rows: int = 0) -> dict[str, Array]:
        """The outputs of one step on `rows` rows. Per-step inputs are given as they are for that step."""

    def scan(self, values: Mapping[str, Array], bounds: Array) -> dict[str, Array]:
        """Run one step for each of the row ranges `bounds[i]:bounds[i + 1]`, which start at 0 and never fall.

        Per-step inputs have an extra first axis, as have the outputs that are not joined by rows.
        """


def aligned_zeros(shape: tuple[int, ...], dtype: str, skew: int = 0) -> Array:
    """Zeros that start on a cache line, where native code reads and writes state fastest.

    Large arrays that are read side by side each need another `skew`, or they compete for the same sets of a cache.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size >= _HUGE_PAGE // 4:
        # NumPy asks for huge pages from twice their size up. In one, an array falls evenly on the sets of a cache.
        skew *= _SKEW_BYTES
        raw = np.zeros(-(-(size + skew) // _HUGE_PAGE) * _HUGE_PAGE + _HUGE_PAGE, np.uint8)
        start = -raw.ctypes.data % _HUGE_PAGE + skew
    else:
        raw = np.zeros(size + _CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)
