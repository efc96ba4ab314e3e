"""The loop of a Fisher-Yates shuffle. NumPy's own takes longer than the training steps of a small model."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from graphdl.graph import Array
from graphdl.native import jit
from graphdl.native.ir import Function, Module
from graphdl.native.target import host


def swap_in_turn(items: Array, draws: Array) -> None:
    """As `interpret.swap_in_turn`, for contiguous arrays of int64 and uint32."""
    assert items.dtype == np.int64 and draws.dtype == np.uint32
    assert items.flags.carray and draws.flags.c_contiguous and len(items) <= len(draws)
    _compiled()(items.ctypes.data, draws.ctypes.data, len(items))


@cache
def _compiled() -> Callable[[int, int, int], None]:
    module = Module()
    f = Function(module, "swap", ["ptr %items", "ptr %draws", "i64 %count"])

    def swap(at: str, _: list[str]) -> None:
        draw = f.let(f"load i32, ptr {f.offset('%draws', at, 'i32')}")
        scaled = f.let(f"mul i64 {f.let(f'zext i32 {draw} to i64')}, {f.add(at, 1)}")
        other = f.let(f"lshr i64 {scaled}, 32")
        ours, theirs = f.word("%items", at), f.word("%items", other)
        f.set_word("%items", at, theirs)
        f.set_word("%items", other, ours)

    f.loop(0, "%count", 1, swap)
    f.do("ret void")
    code = jit.load(str(module), host(), lambda: (str(module), None))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(code.address("swap"))
