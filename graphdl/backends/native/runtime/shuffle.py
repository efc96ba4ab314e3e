"""A Fisher-Yates shuffle in native code. In NumPy, its random bits alone take half as long as a small epoch."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from graphdl.backends.native.codegen.llvm_text import Function, Int, Module
from graphdl.backends.native.runtime import jit
from graphdl.backends.native.target import host
from graphdl.graph import Array


def shuffle(items: Array, into: Array, bits: np.random.SFC64) -> None:
    """Shuffle contiguous int64 items into another array, in the same order as the NumPy back end."""
    assert items.dtype == into.dtype == np.int64 and items.shape == into.shape
    assert items.flags.c_contiguous and into.flags.carray
    _compiled()(items.ctypes.data, into.ctypes.data, len(items), *bits.state["state"]["state"].tolist())


@cache
def _compiled() -> Callable[..., None]:
    module, seeds = Module(), ["%a", "%b", "%c", "%counter"]
    f = Function(module, "shuffle", ["ptr %items", "ptr %into", "i64 %count", *(f"i64 {each}" for each in seeds)])

    def place(at: Int, draw: str) -> None:
        other = f.let(f"lshr i64 {f.let(f'mul i64 {draw}, {f.add(at, 1)}')}, 32")
        f.set_word("%into", at, f.word("%into", other))
        f.set_word("%into", other, f.word("%items", at))

    def place_two(at: str, state: list[str]) -> list[str]:
        word, following = _sfc64(f, *state)
        place(at, f.let(f"and i64 {word}, {2**32 - 1}"))
        f.leave_if(f.test(f.add(at, 1), "eq", "%count"))
        place(f.add(at, 1), f.let(f"lshr i64 {word}, 32"))
        return following

    f.loop(0, "%count", 2, place_two, [("i64", each) for each in seeds])
    code = jit.load(str(module), host(), lambda: (str(module), None))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * 7)(code.address("shuffle"))


def _sfc64(f: Function, a: str, b: str, c: str, counter: str) -> tuple[str, list[str]]:
    """The generator's next 64 bits, and its next state."""

    def of(operation: str, x: Int, y: Int) -> str:
        return f.let(f"{operation} i64 {x}, {y}")

    word, turned = of("add", of("add", a, b), counter), of("or", of("shl", c, 24), of("lshr", c, 40))
    a, b = of("xor", b, of("lshr", b, 11)), of("mul", c, 9)
    return word, [a, b, of("add", turned, word), of("add", counter, 1)]
