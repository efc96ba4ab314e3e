"""Emit a long sum in blocks, whose results are added in float64, so that its error does not grow with its length."""

from collections.abc import Sequence

from graphdl.backends.native.codegen import vector
from graphdl.backends.native.codegen.vector import Vector
from graphdl.backends.native.ir.expr import Axis, Reduce
from graphdl.ops.casts import is_float
from graphdl.ops.sums import BLOCK, LONGEST_PLAIN


def block_of(reduction: Reduce, loops: Sequence[Axis], lane_axis: Axis | None, lanes: int) -> tuple[Axis | None, int]:
    """The loop of a reduction to cut into blocks, and its iterations in each. None if the sum is short."""
    terms = 1
    for axis in reversed(loops) if reduction.combiner == "sum" and is_float(reduction.dtype) else ():
        inner, terms = terms, terms * (-(-axis.extent // lanes) if axis is lane_axis else axis.extent)
        if terms > LONGEST_PLAIN:
            return axis, max(1, BLOCK // inner)
    return None, 0


class LongSums:
    """The float64 totals of a tile's sums. They lie on the stack, which leaves the registers to the block."""

    def __init__(self, zeros: list[Vector], iterations: int) -> None:
        self.iterations, self._zeros = iterations, zeros
        self._function = function = zeros[0].function
        self._zero = vector.constant(function, "float64", zeros[0].lanes, 0)
        self._stack = function.allocate(f"[{len(zeros)} x {self._zero.type}]")
        function.loop(0, len(zeros), 1, lambda at, _: self._store(self._zero, at))

    def take(self, sums: list[Vector]) -> list[Vector]:
        """Add a block's sums to the totals, and give those that the next block starts from."""
        for at, value in enumerate(sums):
            self._store(self._added(value, at), at)
        return self._zeros

    def finish(self, sums: list[Vector]) -> list[Vector]:
        """Add the last block's sums, and return the totals."""
        return [self._added(value, at).astype(value.dtype) for at, value in enumerate(sums)]

    def _added(self, value: Vector, at: int) -> Vector:
        pointer = self._function.offset(self._stack, at, self._zero.type)
        return self._zero.emit(f"load {self._zero.type}, ptr {pointer}") + value.astype("float64")

    def _store(self, total: Vector, at: int | str) -> None:
        self._function.do(f"store {total.typed}, ptr {self._function.offset(self._stack, at, total.type)}")
